import copy
import io
import multiprocessing
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import shoal
from shoal.torch import Embedding, Follower, publish, share


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)
    torch.set_num_threads(1)


def network():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    model[3].weight = nn.Parameter(model[0].weight.T)
    model[3].bias = nn.Parameter(model[0].weight[2])
    model.register_buffer("narrow", torch.ones(3, dtype=torch.bfloat16))
    model.register_buffer("nothing", torch.ones(0))
    model.register_buffer("cache", torch.ones(3), persistent=False)
    return model


def train(model, optimizer, embedding):
    torch.set_num_threads(1)
    for _ in range(3):
        optimizer.zero_grad()
        model(embedding(torch.arange(8))).sin().sum().backward()
        optimizer.step()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_trains_the_parents_model(dom, start, method):
    results = []
    for name in "private", "shared":
        torch.manual_seed(1)
        model = network()
        embedding = Embedding(dom.hash_table(name, 4, optimizer=shoal.Adagrad(0.1)))
        embedding.load_state_dict({"weight": torch.randn(8, 4)})
        arguments = model, torch.optim.SGD(model.parameters(), 0.1), embedding
        if name == "private":
            train(*arguments)
        else:
            assert share(model).share_memory() is model
            start(train, *arguments, context=multiprocessing.get_context(method)).join()
        results.append((model.state_dict(), embedding.state_dict()))
    assert_close(*results)


def test_the_first_gives_the_values(dom):
    first = network()
    before = copy.deepcopy(first.state_dict())
    share(first, dom)
    second = share(network(), dom, mode="join")
    assert_close(second.state_dict(), before)
    dom.variable("model/0.weight")[2, 1] = 7
    assert second[2].weight[2, 1] == second[3].weight[1, 2] == first[3].bias[1] == 7
    names = {info.name.removeprefix("model/") for info in dom.variables("model")}
    assert {"1.running_mean", "narrow"} < names and not {"2.weight", "3.bias", "cache"} & names
    share(network(), dom, "bare", buffers=False)
    assert "bare/1.running_mean" not in [info.name for info in dom.variables()]


def test_what_cannot_be_shared_is_left_alone(dom):
    share(nn.Linear(2, 2), dom)
    flat, overlapping = torch.zeros(3), nn.Linear(2, 2)
    overlapping.weight, overlapping.bias = nn.Parameter(flat[:2]), nn.Parameter(flat[1:])
    other = nn.Linear(2, 2)
    other.bias = nn.Parameter(torch.zeros(3))
    for error, text, call in [
        (shoal.ShapeError, "model/bias", lambda: share(other, dom)),
        (shoal.InvalidError, "overlap", lambda: share(overlapping, dom, "b")),
        (shoal.InvalidError, "run the module", lambda: share(nn.LazyLinear(2), dom, "b")),
        (shoal.InvalidError, "CPU", lambda: share(nn.Linear(2, 2, device="meta"), dom, "b")),
        (shoal.NotFoundError, "b/weight", lambda: share(other, dom, "b", mode="join")),
        (shoal.InvalidError, "share", lambda: publish(other)),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert not other.weight.is_shared() and not dom.variables("b")


def test_saving_and_copying_take_the_values():
    with shoal.open() as dom:
        model = share(network(), dom)
        by_reference, clone = (
            pickle.loads(pickle.dumps(model[0].weight[1:].detach())),
            copy.deepcopy(model),
        )
        torch.save(model, file := io.BytesIO())
        model[0].weight.data.fill_(5)
        assert (by_reference == 5).all() and (clone[0].weight != 5).all()
    del model, by_reference
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_close(loaded.state_dict(), clone.state_dict())
    assert pickle.loads(pickle.dumps(torch.arange(3))).tolist() == [0, 1, 2]


def test_a_checkpoint_has_the_parameters_and_the_tables(tmp_path):
    def make(dom):
        embedding = Embedding(dom.hash_table("t", 4, optimizer=shoal.Adagrad(0.1)))
        return share(nn.Sequential(embedding, network()), dom)

    with shoal.open() as old, shoal.open() as new:
        trained, fresh = make(old), make(new)
        train(trained[1], torch.optim.SGD(trained.parameters(), 0.1), trained[0])
        publish(trained)
        old.save(tmp_path, step=3).wait()
        assert new.restore(tmp_path) == 3
        assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)


def fill(model, value):
    for tensor in model.state_dict().values():
        tensor.fill_(value)


def act(model, ready):
    follower, seen = Follower(model), 0
    ready.send(0)
    while follower.version < 200:
        assert follower.update(timeout=60) and follower.version > seen
        seen = follower.version
        assert all((x == seen).all() for x in follower.module.state_dict().values())


def test_followers_see_only_whole_versions(dom, start):
    model, ready = share(network(), dom), dom.ring("ready")
    actor = start(act, model, ready)
    ready.recv(60)
    for version in range(1, 201):
        fill(model, version)
        assert publish(model) == version
    fill(model, 0)
    actor.join()
    late = Follower(model)
    assert (late.version, late.update(), late.module[3].bias[0]) == (200, False, 200)
    assert not model[0].weight.any()
