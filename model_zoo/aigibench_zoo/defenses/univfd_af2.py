"""A head retrained on FARE's CLIP encoder, which is robust at 2/255 (Mavali et al. 2024)."""

from aigibench_zoo.adversary import clean_loss

VERSION = 1
BACKBONE = {
    "repo": "chs20/fare2-clip",
    "file": "open_clip_pytorch_model.bin",
    "revision": "6bc37e8efa55395e2f2a413e7b140dc2808032cb",
    "sha256": "9fb1f8759c89905809da8ce761a4b90e1c22beaaea7c68f3917647eeb0a230a7",
}

loss = clean_loss
