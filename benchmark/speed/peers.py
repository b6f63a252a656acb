"""The other libraries' attacks, with the budgets of the `standard` protocol.

Each takes the eager float32 model, images and labels, and returns its images. A library appears
for the attacks that it has at that budget. The AutoAttack of torchattacks runs 10 steps, not 100,
and its C&W has no search over c and stops early. ART's AutoAttack is another ensemble, and its C&W
spends its calls on a line search.
"""

import logging
import sys
import types
from collections.abc import Callable
from typing import Any

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks import evasion as art
from art.estimators.classification import PyTorchClassifier
from pyautoattack import AutoAttack
from torch import Tensor, nn

from aigibench import protocols

# adv-lib imports this plotting server, which its attacks do not use.
sys.modules.setdefault("visdom", types.SimpleNamespace(Visdom=None))  # type: ignore[arg-type]
from adv_lib import attacks as adv_lib  # noqa: E402
from adv_lib.attacks.projected_gradient_descent import pgd_linf  # noqa: E402

Attack = Callable[[nn.Module, Tensor, Tensor], Tensor]

P: Any = protocols.load("standard")
STEP = P.pgd.step * P.eps
# The peers' C&W is given a start from which four rounds reach a c that works.
CONSTANT = 0.1


class Classes(nn.Module):
    """Two logits above zero, since torchattacks masks by multiplying, and two that never win."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, x: Tensor) -> Tensor:
        half = self.detector(x) / 2
        low = torch.full_like(half, -1e4)
        return torch.stack([100 - half, 100 + half, low, low], dim=1)


def autoattack(*names: str) -> Attack:
    def run(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        attack = AutoAttack(model, eps=P.eps, seed=0, device=x.device)
        attack.attacks_to_run = list(names) or attack.attacks_to_run
        attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = 1
        attack.logger.setLevel(logging.ERROR)
        return attack.run_standard_evaluation(x, y, batch_size=len(x))[0]

    return run


def of_torchattacks(name: str, **settings: Any) -> Attack:
    return lambda model, x, y: getattr(torchattacks, name)(model, **settings)(x, y)


def of_foolbox(attack: Any, eps: float | None) -> Attack:
    return lambda model, x, y: attack(
        foolbox.PyTorchModel(model, (0, 1), x.device), x, y, epsilons=eps
    )[1]


def of_art(kind: Any, **settings: Any) -> Attack:
    def run(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        where = "gpu" if x.is_cuda else "cpu"
        classifier = PyTorchClassifier(
            model, nn.CrossEntropyLoss(), x.shape[1:], 4, clip_values=(0, 1), device_type=where
        )
        attack = kind(classifier, eps=P.eps, batch_size=len(x), verbose=False, **settings)
        labels = np.eye(4, dtype=np.float32)[y.cpu().numpy()]
        return torch.from_numpy(attack.generate(x.cpu().numpy(), labels)).to(x)

    return run


def of_adv_lib(attack: Any, *arguments: Any, **settings: Any) -> Attack:
    return lambda model, x, y: attack(model, x, y, *arguments, **settings)


_CW: dict[str, Any] = {
    "binary_search_steps": P.cw.rounds,
    "confidence": P.cw.kappa,
    "initial_const": CONSTANT,
}
PEERS: dict[str, dict[str, Attack]] = {
    "aa": {"pyautoattack": autoattack()},
    "pgd": {
        "adv-lib": of_adv_lib(pgd_linf, P.eps, steps=P.pgd.steps, absolute_step_size=STEP),
        "torchattacks": of_torchattacks("PGD", eps=P.eps, alpha=STEP, steps=P.pgd.steps),
        "foolbox": of_foolbox(foolbox.attacks.LinfPGD(abs_stepsize=STEP, steps=P.pgd.steps), P.eps),
        "ART": of_art(
            art.ProjectedGradientDescentPyTorch,
            eps_step=STEP,
            max_iter=P.pgd.steps,
            num_random_init=1,
        ),
    },
    "cw": {
        "adv-lib": of_adv_lib(
            adv_lib.carlini_wagner_l2, max_iterations=P.cw.steps, abort_early=False, **_CW
        ),
        "foolbox": of_foolbox(
            foolbox.attacks.L2CarliniWagnerAttack(steps=P.cw.steps, abort_early=False, **_CW), None
        ),
    },
    "fab": {
        "pyautoattack": autoattack("fab-t"),
        "adv-lib": of_adv_lib(
            adv_lib.fab, float("inf"), P.fab.steps, P.eps, restarts=1, targeted_restarts=True
        ),
        "torchattacks": of_torchattacks(
            "FAB", eps=P.eps, steps=P.fab.steps, multi_targeted=True, n_classes=2
        ),
    },
    "square": {
        "pyautoattack": autoattack("square"),
        "torchattacks": of_torchattacks(
            "Square", eps=P.eps, n_queries=P.square.queries, resc_schedule=False
        ),
        "ART": of_art(art.SquareAttack, max_iter=P.square.queries),
    },
}
