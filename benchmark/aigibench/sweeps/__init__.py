"""Sweeps: many trainings and evaluations from one description."""
