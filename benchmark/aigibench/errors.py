"""Mistakes that the user can put right, and how they are worded."""

import difflib
import importlib
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel


# The extra that installs each optional package.
_EXTRAS = {
    "diffusers": "diffusers",
    "transformers": "transformers",
    "onnxruntime": "onnx",
    "ray": "ray",
    "sklearn": "tsne",
}


class UserError(ValueError):
    """Bad input. The command line shows the message alone, without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    choices = sorted(known)
    close = difflib.get_close_matches(name.lower().replace("_", "-"), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_keywords(given: Iterable[str], *functions: Callable[..., Any]) -> None:
    """Python's own complaint would name a function that the user never called."""
    import inspect

    each = (p for function in functions for p in inspect.signature(function).parameters.values())
    known = {p.name for p in each if p.kind is p.KEYWORD_ONLY and p.name[0] != "_"}
    for keyword in set(given) - known:
        raise unknown("keyword", keyword, known)


@contextmanager
def blaming(what: str, kind: type[UserError] = UserError) -> Iterator[None]:
    """Turn a failure of the user's code or file into a short message that starts with `what`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise kind(f"{what}: {type(error).__name__}: {str(error).strip()}") from error


def imported(name: str) -> ModuleType:
    """Import a module that is, or needs, an optional dependency."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _EXTRAS:
            raise
        command = f"pip install '.[{_EXTRAS[package]}]'"
        raise UserError(f"This needs {package}. In aigibench's folder, run {command}.") from None


def read_toml(path: Path) -> dict[str, Any]:
    with blaming(f"Cannot read {path}"):
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def validated[Schema: "BaseModel"](
    schema: type[Schema], fields: dict[str, Any], where: object
) -> Schema:
    from pydantic import ValidationError

    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise UserError(f"{where}: {'; '.join(faults)}") from None
