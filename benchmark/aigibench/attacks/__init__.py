"""One attack per file, found by its declaration: `NAME = Attack(name=..., summary=..., ...)`.

Attacks only propose candidates, and only the judge scores them. `base.py` describes the fields, and
docs/architecture.md shows how to add one.
"""
