"""Pages as a static site. It works from a file, and asks nothing of any other host."""

from pathlib import Path

import jinja2

from aigibench import files
from aigibench.errors import UserError
from aigibench.report.pages import Page, relative

_HERE = Path(__file__).parent
_MARK = '<meta name="generator" content="aigibench">'


def write(pages: list[Page], folder: Path) -> Path:
    """Returns the first page's file. Files that aigibench did not write are never touched."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    template = templates.get_template("page.html")
    menu = [page for page in pages[1:] if "/" not in page.path]
    fresh = {
        folder / f"{page.path}.html": template.render(page=page, menu=menu, relative=relative)
        for page in pages
    }
    earlier = [*folder.glob("*.html"), *folder.glob("entries/*.html")]
    ours = {path for path in earlier if _MARK.encode() in path.read_bytes()}
    for path in fresh.keys() & set(earlier) - ours:
        raise UserError(f"{path} is not a page of aigibench's. Choose another folder.")
    for name in ("aigibench.css", "aigibench.js"):
        fresh[folder / name] = (_HERE / name).read_text(encoding="utf-8")
    for path, text in fresh.items():
        files.write_text(path, text)
    for path in ours - fresh.keys():
        path.unlink()
    return next(iter(fresh))
