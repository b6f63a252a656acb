"""One small detector in the forms that people have their models in. Each is a plain factory."""

import copy
import dataclasses
import io
import types

import torch
from torch import nn

import torchscript
from toys import Around, small_cnn

GAIN = 400  # so that most sigmoids saturate in float32


def plain():
    model = small_cnn()
    with torch.no_grad():
        model[-1].weight *= GAIN
        model[-1].bias.zero_()
        for parameter in model.parameters():  # so that half precision loses nothing
            parameter.copy_(parameter.bfloat16())
        for buffer in model.buffers():
            buffer.copy_(buffer.bfloat16())
    return model


def around(answer):
    return lambda: Around(plain(), answer)


def two(m, x):
    """(real, fake)"""
    return m(x) * torch.tensor([-0.5, 0.5])


def labelled(answer, **attributes):
    def build():
        model = Around(plain(), answer)
        vars(model).update(attributes)
        return model

    return build


def example(n=2):
    return torch.rand(n, 3, 8, 8)


def channel_by_channel(m, x):
    for channel in x.transpose(0, 1):
        channel.sub_(0.5).div_(0.25)
    return m(x * 0.25 + 0.5)


def overwrites_a_saved_output(m, x):
    y = (x + 1).log().exp()
    y -= 1
    return m(y)


def frozen_backbone(m, x):
    with torch.no_grad():
        features = m[:-1](x)
    return m[-1](features)


def one_branch_without_gradient(m, x):
    with torch.no_grad():
        most = 2 * m(x)
    return most - m(x)


def casts_to_half(m, x):
    return m(x.half())


def made_in_inference_mode():
    with torch.inference_mode():
        return copy.deepcopy(plain())


def saved_and_loaded(script):
    torchscript.save(script, file := io.BytesIO())
    file.seek(0)
    return torchscript.load(file)


def exported(**settings):
    return torch.export.export(plain(), (example(4),), **settings)


@dataclasses.dataclass
class Output:
    features: torch.Tensor
    logits: torch.Tensor


class Classifier(nn.Module):
    """As transformers has it, with class 0 for fake."""

    config = types.SimpleNamespace(id2label={0: "artificial", 1: "human"})

    def __init__(self):
        super().__init__()
        self.net = plain()

    def forward(self, x):
        return Output(x.flatten(1), -two(self.net, x))


def three(m, x):
    """Two kinds of fake, and real between them."""
    fake = m(x) - torch.tensor(2.0).log()
    return torch.cat([fake, 0 * fake, fake], 1)


EXACT = {
    "in place": around(channel_by_channel),
    "overwritten": around(overwrites_a_saved_output),
    "no_grad": around(torch.no_grad()(lambda m, x: m(x))),
    "inference_mode": around(torch.inference_mode()(lambda m, x: m(x))),
    "frozen backbone": around(frozen_backbone),
    "one branch": around(one_branch_without_gradient),
    "detached features": around(lambda m, x: m[-1](m[:-1](x).detach())),
    "built in inference_mode": made_in_inference_mode,
    "float16": lambda: plain().half(),
    "bfloat16": lambda: plain().bfloat16(),
    "float64": lambda: plain().double(),
    "traced": lambda: torchscript.trace(plain(), example()),
    "scripted": lambda: saved_and_loaded(torchscript.script(plain())),
    "frozen": lambda: torchscript.freeze(torchscript.script(plain())),
    "frozen inside": lambda: Around(
        torchscript.freeze(torchscript.script(plain())), lambda m, x: m(x)
    ),
    "traced sigmoid": lambda: torchscript.trace(nn.Sequential(plain(), nn.Sigmoid()), example()),
    "exported": lambda: exported(dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)).module(),
    "exported for one batch size": exported,
    "fx": lambda: torch.fx.symbolic_trace(plain()),
    "compiled": lambda: torch.compile(plain()),
    "compiled inside": lambda: Around(torch.compile(plain()), lambda m, x: m(x)),
    "DataParallel": lambda: nn.DataParallel(plain()),
    "one at a time": around(lambda m, x: m(x.reshape(1, 3, 8, 8))),
    "first image only": around(lambda m, x: two(m, x[:1])[0]),
    "squeezed": around(lambda m, x: two(m, x).squeeze()),
    "(N,1,1,1)": around(lambda m, x: m(x)[..., None, None]),
    "logits, features": around(lambda m, x: (m(x), x.flatten(1))),
    "features, logits": around(lambda m, x: [x.flatten(1), None, m(x)]),
    "probabilities, logits": around(lambda m, x: (two(m, x).softmax(1), two(m, x))),
    "loss, class, logits": around(lambda m, x: (x.mean(), two(m, x).argmax(1), two(m, x))),
    "dictionary": around(lambda m, x: {"aux": -m(x), "logits": m(x)}),
    "dictionary without logits": around(lambda m, x: {"cls": m(x), "feat": x.flatten(1)}),
    "sigmoid": around(lambda m, x: m(x).sigmoid()),
    "sigmoid under no_grad": around(torch.no_grad()(lambda m, x: m(x).sigmoid())),
    "softmax": around(lambda m, x: two(m, x).softmax(1)),
    "one column of softmax": around(lambda m, x: two(m, x).softmax(1)[:, 1]),
    "log_softmax": around(lambda m, x: two(m, x).log_softmax(1)),
    "tanh": around(lambda m, x: m(x).tanh()),
    "config.id2label": Classifier,
    "labels inside": lambda: Around(Classifier(), lambda m, x: m(x).logits),
    "labels inside, put in order": lambda: Around(Classifier(), lambda m, x: m(x).logits.flip(1)),
    "class_to_idx": labelled(lambda m, x: -two(m, x), class_to_idx={"FAKE": 0, "REAL": 1}),
    "two fake classes": labelled(three, classes=["deepfake", "real", "midjourney"]),
}
# These give the same answers, on another scale or with other rounding.
ALIKE = {
    "mean probability": around(lambda m, x: (m(x).sigmoid() + (2 * m(x)).sigmoid()) / 2),
    "casts to half": lambda: Around(plain().half(), casts_to_half),
}
