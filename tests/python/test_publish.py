"""bench/publish.py, on made-up runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]


def result(name, speedup, **more):
    usual = {"case": "a < b", "rival": "other", "unit": "ns", "shoal": 500}
    flags = {"quick": False, "disturbed": False}
    return {"id": name, "speedup": speedup, "rival_value": 500 * speedup} | usual | flags | more


def publish(folder, *runs):
    page = folder / "performance.md"
    if not page.exists():
        shutil.copy(ROOT / "docs" / page.name, page)
    paths = [folder / f"{number}.json" for number in range(len(runs))]
    for path, run in zip(paths, runs, strict=True):
        path.write_text(json.dumps(run))
    command = [sys.executable, ROOT / "bench" / "publish.py", "--page", page, *paths]
    return subprocess.run(command, capture_output=True, text=True), page.read_text()


def test_rows_have_the_middle_run_and_a_verdict(tmp_path):
    near, far = {"speedup": 3.5, "pairs": 40}, {"speedup": 2.1, "pairs": 11}
    runs = [
        [result("won", 3.5, target=2, near=near, far={"speedup": 0.1, "pairs": 9})],
        [result("won", 1.5, target=2), result("lost", 1.999, target=2, near=near, far=near)],
        [result("won", 2.5, target=2, far=far), result("slow", 9, unit="ms", shoal=11, limit=10)],
        [result("free", 0.5, unit="M/s", shoal=0.125, disturbed=True)],
    ]
    done, page = publish(tmp_path, *runs)
    assert done.returncode == 0, done.stderr
    assert "Shoal meets 1 of its 3 targets." in page
    assert "| 500 ns | 1.25 µs | 2.50 | 1.50 to 3.50 (3) | 3.50 | 2.10 | 2: met |" in page
    assert "| 1.99 | one run |  |  | **2: missed** |" in page
    assert "| 11.0 ms | 4.50 s | 9.00 | one run |  |  | **10 ms: missed** |" in page
    assert "| 125 k/s | 250 M/s | 0.50 (busy) | one run |  |  |  |" in page
    assert "\n## Method\n" in page
    assert publish(tmp_path, *runs)[1] == page
    words = list(ElementTree.parse(tmp_path / "speedups.svg").getroot().itertext())
    assert (words.count("missed"), words.count("a < b")) == (2, 4)


def test_what_is_no_real_run_changes_nothing(tmp_path):
    for run, cause in [([result("a", 1, quick=True)], "--quick"), ({"a": 1}, "cannot be read")]:
        done, page = publish(tmp_path, run)
        assert done.returncode == 1 and cause in done.stderr
        assert page == (ROOT / "docs" / "performance.md").read_text()
