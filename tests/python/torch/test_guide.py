"""The job of docs/pytorch.md, and what the page says of killing a rank."""

import subprocess
import sys
from pathlib import Path

import network
import pytest
from ranks import fork_ranks

PAGE = Path(__file__).parents[3] / "docs/pytorch.md"
STEP = "            step += 1\n"
KILL = """\
            if step == 37 and dist.get_rank() == 1 and first_epoch == 0:
                open("killed", "x").close()
                __import__("signal").raise_signal(9)
"""


@pytest.mark.full
def test_a_killed_job_ends_with_the_same_weights(tmp_path):
    source = PAGE.read_text().split("```python")[1].split("```")[0]

    def train(name, source):
        (folder := tmp_path / name).mkdir()
        (folder / "train.py").write_text(source)
        options = ["-n2", "--prefix", "--restart-group", "--max-restarts", "1"]
        command = ["shoal", "run", *options, sys.executable, "train.py"]
        return sorted(subprocess.check_output(command, cwd=folder, text=True).splitlines())

    def launch(_):
        network.private_port()
        whole = train("whole", source)
        assert [line.split()[:2] for line in whole] == [["[0]", "48"], ["[1]", "48"]]
        assert train("cut", source.replace(STEP, STEP + KILL)) == whole
        assert (tmp_path / "cut/killed").exists()

    fork_ranks(tmp_path, 1, launch)
