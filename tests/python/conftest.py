import faulthandler
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import textwrap
import time

import pytest
import watchdog

import shoal


def leave_no_openmp_marker():
    """Forked children never reach exit(), so each that used PyTorch would leave a file behind."""
    if worker := sys.modules.get("shoal.torch._loader.worker"):
        worker.remove_openmp_marker()


os.register_at_fork(after_in_child=leave_no_openmp_marker)


def pytest_collection_modifyitems(items):
    if os.environ.get("SHOAL_TEST_FULL") != "1":
        for item in items:
            if item.get_closest_marker("full"):
                item.add_marker(pytest.mark.skip(reason="runs with SHOAL_TEST_FULL=1"))


@pytest.fixture(scope="session", autouse=True)
def dog(pytestconfig):
    """It prints past pytest's capture, whose contents would die with pytest."""
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")
    with capture.global_and_fixture_disabled():
        dog, stderr = watchdog.Watchdog(grace=120), os.dup(2)
    faulthandler.register(watchdog.DUMP, stderr)
    os.environ["PYTHONFAULTHANDLER"] = "1"
    yield dog
    dog.close()


@pytest.fixture(autouse=True)
def bounded(request, dog):
    """The watchdog comes before pytest-timeout, whose exception has children killed unheard."""
    marker = request.node.get_closest_marker("timeout")
    limit = 0.9 * float(marker.args[0] if marker else request.config.getini("timeout"))
    began = time.monotonic()
    dog.expect_within(limit)
    yield
    dog.expect_within(math.inf)
    assert time.monotonic() - began < limit, "it hung, and the watchdog aborted its children"


@pytest.fixture(scope="session", autouse=True)
def name_directory():
    """One for the session, because a fork server keeps the environment that it started with."""
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHOAL_DIR", directory)
        yield directory


@pytest.fixture
def dom():
    """A new domain, whose invariants are checked afterwards."""
    with shoal.open(capacity="1G") as domain:
        yield domain
        if not domain.closed:
            domain.check()


@pytest.fixture(params=["fork", "spawn", "forkserver"])
def context(request):
    return multiprocessing.get_context(request.param)


@pytest.fixture
def start():
    """start(function, *args) runs a child, which must have succeeded or been killed by the end."""
    children = []

    def start(function, *args, context=None):
        context = context or multiprocessing.get_context("fork")
        children.append(context.Process(target=function, args=args))
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.join(60)
    codes = [child.exitcode for child in children]
    for child in children:
        if child.exitcode is None:
            watchdog.abort(child.pid)
            child.join(10)
        child.kill()
    assert set(codes) <= {0, -9}


@pytest.fixture
def script(tmp_path):
    """script(source) runs a program in an empty folder, and returns what it printed."""

    def script(source):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(source))
        done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "Exception ignored" not in done.stderr
        return done.stdout

    return script
