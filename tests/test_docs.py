"""The manual's commands work, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

from aigibench.results.flags import EXPLANATIONS
from toys import write

ROOT = Path(__file__).parents[1]


def test_the_tutorial_leads_to_a_table():
    text = (ROOT / "docs/tutorial.md").read_text()
    write("mine.py", re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    script = f'aigibench() {{ "{sys.executable}" -m aigibench "$@"; }}\n'
    script += "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(["bash", "-ec", script], env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    text = re.sub(r"\\textbf\{(.*?)\}", r"\1", Path("table.tex").read_text())
    rows = [line.split(" & ") for line in text.splitlines() if re.search(r"& \d+ &", line)]
    assert rows[0][0] == "My detector"
    found = {row[1].split()[0]: [float(cell.strip("\\ ")) for cell in row[2:]] for row in rows}
    assert found.keys() == {"none", "trim", "trim-entropy"}
    assert found["none"][0] == 60 > found["trim"][0] and found["none"][2:] == [0, 0]
    assert found["trim"][2] > 80 and found["trim"][3] < 5


def test_every_link_between_pages_has_its_target():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            titles = (
                re.findall(r"^#+ (.*)", target.read_text(), re.M)
                if anchor and target.is_file()
                else []
            )
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            if not target.exists() or anchor not in {"", *anchors}:
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_manual_explains_every_flag():
    text = (ROOT / "docs/protocol.md").read_text()
    assert [flag for flag in EXPLANATIONS if f"| `{flag}`" not in text] == []
