import json
import os
import socket
import threading
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

# Read on import. A wait of years, as some mirrors set, overflows in the HTTP client.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

import huggingface_hub.hf_api
import pytest
import timm
import torch
from huggingface_hub import constants
from hypothesis import settings

from aigibench import files
from aigibench.attacks import registry
from aigibench.cli import main
from aigibench.entries import checkpoints
from aigibench_zoo import clip
from loopback_hub import Hub

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")

# The tests run in parallel, each on one thread, and so do the processes that they start.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

SHARED = Path(os.environ.get("AIGIBENCH_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Each test has its own working folder, and so its own results, and its own cache."""
    monkeypatch.setenv("AIGIBENCH_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("AIGIBENCH_DATA", raising=False)
    monkeypatch.setattr(files, "PUBLISHED", tmp_path / "published")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def shared():
    """Finds data that may not be redistributed, or skips the test."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"needs {name} in AIGIBENCH_TEST_DATA")
        return SHARED / name

    return find


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Points the real Hub client at a server on loopback, and lets it reach nothing else."""
    server, connect = Hub(), socket.socket.connect

    def loopback_only(self, address):
        assert address == server.server_address
        connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", loopback_only)
    monkeypatch.setenv("HF_TOKEN", "test")
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def small_clip(monkeypatch):
    """Towers of two narrow blocks in place of the 1.7 GB downloads, by repository."""
    create, fetch = timm.create_model, checkpoints.fetch
    small = {"embed_dim": 32, "depth": 2, "num_heads": 2, "patch_size": 56}
    repos = clip.WEIGHTS["repo"], "chs20/fare2-clip", "chs20/fare4-clip"
    states = {r: create(clip.ARCHITECTURE, num_classes=768, **small).state_dict() for r in repos}

    def create_small(name, **options):
        return create(name, **options, **(small if name == clip.ARCHITECTURE else {}))

    monkeypatch.setattr(timm, "create_model", create_small)
    found = {repo: checkpoints.Checkpoint(state, [], None) for repo, state in states.items()}
    monkeypatch.setattr(
        checkpoints, "fetch", lambda w, *a, **k: found.get(w.repo) or fetch(w, *a, **k)
    )
    return states


@pytest.fixture
def fake_attack(monkeypatch):
    """Registers `run(context, batch, settings)` as the attack of a column."""

    def register(name, run):
        fake = replace(registry.ATTACKS[name], run=run, parts=None)
        monkeypatch.setitem(registry.ATTACKS, name, fake)

    return register


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs a command line. The first argument is split at spaces; the rest stay whole."""

    def run(words, *more):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([*words.split(), *map(str, more)])
        return Finished(stop.value.code, *capsys.readouterr())

    return run
