"""One detector per file, found by its name.

A file offers `build()`, which returns a module from float RGB `(N,3,H,W)` in [0,1] to one logit per
image, above 0 for fake. The first line of its docstring appears in `aigibench list`.
"""
