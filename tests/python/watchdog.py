"""Ends a test that hangs, and has each of its processes print the stacks of all its threads.

It is a process of its own, since the test's may be stuck with the GIL, and should fork with no
thread of ours in it. Each line of its input is the seconds from now to the deadline, or "inf".
"""

import contextlib
import math
import os
import pathlib
import resource
import select
import signal
import subprocess
import sys
import time

DUMP = signal.SIGRTMAX
"""Has the watched process print its stacks and go on."""


class Watchdog:
    """After the deadline it aborts the caller's descendants, and `grace` later the caller."""

    def __init__(self, grace):
        command = sys.executable, "-IS", __file__, str(os.getpid()), str(grace)
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)

    def expect_within(self, seconds):
        self._process.stdin.write(f"{seconds}\n".encode())

    def close(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()


def descendants(pid):
    for listing in pathlib.Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, listing.read_text().split()):
                yield from descendants(child)
                yield child


def abort(pid):
    """With faulthandler on, as it is in the tests' interpreters, that prints the stacks."""
    with contextlib.suppress(OSError):
        folder = pathlib.Path(f"/proc/{pid}")
        command = (folder / "cmdline").read_bytes().replace(b"\0", b" ")[:200]
        sleeps = [path.read_text() for path in folder.glob("task/*/wchan")]
        print(f"watchdog: aborting {pid}, {command}, with threads in {sleeps}", file=sys.stderr)
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
        os.kill(pid, signal.SIGABRT)
        os.kill(pid, signal.SIGCONT)


def watch(pid, grace):
    deadline, late = math.inf, False
    while os.getppid() == pid:
        if select.select([0], [], [], 0.2)[0]:
            if not (lines := os.read(0, 4096).split()):
                return
            deadline, late = time.monotonic() + float(lines[-1]), False
        elif time.monotonic() > deadline:
            for other in [other for other in descendants(pid) if other != os.getpid()]:
                abort(other)
            if late:
                abort(pid)
            else:
                os.kill(pid, DUMP)
            deadline, late = time.monotonic() + grace, True


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    watch(int(sys.argv[1]), float(sys.argv[2]))
