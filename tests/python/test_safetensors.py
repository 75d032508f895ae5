"""Shoal's files in the safetensors package, and that package's files in Shoal."""

import json
import os
import pickle
import subprocess
import time

import numpy
import pytest
import safetensors
import safetensors.numpy

import shoal

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


def save(dom, directory, step):
    dom.save(directory, step).wait()
    return directory / f"step-{step:010}.safetensors"


def sample():
    random = numpy.random.default_rng(1)
    arrays = {dtype: random.integers(0, 100, (3, 5)).astype(dtype) for dtype in DTYPES}
    return arrays | {"scalar": numpy.array(2.5), "empty": numpy.zeros((0, 4), "int32")}


def assert_same(got, wanted):
    assert got.keys() == wanted.keys()
    for name in wanted:
        numpy.testing.assert_array_equal(got[name], wanted[name], name, strict=True)


def flip_last_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def test_a_checkpoint_describes_itself_and_goes_to_other_processes(dom, tmp_path):
    dom.variable("v", [1, 2])
    began, path = time.time(), save(dom, tmp_path, 1)
    with shoal.Checkpoint(tmp_path) as checkpoint:
        assert checkpoint.bytes == path.stat().st_size and abs(checkpoint.time - began) < 600
        pickled = pickle.dumps(checkpoint)
    assert pickle.loads(pickled).read("v").tolist() == [1, 2]
    save(dom, tmp_path, 1)
    with pytest.raises(shoal.StaleError, match="replaced"):
        pickle.loads(pickled)


def test_the_package_opens_a_checkpoint(dom, tmp_path):
    arrays = sample()
    odd = {"__metadata__": "%5F_metadata__", 'a#"b%': 'a%23"b%25', "../权重\n": "../权重\n"}
    for name, array in arrays.items():
        dom.variable(name, array)
    for name, key in odd.items():
        arrays[key] = dom.variable(name, numpy.arange(len(name))).numpy()
    dom.work_queue("files", ["x", "y"])
    path = save(dom, tmp_path, 12)

    loaded = safetensors.numpy.load_file(path)
    assert bytes(loaded["files#works"]).startswith(b"x")
    assert_same({key: loaded[key] for key in loaded if not key.startswith("files#")}, arrays)
    with safetensors.safe_open(path, "numpy") as file:
        manifest = json.loads(file.metadata()["shoal.manifest"])
    assert (manifest["format"], manifest["step"], manifest["bases"]) == (1, 12, [])
    assert manifest["objects"]["int8"]["kind"] == "variable"
    with shoal.Checkpoint(tmp_path) as checkpoint:
        own = {entry.key: checkpoint.read(entry.name, entry.part) for entry in checkpoint.entries}
    assert_same(own, loaded)


def test_the_package_opens_an_empty_checkpoint(dom, tmp_path):
    assert safetensors.numpy.load_file(save(dom, tmp_path, 0)) == {}


def test_dtypes_that_numpy_lacks_go_both_ways(dom, tmp_path):
    codes = {"bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"}
    for dtype in codes:
        dom.variable(dtype, shape=(2, 3), dtype=dtype)
    path = save(dom, tmp_path, 1)
    parsed = dict(safetensors.deserialize(path.read_bytes()))
    assert {name: tensor["dtype"] for name, tensor in parsed.items()} == codes
    with shoal.Checkpoint(path) as checkpoint:
        with pytest.raises(shoal.DtypeError, match="NumPy has no bfloat16"):
            checkpoint.read("bfloat16")
        out = checkpoint.read("bfloat16", out=dom.empty((2, 3), "bfloat16"))
    assert out.view("uint8", (12,)).numpy().tobytes() == bytes(parsed["bfloat16"]["data"])


def test_a_foreign_file_loads_into_the_store(dom, tmp_path):
    arrays = sample()
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors", {"format": "np"})
    view = dom.variable("m/int16", shape=(3, 5), dtype="int16").numpy()
    with shoal.Checkpoint(tmp_path) as model:
        assert (model.step, model.metadata) == (None, {"format": "np"})
        model.import_into(dom, prefix="m/")
        with pytest.raises(shoal.ShapeError):
            model.read("int16", out=numpy.empty((5, 3), "int16"))
        with pytest.raises(shoal.DtypeError):
            model.read("int16", out=numpy.empty((3, 5), "uint16"))
        with pytest.raises(shoal.NotFoundError, match="no tensor 'absent'"):
            model.read("absent")
    assert_same({name: dom.variable(f"m/{name}").numpy() for name in arrays}, arrays)
    assert (view == arrays["int16"]).all()


def test_a_checkpoint_rewritten_with_its_manifest_is_not_trusted(dom, tmp_path):
    dom.variable("w", numpy.ones(3))
    path = save(dom, tmp_path, 1)
    with safetensors.safe_open(path, "numpy") as file:
        safetensors.numpy.save_file({"w": numpy.zeros(3)}, tmp_path / "edited", file.metadata())
    with pytest.raises(shoal.CorruptError, match="header"):
        shoal.Checkpoint(tmp_path / "edited")


def test_damage_is_passed_over_only_if_allowed(dom, tmp_path):
    assert shoal.list_checkpoints(tmp_path / "absent") == []
    with pytest.raises(shoal.NotFoundError):
        shoal.Checkpoint(tmp_path)
    weights = dom.variable("w", numpy.zeros(4))
    for step in 1, 2:
        weights[:] = step
        path = save(dom, tmp_path, step)
    flip_last_bit(path)
    assert shoal.list_checkpoints(tmp_path) == [1, 2]
    newest = shoal.Checkpoint(tmp_path)
    for use in newest.verify, lambda: newest.read("w"):
        with pytest.raises(shoal.CorruptError, match="tensor 'w' is damaged"):
            use()
    older = shoal.Checkpoint(tmp_path, allow_older=True)
    assert (older.step, older.read("w")[0]) == (1, 1)
    assert path.name in older.damage


def test_a_forked_child_reads_the_same_save_or_none(dom, tmp_path, start):
    dom.variable("w", numpy.ones(4))
    save(dom, tmp_path, 1)
    checkpoint = shoal.Checkpoint(tmp_path, 1)
    start(checkpoint.verify).join()
    save(dom, tmp_path, 1)
    start(pytest.raises, shoal.StaleError, checkpoint.verify).join()
    checkpoint.verify()


@pytest.mark.full
def test_a_published_model_loads_whole_and_sharded(dom, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except Exception as error:
        pytest.skip(f"cannot download the model: {error}")
    import safetensors.torch as torch_files

    hub.save_torch_state_dict(torch_files.load_file(path), tmp_path, max_shard_size="20MB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    wanted = safetensors.numpy.load_file(path)
    assert wanted["embeddings.word_embeddings.weight"].shape == (30522, 384)
    for prefix, source in ("whole/", os.path.dirname(path)), ("sharded/", tmp_path):
        with shoal.Checkpoint(source) as model:
            model.import_into(dom, prefix=prefix)
        assert_same({name: dom.variable(prefix + name).numpy() for name in wanted}, wanted)
        shown = subprocess.check_output(["shoal", "checkpoint", "show", "--json", source])
        assert [tensor["name"] for tensor in json.loads(shown)["tensors"]] == sorted(wanted)
