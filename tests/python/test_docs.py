"""Runs every Python block of the README and the docs that starts with an import; follows links."""

import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n((?:import|from) .*?)^```", page.read_text(), re.M | re.S), 1
    )
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_example(script, code):
    script(code)


def test_the_guides_job_runs_on_several_ranks(tmp_path):
    (code,) = (code for code in EXAMPLES.values() if 'os.environ.get("SHOAL_DOMAIN")' in code)
    command = "shoal", "run", "-n", "3", "--", sys.executable, "-c", code
    assert subprocess.run(command, cwd=tmp_path).returncode == 0


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere_and_reach_every_page():
    reached = {ROOT / "README.md"}
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )
            reached.add(target)
    assert {page.resolve() for page in PAGES} <= {target.resolve() for target in reached}
