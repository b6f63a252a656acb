"""Attacks: plain functions from a `Target` to one candidate per image. Only the judge scores."""
