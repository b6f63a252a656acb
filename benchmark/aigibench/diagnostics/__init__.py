"""Signs that a number deserves a second look."""
