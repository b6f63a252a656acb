import pytest
import torch

from aigibench import evaluate, protocols
from aigibench.attacks.spatial import worst_of
from toys import Around, Linear, aim, images, provably_robust, verdicts


@pytest.mark.parametrize("defense", ["none", lambda model: Around(model, lambda m, x: 3 * m(x))])
def test_apgd_is_exact_on_a_linear_detector_and_both_is_never_above_either(defense):
    x, y = images(20)
    result = evaluate(Linear(), defense, (x, y), protocol="zou")
    assert list(result.accuracy) == ["clean", "apgd", "w10", "apgd-w10"]
    assert verdicts(result, "apgd") == provably_robust(x, y, 0.033).tolist()
    for apgd, w10, both in zip(*(verdicts(result, a) for a in result.attacks[1:]), strict=True):
        assert both <= min(apgd, w10)


def test_both_together_break_images_that_neither_breaks_alone():
    """Fake is bright here. Moving darkens the edge, and APGD takes 0.033 off the rest."""
    model = Around(Linear(), lambda m, x: x.mean((1, 2, 3)) - 0.5)
    x = torch.linspace(0.55, 0.75, 24).view(-1, 1, 1, 1).expand(-1, 3, 32, 32)
    accuracy = evaluate(model, dataset=(x, [1] * 24), protocol="zou").accuracy
    assert 0 < accuracy["apgd-w10"] < accuracy["w10"] < accuracy["apgd"] == 1


def test_moves_stay_within_the_papers_limits():
    p = protocols.load("zou")
    assert (p.eps, p.apgd.steps, p.w10.tries) == (0.033, 500, 10)
    x = torch.zeros(30, 3, 33, 33)
    x[:, 0, 16, 16] = x[:, 1, 16, 26] = 1  # the centre, and a point 10 px to its right
    target = aim(Around(Linear(), lambda m, x: 1 + x[:, 0, 16, 16]), x, torch.ones(30))
    moved = worst_of(*target, p.w10)
    grid = torch.stack(torch.meshgrid(*[torch.arange(33.0) - 16] * 2, indexing="ij"))
    centre, mark = (
        (moved[:, c, None] * grid).sum((2, 3)) / moved[:, c].sum((1, 2))[:, None] for c in (0, 1)
    )
    assert 2.5 < centre.abs().max() <= 3.1
    assert 12 < torch.atan2(*(mark - centre).T).rad2deg().abs().max() <= 15.7
