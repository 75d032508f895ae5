"""bench/table_memory.py, at its smaller published size. No timing is judged."""

import pathlib
import re
import subprocess
import sys

SCRIPT = pathlib.Path(__file__).parents[2] / "bench" / "table_memory.py"


def test_it_reports_what_a_key_costs():
    line = subprocess.check_output([sys.executable, SCRIPT, "4"], text=True)
    found = re.fullmatch(
        r"4000000 keys: (\S+) bytes a key, (\S+) at worst; \d+ ns a lookup\n", line
    )
    last, worst = map(float, found.groups())
    assert 8 <= last <= worst <= 40  # the key itself takes 8
