"""Pages as a static site. It works from a file, and asks nothing of any other host."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote

import jinja2

from aigibench import files
from aigibench.errors import UserError
from aigibench.report import book, text
from aigibench.report.pages import INDEX, anchor, is_outside, to_top
from aigibench.report.site import downloads, manual

_HERE = Path(__file__).parent
_MARK = b'<meta name="generator" content="aigibench">'
# Every file that is no page has aigibench in its name.
_COPIED = {name: _HERE / name for name in ("aigibench.css", "aigibench.js")}
_COPIED["aigibench.cff"] = manual.ROOT / "CITATION.cff"


def _address(targets: dict[str, str], repository: str, origin: str, link: str) -> str:
    """Of a link on the page `origin`. It is empty for a file that only the repository has, unless
    the repository's address is known."""
    if is_outside(link):
        return link
    path, sign, section = link.partition("#")
    if path == origin and section:
        return f"#{section}"
    if path in targets:
        return f"{to_top(origin)}{quote(targets[path])}{sign}{section}"
    return repository and f"{repository}/blob/HEAD{link}"


def _pages(found: book.Book, repository: str) -> Iterator[tuple[str, bytes]]:
    sources = manual.sources()
    targets = {"/CITATION.cff": "aigibench.cff", "/leaderboards/README.md": f"{INDEX}.html"}
    for page in found.pages:
        targets |= dict.fromkeys([page.path, f"/leaderboards/{page.path}.md"], f"{page.path}.html")
    targets |= {manual.link_to(source): f"{path}.html" for path, source in sources.items()}
    address = partial(_address, targets, repository)

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"anchor": anchor, "percent": text.percent}
    templates.filters["kind"] = lambda block: type(block).__name__
    template = templates.get_template("page.html", globals={"downloads": downloads.TABLES})
    docs = [manual.page(path, source, partial(address, path)) for path, source in sources.items()]
    for page in (*found.pages, *docs):
        given = {"top": to_top(page.path), "address": partial(address, page.path)}
        yield f"{page.path}.html", template.render(page=page, menu=found.menu, **given).encode()


def write(folder: Path, results: Path | None, published: Path | None, repository: str) -> Path:
    """Returns the front page's file. Pages that aigibench did not write are never touched."""
    contents = dict(_pages(book.of(results, published, repository), repository))
    contents |= downloads.contents(results, published)
    contents |= {name: path.read_bytes() for name, path in _COPIED.items()}
    fresh = {folder / name: content for name, content in contents.items()}
    earlier = {
        path for part in (".", "entries", "manual") for path in (folder / part).glob("*.html")
    }
    ours = {path for path in earlier if _MARK in path.read_bytes()}
    for path in fresh.keys() & earlier - ours:
        raise UserError(f"{path} is not a page of aigibench's. Choose another folder.")
    for path, content in fresh.items():
        with files.atomic(path) as scratch:
            scratch.write_bytes(content)
    for path in ours - fresh.keys():
        path.unlink()
    return folder / f"{INDEX}.html"
