"""Train a detector, and save it where `--model` finds it."""
