"""One detector per file, found by its name.

A file offers `build()`, which returns a module from float RGB `(N,3,H,W)` in [0,1] to one logit per
image, above 0 for fake. The first line of its docstring appears in `aigibench list`.

`VERSION` starts at 1, and must rise whenever the logits change for the same weights.

Optional:
- `build(size=...)` is told the side of the images that it is trained on.
- `INPUT_SIZE`: the only side that the network takes. Other crops are scaled to it.
- `BACKBONE`: a Hub file of frozen weights, passed as `build(backbone=...)`. They belong under the
  module's attribute `backbone`, which checkpoints leave out.
- `START`: a Hub file of weights that training starts from, keyed as `prefix` + the file's keys.
- `RECIPE`: training settings that differ from the defaults.
"""
