import pathlib
import signal
import subprocess
import sys

HANGS = """
import ctypes, faulthandler, os, threading, watchdog

def stuck_in_a_thread(ready):
    os.write(ready, b".")
    threading.Event().wait()

def stuck_with_the_gil():
    while True:
        pause()

faulthandler.register(watchdog.DUMP)
pause, dog, (begun, ready) = ctypes.PyDLL(None).pause, watchdog.Watchdog(grace=1), os.pipe()
if not os.fork():
    if not os.fork():
        threading.Thread(target=stuck_in_a_thread, args=(ready,)).start()
    threading.Event().wait()
os.read(begun, 1)
dog.expect_within(0)
stuck_with_the_gil()
"""


def test_a_hang_ends_with_the_stacks_of_all_processes():
    command = sys.executable, "-B", "-c", HANGS
    done = subprocess.run(
        command, cwd=pathlib.Path(__file__).parent, capture_output=True, text=True
    )
    assert done.returncode == -signal.SIGABRT
    assert "stuck_in_a_thread" in done.stderr and "stuck_with_the_gil" in done.stderr
