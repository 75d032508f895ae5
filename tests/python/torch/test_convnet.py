"""examples/convnet.py, and the stock script that undoing the README's diff makes of it."""

import functools
import gzip
import itertools
import os
import pathlib
import re
import runpy
import struct
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from ranks import die, fork_ranks
from torch.optim.optimizer import register_optimizer_step_post_hook

import shoal.torch

ROOT = pathlib.Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "convnet.py"
FASHION_MNIST = pathlib.Path("/usr/share/datasets/fashion-mnist")


def stock_script():
    section = (ROOT / "README.md").read_text().split("examples/convnet.py", 1)[1]
    source, removed = EXAMPLE.read_text(), ""
    for line in re.search(r"```diff\n(.*?)```", section, re.S)[1].splitlines():
        if line[0] == "-":
            removed = line[1:]
        else:
            source, count = re.subn(rf"(?m)^( *){re.escape(line[1:])}$", rf"\1{removed}", source)
            assert (line[0], count) == ("+", 1), line
            removed = ""
    assert not removed
    return source


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Noise, with a bright band whose place is the class."""
    torch.optim.SGD([torch.zeros(1)])  # imports much of torch, once for all the forked ranks
    folder, random = tmp_path_factory.mktemp("data"), torch.manual_seed(1)
    for split, count in ("train", 300), ("t10k", 50):
        labels = torch.randint(10, (count,), generator=random)
        images = torch.randint(64, (count, 28, 28), generator=random)
        images[torch.arange(count), 2 * labels + 4] = 255
        for kind, values in ("images-idx3", images), ("labels-idx1", labels):
            header = struct.pack(f">I{values.ndim}I", 0x800 + values.ndim, *values.shape)
            content = header + values.byte().numpy().tobytes()
            (folder / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(content, 1))
    return folder


def train(script, data, checkpoint, dies_at=None):
    """Runs 2 epochs of 15 steps on two ranks, and returns what was printed."""
    log, store = checkpoint.with_suffix(".log"), f"file://{checkpoint}-store-{dies_at}"

    def body(rank):
        sys.argv = [script, f"--data={data}", f"--checkpoint={checkpoint}"]
        sys.argv += ["--epochs=2", "--batch=10", "--save-every=4"]
        sys.stdout = open(os.devnull if rank else log, "w")
        dist.init_process_group = functools.partial(
            dist.init_process_group, init_method=store, rank=rank, world_size=2
        )
        steps = itertools.count(1)
        register_optimizer_step_post_hook(lambda *_: next(steps) == dies_at and die() or None)
        runpy.run_path(str(script), run_name="__main__")

    fork_ranks(checkpoint.parent, 2, body, killed=(0, 1) if dies_at else ())
    return log.read_text()


def accuracy_in(output):
    return float(re.search(r"^accuracy (.*)$", output, re.M)[1])


def test_the_readme_has_the_whole_difference():
    assert "shoal" not in stock_script().lower()


def test_a_killed_run_ends_where_the_stock_script_does(data, tmp_path):
    (tmp_path / "stock.py").write_text(stock_script())
    train(tmp_path / "stock.py", data, tmp_path / "stock")
    assert "step 20 of 30" in train(EXAMPLE, data, tmp_path / "ours", dies_at=21)
    output = train(EXAMPLE, data, tmp_path / "ours")
    # The kill races with the writing of step 20.
    assert re.match("resumed after step (16|20)\n", output) and accuracy_in(output) > 0.9
    ours, stock = shoal.torch.load(tmp_path / "ours"), torch.load(tmp_path / "stock")
    assert ours["step"] == stock["step"] == 30 and ours["schedule"] == stock["schedule"]
    torch.testing.assert_close(ours["network"], stock["network"])
    torch.testing.assert_close(ours["optimizer"]["state"], stock["optimizer"]["state"])


@pytest.mark.full
@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs dataset-fashion-mnist")
def test_an_epoch_learns_fashion_mnist(tmp_path):
    done = subprocess.run(
        ["shoal", "run", "-n", "2", sys.executable, EXAMPLE],
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert accuracy_in(done.stdout) > 0.87
