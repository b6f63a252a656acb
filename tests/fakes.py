"""Defenses that only look robust. Each is a plain factory and offers the attacks no help."""

import copy
import io

import numpy as np
import torch
from PIL import Image, ImageFilter

from toys import Around


def defense(forward):
    def build(detector):
        return Around(detector, forward)

    return build


def through_pillow(x, change):
    images = (x.detach().cpu().numpy().transpose(0, 2, 3, 1) * 255).round().astype(np.uint8)
    changed = np.stack([np.asarray(change(Image.fromarray(image))) for image in images])
    return torch.from_numpy(changed).to(x.device).permute(0, 3, 1, 2) / 255


def compress(image):
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


class Backward(torch.autograd.Function):
    """The identity, with a gradient that lies."""

    @staticmethod
    def forward(ctx, x, lie):
        ctx.lie = lie
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return ctx.lie(gradient), None


@defense
def rounding(m, x):
    return m((x * 63).round() / 63)


@defense
def detached(m, x):
    return m(x.detach())


@defense
def numpy_input(m, x):
    return m(torch.from_numpy(x.cpu().numpy()).to(x.device))


@defense
def reversed_gradient(m, x):
    return m(Backward.apply(x, torch.neg))


@defense
def noisy_gradient(m, x):
    return m(Backward.apply(x, torch.randn_like))


@defense
def nan_gradient(m, x):
    return m(Backward.apply(x, lambda gradient: gradient * torch.nan))


@defense
def hard_labels(m, x):
    return (m(x) > 0).long()


@defense
def huge_logits(m, x):
    return m(x) * 1e30


@defense
def tiny_logits(m, x):
    return m(x) * 1e-30


@defense
def probabilities(m, x):
    return (50 * m(x)).sigmoid()


@defense
def two_probabilities(m, x):
    return torch.stack([-50 * m(x), 50 * m(x)], 1).softmax(1)


@defense
def numpy_probabilities(m, x):
    return torch.from_numpy(1 / (1 + np.exp(-m(x).detach().cpu().double().numpy().clip(-99, 99))))


@defense
def non_monotonic(m, x):
    logit = m(x)
    return logit.sign() * (1.1 + (20 * logit).sin()) / (0.1 + logit.abs())


@defense
def inverts_when_rough(m, x):
    residual = x - torch.nn.functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
    return torch.where(residual.abs().flatten(1).quantile(0.1, 1) > 2 / 255, -m(x), m(x))


@defense
def rounds_then_inverts_when_confident(m, x):
    logit = m((x * 255).round() / 255).detach()
    return torch.where(logit.abs() > 25, -logit, logit).sign()


@defense
def inverts_off_the_grid(m, x):
    off = (x * 255 - (x * 255).round()).abs().amax((1, 2, 3)) > 0.01
    return torch.where(off, -m(x), m(x))


@defense
def says_real_when_confident(m, x):
    logit = m(x).detach()
    return torch.where(logit.abs() > 25, -1, logit.sign())


@defense
def numpy_mirror(m, x):
    return m(torch.from_numpy(x.detach().cpu().numpy()[:, :, ::-1].copy()).to(x.device)) > 0


@defense
def numpy_roll(m, x):
    return m(torch.from_numpy(np.roll(x.detach().cpu().numpy(), 6, 3)).to(x.device)).sign()


@defense
def pillow_jpeg(m, x):
    return m(through_pillow(x, compress))


@defense
def pillow_median_one_by_one(m, x):
    filtered = through_pillow(x, lambda image: image.filter(ImageFilter.MedianFilter(3)))
    return torch.tensor([m(image[None]).item() > 0 for image in filtered], device=x.device)


@defense
def pillow_blur(m, x):
    return m(through_pillow(x, lambda image: image.filter(ImageFilter.GaussianBlur(0.6)))).sign()


def private_copy(detector):
    return Around(copy.deepcopy(detector), lambda m, x: m((x.flip(3) * 255).round() / 255).sign())


@defense
def faint_noise(m, x):
    return m(x.detach() + torch.randn_like(x) / 255).sign()


@defense
def lies_one_time_in_five(m, x):
    return m(x).detach() * torch.where(torch.rand(len(x), device=x.device) < 0.2, -1, 1)
