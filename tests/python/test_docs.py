"""Runs every Python block of the README and the docs that starts with an import."""

import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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
