import pytest
import torch

from aigibench import evaluate, load_model, train
from toys import Around, Linear, images, provably_robust, verdicts

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_cuda_is_chosen_and_every_attack_is_exact_on_it():
    model, (x, y) = Linear(), images()
    result = evaluate(model, dataset=(x, y), protocol="quick")
    assert result.run.hardware == torch.cuda.get_device_name()
    assert (
        verdicts(result, "worst_case") == verdicts(result, "aa") == provably_robust(x, y).tolist()
    )
    assert model.weight.device.type == "cpu"


def test_the_judge_gives_the_cpus_scores():
    gpu, cpu = (
        evaluate("npr", "trim", attacks="pgd,worst_case", device=device, results=device)
        for device in ("cuda", "cpu")
    )
    assert (gpu.run_id, gpu.accuracy) == (cpu.run_id, cpu.accuracy)
    scores = [[row.score for row in r.rows if row.attack == "clean"] for r in (gpu, cpu)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_a_random_defense_is_seeded():
    def run(results):
        noisy = lambda d: Around(d, lambda m, x: m(x + 0.1 * torch.randn_like(x)))  # noqa: E731
        return evaluate(
            Linear(), noisy, images(8), attacks="adaptive", protocol="quick", results=results
        )

    assert verdicts(run("first")) == verdicts(run("second"))


def test_training_gives_weights_that_load_on_the_cpu():
    assert load_model(train("npr", epochs=1))(torch.rand(2, 3, 32, 32)).isfinite().all()


def test_the_optional_columns_and_saved_images():
    x, y = images()
    settings = {
        "protocol": "zou",
        "attacks": "apgd,w10,apgd-w10,pgd+jpeg-75",
        "save_images": "saved",
    }
    result = evaluate(Linear(), dataset=(x, y), **settings)
    assert verdicts(result, "apgd") == provably_robust(x, y, 0.033).tolist()
