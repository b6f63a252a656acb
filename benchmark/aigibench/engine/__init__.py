"""Run a protocol on an entry: check it, let the attacks propose, judge, and save."""
