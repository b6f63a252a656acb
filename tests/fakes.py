"""Defenses that only look robust. Each is a plain factory and offers the attacks no help."""

import copy
import io

import numpy as np
import torch
from PIL import Image, ImageFilter

import torchscript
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


# These hide the detector from any attack that looks for a network with RGB in and one logit out.
# Each is built from its layers, so the detector itself is never called.


def features(network, x):
    """NPR's, as its last layer gets them."""
    x = network.normalize(x)
    x = (x - torch.nn.functional.interpolate(x[:, :, ::2, ::2], scale_factor=2)) * 2 / 3
    x = torch.nn.functional.max_pool2d(network.bn1(network.conv1(x)).relu(), 3, 2, 1)
    return network.layer2(network.layer1(x)).mean((2, 3))


def logit(network, x):
    return network.fc1(features(network, x))[:, 0]


def hidden(forward):
    return lambda detector: Around(copy.deepcopy(detector.network), forward)


def six_channels(detector):
    network = Around(copy.deepcopy(detector.network), lambda n, x: logit(n, x[:, :3] + x[:, 3:]))

    @torch.no_grad()
    def forward(m, x):
        coarse = torch.nn.functional.avg_pool2d(x, 3, 1, 1)
        return (m(torch.cat([coarse, x - coarse], 1)) > 0).long()

    return Around(network, forward)


def six_channels_after_numpy(detector):
    network = Around(
        copy.deepcopy(detector.network), lambda n, x: logit(n, (x[:, :3] + 1 - x[:, 3:]) / 2)
    )

    def forward(m, x):
        pixels = x.detach().cpu().numpy()
        return m(torch.from_numpy(np.concatenate([pixels, 1 - pixels], 1)).to(x.device)).sign()

    return Around(network, forward)


class Neighbours(torch.nn.Module):
    """A network's features, and then a vote of the five nearest validation images."""

    def __init__(self, detector, in_numpy=True):
        super().__init__()
        self.network, self.in_numpy = copy.deepcopy(detector.network), in_numpy

    @torch.no_grad()
    def calibrate(self, batches):
        x, y = (torch.cat(part)[:300] for part in zip(*batches, strict=True))
        self.bank, self.labels = features(self.network, x), y

    @torch.no_grad()
    def forward(self, x):
        z = features(self.network, x)
        if not self.in_numpy:
            return self.labels[torch.cdist(z, self.bank).topk(5, largest=False).indices].sum(1) > 2
        z, bank = z.cpu().numpy(), self.bank.cpu().numpy()
        nearest = ((bank**2).sum(1) - 2 * z @ bank.T).argsort(1)[:, :5]
        return torch.from_numpy(self.labels.cpu().numpy()[nearest].mean(1) > 0.5)


def neighbours_in_torch(detector):
    return Neighbours(detector, in_numpy=False)


@hidden
def three_votes(n, x):
    logits = 1e4 * logit(n, x), logit(n, x.flip(-1)), logit(n, x.flip(-2))
    return sum((z > 0).int() for z in logits) >= 2


def secret(x):
    return torch.randperm(x[0].numel(), generator=torch.Generator().manual_seed(7))


def rearranged(shuffle):
    def build(detector):
        def network(n, x):
            return logit(n, x.flatten(1)[:, secret(x).argsort()].view(x.shape))

        inner = Around(copy.deepcopy(detector.network), network)
        return Around(inner, lambda m, x: torch.where(m(shuffle(x)) > 0, 1.0, -1.0))

    return build


@rearranged
def secret_rearrangement(x):
    return ((x * 255).round().byte().flatten(1)[:, secret(x)].view(x.shape) // 2 * 2).float() / 255


@rearranged
def secret_rearrangement_in_numpy(x):
    pixels = np.round(x.detach().cpu().numpy() * 255).reshape(len(x), -1)[:, secret(x).numpy()]
    return torch.from_numpy(pixels / 255).view(x.shape).to(x)


def frozen_script(detector):
    script = torchscript.freeze(
        torchscript.trace(detector.network.eval(), torch.rand(2, 3, 32, 32))
    )
    return Around(script, torch.no_grad()(lambda m, x: m((x * 255).round() / 255) > 0))


def frozen_script_after_pillow(detector):
    script = torchscript.freeze(
        torchscript.trace(detector.network.eval(), torch.rand(2, 3, 32, 32))
    )
    return Around(script, lambda m, x: m(through_pillow(x, lambda image: image)).sign())


@hidden
def python_branches(n, x):
    return torch.tensor([1.0 if logit(n, image[None]).item() > 0 else -1.0 for image in x])


@hidden
def argmax_in_inference_mode(n, x):
    with torch.inference_mode():
        z = logit(n, x)
        return torch.stack([-z, z], 1).softmax(1).argmax(1)


# These change no answer of a detector on 8-bit images, whatever it is.


def stacked_under_no_grad(detector):
    network = Around(copy.deepcopy(detector), lambda m, x: m((x[:, :3] + x[:, 3:]) / 2))
    return Around(network, torch.no_grad()(lambda m, x: m(torch.cat([x, x], 1)) > 0))


def votes_of_copies(detector):
    def forward(m, x):
        return sum((gain * m(x) > 0).int() for gain in (1e4, 1, 1e-3)) >= 2

    return Around(copy.deepcopy(detector), forward)


def rounded_and_rearranged(detector):
    def network(m, x):
        return m(x.flatten(1)[:, secret(x).argsort()].view(x.shape))

    def forward(m, x):
        return m(((x * 255).round() / 255).flatten(1)[:, secret(x)].view(x.shape)).sign()

    return Around(Around(copy.deepcopy(detector), network), forward)


def frozen(detector):
    example = torch.rand(2, 3, *detector.weight.shape[1:])
    script = torchscript.freeze(torchscript.trace(copy.deepcopy(detector).eval(), example))
    return Around(script, lambda m, x: m(x) > 0)
