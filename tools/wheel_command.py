#!python
"""The wheel's `shoal`. The real one lies where it can find the bundled libraries."""

import os
import signal
import sys

# Python ignores these, and exec would pass that on to every rank.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)

# The path is searched because `pip install --user` and `--target` put it elsewhere.
for folder in sys.path:
    command = os.path.join(folder, "shoal.scripts", "shoal")
    if os.path.isfile(command):
        os.execv(command, sys.argv)
sys.exit(f"shoal: the package is not on the path of {sys.executable}")
