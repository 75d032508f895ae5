"""mypy believes _native.pyi, so that is compared with the compiled module."""

import pathlib
import subprocess
import sys

import pytest

# A type alias, slots that have names only from Python 3.12, and a base that lacks @disjoint_base.
ALLOWED = """
shoal._native.LeaseFields
shoal._native.(Tensor|Variable).__(release_)?buffer__
shoal._native.Handle
"""


@pytest.mark.full
def test_the_stub_matches_the_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(pathlib.Path(__file__).parents[2] / "python"))
    (tmp_path / "allowed").write_text(ALLOWED)
    options = "--allowlist", "allowed", "--ignore-unused-allowlist"
    command = sys.executable, "-m", "mypy.stubtest", "shoal._native", *options
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
