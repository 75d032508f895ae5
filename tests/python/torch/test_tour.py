"""The package as a newcomer meets it: every main call in a row, and a small job with a death."""

import os
import signal

import numpy
import torch

import shoal
import shoal.torch


def test_one_of_everything(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths, seen = ["a", "b"], []
    ids, grads = [5, 9, 5], numpy.ones((3, 16))

    with shoal.open("job", capacity="8G") as dom:
        t = dom.empty((64, 784), "float32")
        rv = dom.rendezvous("grads")
        rv.send("layer0", t)
        x = numpy.asarray(rv.recv("layer0", timeout=1.0))

        files = dom.work_queue("files", paths, num_epochs=3, shuffle=True, seed=1)
        for work in files:
            seen.append(work.item)

        w = dom.variable("fc/w", shape=(784, 256))
        emb = dom.hash_table("emb", dim=16, optimizer=shoal.Adagrad(lr=0.1))
        rows = emb.lookup(ids)
        emb.apply_gradients(ids, grads)
        assert len(emb) == 2 and (emb.lookup(ids) < rows).all()

        assert dom.restore("ckpt") is None
        dom.save("ckpt", step=10).wait()
        assert dom.restore("ckpt") == 10

    x[:] = 0
    assert t.released and (x @ numpy.asarray(w)).shape == (64, 256)
    assert sorted(seen) == sorted(paths * 3)

    torch.distributed.init_process_group("shoal", f"file://{tmp_path}/store", rank=0, world_size=1)
    assert torch.distributed.get_backend() == "shoal"
    torch.distributed.destroy_process_group()


def load(name, dies):
    with shoal.open(name, mode="join") as dom:
        batches = dom.rendezvous("batches")
        for work in dom.work_queue("files", never_wait_for_end=True):
            if dies:
                os.kill(os.getpid(), signal.SIGKILL)
            batches.send("batch", {"ids": torch.tensor([work.index])}, lease=work)


def test_a_job_whose_loader_dies(dom, start, tmp_path):
    files, batches = dom.work_queue("files", 6), dom.rendezvous("batches")
    emb = dom.hash_table("emb", 2, initializer=shoal.init.Zeros(), optimizer=shoal.SGD(lr=1))
    start(load, dom.name, True).join()
    dom.recover()
    for _ in range(2):
        start(load, dom.name, False)
    for step in range(1, 7):
        message = batches.recv_message("batch", 60)
        with dom.step(step):
            emb.apply_gradients(message.value["ids"], -torch.ones(1, 2))
            files.ack(message.lease)
    dom.save(tmp_path, 6).wait()

    with shoal.open() as later:
        assert later.restore(tmp_path) == 6
        assert later.hash_table("emb").lookup(range(6)).tolist() == [[1, 1]] * 6
        assert later.work_queue("files", 6).take() is None
