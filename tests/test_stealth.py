"""StealthDiffusion, on a small random Stable Diffusion and on the real autoencoder."""

import json
import sys
from pathlib import Path

import diffusers
import pytest
import torch
import transformers

from aigibench import UserError, evaluate, protocols, query
from aigibench.attacks.stealth import control_training, latents
from aigibench.attacks.stealth.control import Control
from aigibench.data.tensors import from_tensors
from toys import EPS, Linear, images, linear_file, verdicts, write, write_folder

CPU = torch.device("cpu")


def small_pipeline(folder, seed=0):
    torch.manual_seed(seed)
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[4, 8, 12, 16],
        norm_num_groups=2,
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=64,
        down_block_types=["CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D"],
        block_out_channels=[8],
        layers_per_block=1,
        cross_attention_dim=8,
        attention_head_dim=2,
        norm_num_groups=2,
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "vocab_size": 2}
    config = transformers.CLIPTextConfig(
        **sizes, num_hidden_layers=1, bos_token_id=0, eos_token_id=1
    )
    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=4)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False, set_alpha_to_one=False)
    text = transformers.CLIPTextModel(config)
    parts = vae, text, tokenizer, unet, scheduler, None, None
    diffusers.StableDiffusionPipeline(*parts, requires_safety_checker=False).save_pretrained(folder)


@pytest.fixture(scope="module")
def protocol(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    small_pipeline(folder / "small")
    model, vae = (json.dumps(str(folder / name)) for name in ("small", "small/vae"))
    settings = f"[sdiff]\nmodel = {model}\nvae = {vae}\ncontrol.epochs = 3\n"
    return write(folder / "small.toml", settings)


def test_both_attacks_report_raw_and_projected_results_and_name_their_model(cli, protocol):
    command = f"eval --attacks sdiff,sdiff-vae --model {linear_file()} --protocol {protocol}"
    folder = write_folder("images")
    code, out, err = cli(command, "--dataset", folder)
    assert code == 0 and "Training Control-VAE on 6 real images" in err
    assert "sdiff-raw ran on small@" in out and "sdiff-vae ran on vae@" in out

    printed = cli(command, "--json", "--dataset", folder).json
    assert list(printed["accuracy"]) == [
        "clean",
        "sdiff",
        "sdiff-raw",
        "sdiff-vae",
        "sdiff-vae-raw",
    ]
    assert printed["distortion"]["sdiff-raw"]["linf"] > EPS + 1e-3
    rows = query("SELECT attack, max(linf) AS most FROM images GROUP BY 1").set_index("attack")
    assert rows["most"]["sdiff"] == pytest.approx(EPS) == rows["most"]["sdiff-vae"]
    assert str(protocol.parent) not in query("SELECT protocol_settings AS s FROM runs")["s"][0]


def test_the_latent_search_lowers_the_margin_at_any_batch_size(protocol):
    """Without PGD, so that only the gradient through UNet and decoder can have done it."""

    def margins(lr, **settings):
        text = f"{protocol.read_text()}pgd.eps = 0\nlr = {lr}\n"
        result = evaluate(
            Linear(),
            dataset=images(8),
            attacks="sdiff",
            protocol=write("own.toml", text),
            **settings,
        )
        rows = [row for row in result.rows if row.attack == "sdiff-raw"]
        return torch.tensor([row.score * (2 * row.label - 1) for row in rows])

    searched = margins(0.02)
    assert (searched < margins(1e-9)).all()
    assert torch.allclose(searched, margins(0.02, batch_size=4, results="other"), atol=0.1)


def test_denoising_undoes_the_inversion(protocol):
    model = latents.Diffusion(protocols.load(protocol).sdiff, CPU)
    z = torch.randn(2, 4, 2, 2, generator=torch.Generator().manual_seed(0))
    noisy = model.invert(z)
    assert (model.denoise(noisy) - z).norm() < 0.3 * (noisy - z).norm()


def test_control_vae_starts_as_the_decoder_and_learns_each_loss(protocol):
    settings = protocols.load(protocol).sdiff
    model = latents.autoencoder(settings, CPU)
    x = images(16, side=13)[0]  # a side that the autoencoder has to pad
    control, z = Control(model), model.posterior(x).mean * model.vae.config.scaling_factor
    before = control(z, x).detach()
    assert torch.equal(before, model.decode(z, x)) and before.shape == x.shape

    def trained(**changes):
        control = Control(model)
        recipe = settings.control.model_copy(update={"epochs": 20, "lr": 0.01} | changes)
        control_training.train(control, from_tensors(x, [0] * 16), recipe, lambda share: None)
        return control(z, x).detach()

    def noise_error(made):
        return (control_training.noise_spectrum(made) - control_training.noise_spectrum(x)).norm()

    after = trained(prototype=10)
    assert (after - x).abs().mean() < 0.8 * (before - x).abs().mean()
    assert noise_error(after) < noise_error(trained(prototype=0))
    assert torch.equal(model.decode(z, x), before)


def test_other_weights_in_the_same_folder_are_another_run():
    own = write("own.toml", '[sdiff]\nmodel = "model"\n')
    digests = set()
    for seed in (0, 1):
        small_pipeline("model", seed)
        digests.add(protocols.load(own).digest)
    assert len(digests) == 2


def test_a_model_that_cannot_be_had_stops_the_run_before_any_work(hub):
    with pytest.raises(UserError, match=r"(?s)stable-diffusion-2-1-base.*under \[sdiff\]"):
        evaluate(Linear(), dataset=images(), attacks="pgd,sdiff")
    assert not list(Path().iterdir())


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    code, _, err = cli("eval --model npr --attacks sdiff-vae")
    assert code == 2 and "pip install '.[diffusers]'" in err


@pytest.mark.download
def test_the_real_autoencoder_fools_npr_on_cifake(shared):
    result = evaluate("npr", dataset="cifake", data=shared("cifake"), attacks="sdiff-vae", n=6)
    assert verdicts(result, "clean")[1::2] == [1, 1, 1]
    assert result.totals["sdiff-vae"].fake == result.totals["sdiff-vae-raw"].fake == 0


def test_inversion_ends_at_the_noise_level_that_denoising_starts_from(protocol):
    """The authors go one step further, to 101. The manual gives the difference."""
    model = latents.Diffusion(protocols.load(protocol).sdiff, CPU)
    assert model.up.timesteps[: model.depth].tolist() == [1, 51]
    assert model.down.timesteps[-model.depth :].tolist() == [51, 1]
    manual = (Path(__file__).parents[1] / "docs" / "stealthdiffusion.md").read_text()
    assert "step 101" in manual and "step 51" in manual
