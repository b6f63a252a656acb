"""One defense per file, found by its name. Its docstring's first line appears in `aigibench list`.

A test-time defense offers `build(detector, **options)`, which returns a module shaped like a
detector. That module may have:
- `calibrate(batches)`, called once with `(images, labels)` batches of validation images. What it
  returns is stored, and the sentences under its key `notes` are shown;
- `surrogate(x)`, differentiable logits that stand in for its own;
- `objective(x, labels)`, a differentiable value per image that an attack should lower.

A training-time defense offers `loss(detector, x, labels, **options)`, the loss of one batch, and
may replace the detector's frozen `BACKBONE`. A defense may be of both kinds.

`VERSION` starts at 1, and must rise whenever the defense's answers or its loss change.
"""
