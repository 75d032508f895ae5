"""The lint check of the layers, on small made-up trees."""

import pathlib
import subprocess
import sys

import pytest

LAYERS = pathlib.Path(__file__).parents[2] / "tools/layers.py"


@pytest.mark.parametrize(
    "source, written, header, complaint",
    [
        ("ipc/ring/a.c", '"alloc/b.h"', "alloc/b.h", None),
        ("ipc/ring/a.c", "<shoal/ring.h>", "include/shoal/ring.h", None),
        ("cli/a.c", "<shoal/shoal.h>", "include/shoal/shoal.h", None),
        ("python/native/a.c", '"b.h"', "python/native/b.h", None),
        ("tests/a.c", '"ipc/ring/b.h"', "ipc/ring/b.h", None),
        ("alloc/a.c", '"ipc/object.h"', "ipc/object.h", "not below alloc"),
        ("shm/base/a.c", '"../b.h"', "shm/b.h", "not below shm/base"),
        ("ipc/store/a.c", '"ipc/workqueue/b.h"', "ipc/workqueue/b.h", "not below ipc/store"),
        ("ipc/ring/a.c", "<shoal/table.h>", "include/shoal/table.h", "not below ipc/ring"),
        ("ipc/ring/a.c", '"tests/b.h"', "tests/b.h", "not below ipc/ring"),
        ("cli/a.c", '"shm/base/b.h"', "shm/base/b.h", "not public"),
        ("examples/a.c", '"../cli/b.h"', "cli/b.h", "not public"),
        ("include/shoal/ring.h", '"shm/b.h"', "shm/b.h", "not public"),
        ("ipc/novel/a.c", '"shm/b.h"', "shm/b.h", "in no layer"),
    ],
)
def test_include(tmp_path, source, written, header, complaint):
    for name, text in (header, ""), (source, f"#include <stdio.h>\n#include {written}\n"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = sys.executable, LAYERS, tmp_path, tmp_path / source
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1 if complaint else 0, "")
    assert complaint in result.stdout if complaint else not result.stdout
