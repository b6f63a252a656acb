"""OpenAI's CLIP ViT-L/14 image tower, frozen."""

import timm
import torch
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor

WEIGHTS = {
    "repo": "timm/vit_large_patch14_clip_224.openai",
    "file": "open_clip_model.safetensors",
    "revision": "18d0535469bb561bf468d76c1d73aa35156c922b",
    "sha256": "9ce2e8a8ebfff3793d7d375ad6d3c35cb9aebf3de7ace0fc7308accab7cd207e",
}
# Without "quickgelu", timm loads the same weights and computes something else.
ARCHITECTURE = "vit_large_patch14_clip_quickgelu_224"


def tower(state: dict[str, Tensor]) -> VisionTransformer:
    """From a state dict in open_clip's layout. Its output is the projected embedding."""
    with torch.device("meta"):
        model = timm.create_model(ARCHITECTURE, num_classes=768)
    assert isinstance(model, VisionTransformer)
    converted = checkpoint_filter_fn(state, model)
    model.load_state_dict({k: v.float().contiguous() for k, v in converted.items()}, assign=True)
    return model.requires_grad_(False)
