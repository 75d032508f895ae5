"""Network namespaces. Each call changes the calling process for good, so is for a forked child."""

import contextlib
import ctypes
import os
import socket
import subprocess
from pathlib import Path

CLONE_NEWNET, CLONE_NEWUSER = 0x40000000, 0x10000000
LIBC = ctypes.CDLL(None, use_errno=True)


def _call(function, *arguments):
    if function(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def ip(command):
    path = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    done = subprocess.run(["ip", *command.split()], env=path, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"ip {command}: {done.stderr}")


def create():
    """Enters a new namespace that has only a loopback, and returns a descriptor of it."""
    user, group = os.geteuid(), os.getegid()
    if user != 0:
        _call(LIBC.unshare, CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    _call(LIBC.unshare, CLONE_NEWNET)
    ip("link set lo up")
    return os.open("/proc/self/ns/net", os.O_RDONLY)


def enter(descriptor):
    _call(LIBC.setns, descriptor, CLONE_NEWNET)


def private_port():
    """A free port. torch's store listens on all interfaces, so this leaves them where it can."""
    # A child tries first, because a system may allow the first step and refuse the rest.
    if (scout := os.fork()) == 0:
        with contextlib.suppress(BaseException):
            create()
            os._exit(0)
        os._exit(1)
    if os.waitpid(scout, 0)[1] == 0:
        create()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
