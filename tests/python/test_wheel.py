import os
import pathlib
import subprocess
import sys
import zipfile

import numpy
import pytest

import shoal

ROOT = pathlib.Path(__file__).parents[2]


def run(*command):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    # Python's own choice of compiler would have jemalloc built a second time.
    environment.setdefault("CC", "cc")
    return subprocess.check_output(command, env=environment, text=True)


@pytest.mark.full
@pytest.mark.timeout(850)
def test_the_wheel_installs_and_runs(tmp_path):
    pip = sys.executable, "-m", "pip", "--quiet"
    # Unoptimised, it compiles in a fraction of the time.
    options = "--no-build-isolation", "--no-deps", "--no-index", "-Ccmake.build-type=Debug"
    run(*pip, "wheel", *options, "-w", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.startswith(f"shoal-{shoal.__version__}-cp311-abi3-")
    with zipfile.ZipFile(wheel) as archive:
        assert {"shoal/py.typed", "shoal/_native.pyi"} <= set(archive.namelist())
        metadata = archive.read(f"shoal-{shoal.__version__}.dist-info/METADATA").decode()
    needs = [line for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    assert [line for line in needs if "extra" not in line] == ["Requires-Dist: numpy>=1.23"]

    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/shoal"
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", wheel)
    # NumPy, its one dependency, comes from here: the test downloads nothing.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    for folder in pathlib.Path(numpy.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    rank = """if True:
        import os, shoal
        dom = shoal.open(os.environ["SHOAL_DOMAIN"])
        memoryview(one := dom.empty(1, "int32"))[0] = 21
        dom.group("g", int(os.environ["RANK"]), 2).allreduce(one)
        print(memoryview(one)[0])
    """
    assert run(command, "run", "-n", "2", python, "-c", rank).count("42") == 2
