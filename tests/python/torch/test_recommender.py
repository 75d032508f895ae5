import os
import pathlib
import re
import runpy
import signal
import sys

EXAMPLE = pathlib.Path(__file__).parents[3] / "examples/recommender.py"


def test_it_learns_though_a_worker_is_killed(monkeypatch, capsys, tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    make = example["World"].batch

    def die_once(world, number, **options):
        if number == 50 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return make(world, number, **options)

    example["World"].batch = die_once
    monkeypatch.setattr(sys, "argv", "- --workers 3 --users 1000 --items 300 --batches 400".split())
    example["main"]()
    output = capsys.readouterr().out
    assert "2 of 3 workers finished" in output and "1000 users and 300 items have rows" in output
    # Chance is 0.5, and the popularity of users and items alone does little better.
    learnt, best = map(float, re.search(r"AUC ([\d.]+);.* ([\d.]+)", output).groups())
    assert 0.89 < learnt < best
