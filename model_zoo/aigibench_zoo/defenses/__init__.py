"""One test-time defense per file, found by its name.

A file offers `build(detector, **options)`, which returns a module shaped like a detector. If that
module has `calibrate(batches)`, it is called once with the validation images. The first line of the
file's docstring appears in `aigibench list`.
"""
