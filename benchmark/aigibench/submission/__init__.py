"""From a new defense to a published row, and the checks that a published row must pass."""
