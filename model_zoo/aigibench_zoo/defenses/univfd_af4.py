"""A head retrained on FARE's CLIP encoder, which is robust at 4/255 (Mavali et al. 2024)."""

from aigibench_zoo.adversary import clean_loss

VERSION = 1
BACKBONE = {
    "repo": "chs20/fare4-clip",
    "file": "open_clip_pytorch_model.bin",
    "revision": "8dff9a8a4534c89f6f4b51163569a92d864c4dbb",
    "sha256": "eb4b067ab2e2d2b2849a1d477d91baf46c8ceb5faf561e5dd02ab7bf608b5156",
}

loss = clean_loss
