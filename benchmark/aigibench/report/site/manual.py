"""The README and the docs as pages of the site, so that its links work wherever it is hosted."""

import posixpath
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from aigibench import files
from aigibench.report.pages import Html, Page, anchor, is_outside

# A wheel carries these files inside the package; a clone has them beside it.
ROOT = files.PACKAGE / "manual"
if not ROOT.exists():
    ROOT = files.PACKAGE.parents[1]


def sources() -> dict[str, Path]:
    """By the path of their page."""
    found = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
    return {f"manual/{path.stem.lower()}": path for path in found}


def link_to(source: Path) -> str:
    return f"/{source.relative_to(ROOT).as_posix()}"


def page(path: str, source: Path, address: Callable[[str], str]) -> Page:
    """A link for which `address` finds nothing stays as plain text."""
    parser = MarkdownIt("js-default")  # with tables, and without HTML
    parser.add_render_rule("table_open", lambda *_: '<div class="scroll" tabindex="0"><table>')
    parser.add_render_rule("table_close", lambda *_: "</table></div>")
    tokens, own = parser.parse(source.read_text(encoding="utf-8")), link_to(source)
    for token, following in pairwise(tokens):
        if token.type == "heading_open":
            token.attrs["id"] = anchor(following.content)
        for link in (child for child in following.children or () if child.type == "link_open"):
            target = str(link.attrs.pop("href"))
            if not is_outside(target):
                start = own if target.startswith("#") else f"{posixpath.dirname(own).rstrip('/')}/"
                target = posixpath.normpath(start + target)
            if found := address(target):
                link.attrs["href"] = found
    body = parser.renderer.render(tokens[3:], parser.options, {})  # after its title
    return Page(path, tokens[1].content, [Html(body)])
