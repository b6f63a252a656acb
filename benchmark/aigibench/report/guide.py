"""The page that says how to install, submit, cite and download."""

import shlex
from pathlib import PurePosixPath

from aigibench.report.pages import Commands, Downloads, Link, Page, Section, SiteOnly, Text, Words

PATH = "guide"
TITLE = "aigibench: a benchmark of the robustness of AI-generated-image detectors"
AUTHOR = "The aigibench contributors"


def _install(repository: str) -> Section:
    lines = [
        "python3 -m venv .venv && . .venv/bin/activate && pip install -e .",
        "aigibench eval --model npr --defense trim",
    ]
    if repository:
        folder = PurePosixPath(repository).name.removesuffix(".git")
        lines.insert(0, f"git clone {shlex.quote(repository)} && cd {shlex.quote(folder)}")
    return Section(
        "Install",
        [
            Text(
                f"{'With' if repository else 'In a clone of the repository, with'} Python 3.14 or "
                "later, this installs aigibench and attacks a first detector:"
            ),
            Commands(lines),
            Text(
                [
                    Link("The tutorial", "/docs/tutorial.md"),
                    " leads from your own model and images to a table for a paper.",
                ]
            ),
        ],
    )


_SUBMIT = Section(
    "Submit",
    [
        Text("A defense is one file. These commands start it, attack it and add it to a board:"),
        Commands(
            [
                "aigibench new-defense my-defense",
                "aigibench eval --model npr --defense my-defense --dataset cifake",
                "aigibench submit",
            ]
        ),
        Text(
            [
                Link("Contributing", "/CONTRIBUTING.md"),
                " has each step up to the pull request. If you have a stronger attack, you can ",
                Link("challenge a row", "/docs/leaderboards.md#challenges"),
                " with its images.",
            ]
        ),
    ],
)


def _cite(repository: str) -> Section:
    fields = {"title": TITLE, "author": f"{{{AUTHOR}}}", "year": "2027", "url": repository}
    entry = [f"  {key} = {{{value}}}," for key, value in fields.items() if value]
    words: Words = [
        "With any figure, please give the version of the protocol, which its entry's page names. ",
        Link("CITATION.cff", "/CITATION.cff"),
        " has the same citation for reference managers.",
    ]
    return Section("Cite", [Commands(["@misc{aigibench,", *entry, "}"], "bibtex"), Text(words)])


_DOWNLOAD = Section(
    "Download",
    [
        SiteOnly([Downloads()]),
        Text(
            [
                "An installed copy holds the verdict on every image, and ",
                Link("answers SQL", "/docs/results.md"),
                ". This writes all boards as one table, with accuracies as fractions:",
            ]
        ),
        Commands(['aigibench query --csv "FROM leaderboard" > leaderboard.csv']),
    ],
)


def page(repository: str) -> Page:
    sections = [_install(repository), _SUBMIT, _cite(repository), _DOWNLOAD]
    return Page(PATH, "Install, submit, cite and download", sections)
