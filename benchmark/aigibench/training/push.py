"""Upload a trained checkpoint and its card to the Hub."""

import json

import huggingface_hub as hf

from aigibench import names
from aigibench.entries import cards
from aigibench.errors import UserError, blaming


def push(model: str, repo: str, *, public: bool = False, licence: str | None = None) -> str:
    """Upload `NAME.TAG` to `OWNER/REPO`, and return the `--model` that loads this very upload.

    A new repository is private unless `public`. An existing one keeps its visibility.
    """
    path = names.find("checkpoint", model)
    card = cards.read(path)
    weights = path.parent / card.weights.file
    if card.weights.downloads or card.weights.url:
        raise UserError(f"{model} is published by its authors. Push weights that you trained.")
    if repo.count("/") != 1:
        raise UserError(f"Name the repository as OWNER/REPO, not {repo!r}.")
    card.detector, card.licence = model.partition(".")[0], licence or card.licence
    card.weights.file = "model.safetensors"
    readme = (
        "---\nlibrary_name: aigibench\npipeline_tag: image-classification\n---\n\n"
        f"# {model}\n\nA detector of AI-generated images, trained on {card.training_data}. "
        f"Input: {card.preprocess}. Licence: {card.licence}.\n\n"
        f"    aigibench detect IMAGE --model hf:{repo}\n"
    )
    contents = {
        card.weights.file: weights.read_bytes(),
        cards.ON_HUB: card.as_toml().encode(),
        "config.json": json.dumps({"library_name": "aigibench"}).encode(),
        "README.md": readme.encode(),
    }
    api = hf.HfApi()
    with blaming(f"Cannot upload to {repo} (it needs a write token; see `hf auth login`)"):
        api.create_repo(repo, private=not public, exist_ok=True)
        present = set(api.list_repo_files(repo))
        if cards.ON_HUB not in present and present & contents.keys() - {"README.md"}:
            raise UserError(f"{repo} holds another model. Choose a new repository.")
        if "README.md" in present:  # it may have been edited by hand
            del contents["README.md"]
        operations = [hf.CommitOperationAdd(name, content) for name, content in contents.items()]
        commit = api.create_commit(repo, operations, commit_message=f"Upload {model}")
    return f"hf:{repo}@{commit.oid}"
