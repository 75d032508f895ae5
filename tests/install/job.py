"""One rank of a job for an installed package: `shoal run -n 2 -- python job.py FOLDER`."""

import os
import sys

import numpy as np

import shoal

assert shoal.__file__.startswith(sys.prefix), f"{shoal.__file__} is not the installed package"
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
folder = sys.argv[1]

with shoal.open(os.environ["SHOAL_DOMAIN"]) as dom:
    total = np.full(1000, rank + 1, "float32")
    dom.group("all", rank, size).allreduce(total, timeout=60)
    assert (total == size * (size + 1) / 2).all()

    ring = dom.ring("totals")
    if rank == 1:
        ring.send(total, timeout=60)
    elif rank == 0:
        weights = dom.variable("weights", shape=(1000,))
        np.asarray(weights)[:] = np.asarray(ring.recv(timeout=60))
        dom.save(folder, step=1).wait()

if rank == 0:
    with shoal.open() as dom:
        assert dom.restore(folder) == 1
        assert (np.asarray(dom.variable("weights", shape=(1000,))) == total).all()
