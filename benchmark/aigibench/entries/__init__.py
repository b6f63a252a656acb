"""Turn `--model` and `--defense` into modules, and work out what identifies them."""
