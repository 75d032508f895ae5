import array
import collections
import ctypes
import pickle
import random
import threading

import numpy as np
import pytest

import shoal

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


@pytest.fixture
def ring(dom):
    return dom.ring("ring")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2, 3), (1,) * 7 + (20,)])
def test_views_share_the_memory(dom, dtype, shape):
    tensor = dom.zeros(shape, np.dtype(dtype))
    views = np.asarray(tensor), np.from_dlpack(tensor), tensor.numpy(), tensor.__array__()
    assert not views[0].any()
    views[0][...] = 1
    for view in views:
        assert (view.shape, view.dtype, view.all()) == (shape, dtype, True)
        assert view.ctypes.data == tensor.address or not view.size
    assert (tensor.shape, tensor.dtype, tensor.ndim) == (shape, dtype, len(shape))
    assert (tensor.size, tensor.nbytes) == (view.size, view.nbytes)
    assert dom.tensor(view).dtype == dtype


def test_the_buffer_of_a_scalar_has_no_shape_or_strides(dom):
    class Buffer(ctypes.Structure):
        _fields_ = (
            ("head", ctypes.c_void_p * 4),
            ("readonly", ctypes.c_int),
            ("ndim", ctypes.c_int),
            ("format", ctypes.c_char_p),
            ("shape", ctypes.c_void_p),
            ("strides", ctypes.c_void_p),
            ("tail", ctypes.c_void_p * 2),
        )

    view, api = Buffer(), ctypes.pythonapi
    api.PyObject_GetBuffer(ctypes.py_object(dom.zeros(())), ctypes.byref(view), 0x1C)  # RECORDS_RO
    assert (view.format, view.ndim, view.shape, view.strides) == (b"f", 0, None, None)
    api.PyBuffer_Release(ctypes.byref(view))


def test_dtypes_that_numpy_lacks(dom):
    tensor = dom.zeros(4, "bfloat16")
    for view in np.asarray, shoal.Tensor.numpy, memoryview:
        with pytest.raises(shoal.Error, match="no bfloat16"):
            view(tensor)
    assert tensor.view("uint16").numpy().tolist() == [0] * 4


@pytest.mark.parametrize("dtype", ["float128x", "complex64", ">f4", object, [], 3])
def test_bad_dtypes(dom, dtype):
    with pytest.raises(shoal.DtypeError):
        dom.empty(1, dtype)


@pytest.mark.parametrize("shape", [-1, (2, -3), (1,) * 9, 2**70, (2**40, 2**40)])
def test_bad_shapes(dom, shape):
    with pytest.raises(shoal.ShapeError):
        dom.empty(shape)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
def test_strided_arrays_are_copied_in_order(dom, dtype):
    rng = random.Random(1)
    whole = np.arange(4 * 5 * 6 * 7).astype(dtype).reshape(4, 5, 6, 7)
    for _ in range(100):
        cuts = [slice(rng.choice([None, 1, 3]), None, rng.choice([1, 2, -1])) for _ in range(4)]
        part = whole[tuple(cuts)].transpose(rng.sample(range(4), 4))
        assert np.array_equal(dom.tensor(part), part)
    repeated = np.broadcast_to(whole[0, 0, 0], (20000, 7))
    assert np.array_equal(dom.tensor(repeated), repeated)


def test_copy_from(dom):
    tensor = dom.tensor(np.arange(100))
    tensor.copy_from(tensor.numpy()[::-1])
    assert tensor.numpy().tolist() == list(range(99, -1, -1))
    with pytest.raises(shoal.DtypeError):
        tensor.copy_from(np.zeros(100))
    with pytest.raises(shoal.ShapeError):
        tensor.copy_from(np.arange(101))
    with pytest.raises(TypeError, match="list"):
        tensor.copy_from([1])


def test_parts_of_a_tensor(dom):
    tensor = dom.tensor(np.arange(8, dtype="int32"))
    part = tensor.view(shape=(-1, 2), offset=8)
    assert part.numpy().tolist() == [[2, 3], [4, 5], [6, 7]]
    assert part.view("uint8", 1, 4).numpy().tolist() == [3]
    for shape, offset in (9, 0), (8, 4), ((-1, 3), 0), ((-1, -1), 0), ((2**62, 4), 0), (-2, 0):
        with pytest.raises(shoal.ShapeError):
            tensor.view(None, shape, offset)
    for offset in 2, 36, -4:
        with pytest.raises(shoal.InvalidError):
            tensor.view(offset=offset)
    tensor.release()
    assert (dom.stats().tensors, part.numpy()[2, 1]) == (1, 7)
    del part
    assert dom.stats().tensors == 0


def test_sending_moves(dom, ring):
    tensor = dom.empty(4)
    address = tensor.address
    ring.send(tensor)
    assert tensor.released
    for use in np.asarray, np.from_dlpack, ring.send, shoal.Tensor.retain, pickle.dumps:
        with pytest.raises(shoal.StaleError, match="sent"):
            use(tensor)
    assert ring.recv().address == address


@pytest.mark.parametrize(
    "make_view",
    [np.asarray, np.from_dlpack, memoryview, shoal.Tensor.view, shoal.Tensor.__dlpack__],
)
def test_a_tensor_with_a_view_is_not_moved(dom, ring, make_view):
    tensor = dom.zeros(4)
    view = make_view(tensor)
    with pytest.raises(shoal.ViewError, match="share=True.*copy=True"):
        ring.send(tensor)
    ring.send(tensor, share=True)
    ring.send(tensor, copy=True)
    tensor.numpy()[0] = 5
    assert [ring.recv().numpy()[0] for _ in range(2)] == [5, 0]
    del view
    ring.send(tensor)


def test_a_failed_send_leaves_the_tensor(dom):
    ring = dom.ring("r", capacity=2)
    ring.send(None)
    ring.send(None)
    tensor = dom.tensor(np.ones(2))
    for options in {}, {"share": True}, {"copy": True}:
        with pytest.raises(TimeoutError):
            ring.send(tensor, 0.001, **options)
    assert (tensor.numpy().tolist(), dom.stats().tensors) == ([1, 1], 3)


def test_what_cannot_move_is_copied(dom, ring):
    with shoal.open(capacity="64M") as other:
        source = np.arange(6.0)
        for value in source, memoryview(source), other.tensor(source), dom.tensor(source).view():
            with pytest.raises(shoal.InvalidError, match="share"):
                ring.send(value, share=True)
            ring.send(value)
            received = ring.recv()
            assert type(received) is shoal.Tensor
            assert np.array_equal(received, value) and not np.shares_memory(received, value)
    with pytest.raises(shoal.DtypeError):
        ring.send(np.zeros(2, complex))


Pair = collections.namedtuple("Pair", "left right")


@pytest.mark.parametrize(
    "value",
    [None, 7, "é", b"", b"raw", {}, [1.5, (None,)], Pair(1, 2), np.int8(3), array.array("h", [1])],
)
def test_plain_values_arrive_as_themselves(dom, ring, value):
    rendezvous = dom.rendezvous()
    ring.send(value)
    rendezvous.send("k", value)
    for received in ring.recv(), rendezvous.recv("k"):
        assert (received, type(received)) == (value, type(value))


def test_a_nested_message_is_one_block(dom, ring):
    image = np.arange(24, dtype="float32").reshape(2, 3, 4)
    odd = [np.array(["a", "bc"]), np.ones(2, complex), np.arange(3, dtype=">i4"), np.ones((1,) * 9)]
    ring.send(
        {
            "images": [image, image.T, image],
            "pair": Pair(np.zeros((0, 2)), dom.tensor(np.array(True))),
            "odd": odd,
        }
    )
    got = ring.recv()
    first, turned, again = got["images"]
    assert np.array_equal(first, image) and np.array_equal(turned, image.T) and again is first
    assert first.flags.writeable and first.ctypes.data % 64 == 0
    assert got["pair"].left.shape == (0, 2)
    assert type(got["pair"].right) is shoal.Tensor and got["pair"].right.numpy()[()]
    for one, other in zip(got["odd"], odd, strict=True):
        assert np.array_equal(one, other)
    del got, first, again
    assert dom.stats().tensors == 1
    del turned
    assert dom.stats().tensors == 0


def test_what_cannot_be_pickled_sends_nothing(dom, ring):
    with pytest.raises(TypeError, match="pickle"):
        ring.send([np.ones(3), (n for n in ())])
    assert (ring.info().length, dom.stats().tensors) == (0, 0)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_tensors_pickle_by_value(dom, shape):
    tensor = dom.tensor(np.full(shape, 3, "int16"))
    copy = pickle.loads(pickle.dumps(tensor))
    tensor.numpy()[...] = 0
    assert (copy.shape, copy.dtype, (copy.numpy() == 3).all()) == (shape, "int16", True)


def test_dlpack_options(dom):
    tensor = dom.zeros(3)
    assert not np.shares_memory(np.from_dlpack(tensor, copy=True), tensor)
    assert np.from_dlpack(tensor).flags.writeable
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(2, 0))
    assert dom.tensor(np.ones(2).__dlpack__(max_version=(1, 0))).numpy().tolist() == [1, 1]


def test_a_dlpack_copy_is_the_consumers_alone(dom, start):
    tensor = dom.tensor(np.arange(6).reshape(2, 3))
    copy = np.from_dlpack(tensor, copy=True)
    start(lambda: np.from_dlpack(tensor, copy=True).fill(7) or copy.fill(7)).join()
    tensor.release()
    assert (dom.stats().tensors, copy.tolist()) == (0, [[0, 1, 2], [3, 4, 5]])


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),  # which is called without the GIL
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
    )


@pytest.mark.parametrize("size, copy", [(0, None), (3, False), (3, True)])
def test_a_versioned_capsule_as_a_consumer_in_c_sees_it(dom, size, copy):
    tensor, api = dom.zeros(size), ctypes.PyDLL(None)
    capsule = ctypes.py_object(tensor.__dlpack__(max_version=(7, 0), dl_device=(1, 0), copy=copy))
    api.PyCapsule_GetPointer.restype = ctypes.POINTER(Versioned)
    loan = api.PyCapsule_GetPointer(capsule, b"dltensor_versioned")
    api.PyCapsule_SetName(capsule, None)
    assert (list(loan[0].version), loan[0].flags) == ([1, 1], 2 if copy else 0)
    assert (loan[0].data is None, loan[0].data == tensor.address) == (not size, copy is False)
    del capsule, tensor
    assert dom.stats().tensors == (0 if copy else 1)
    thread = threading.Thread(target=loan[0].deleter, args=(loan,))
    thread.start()
    thread.join()
    assert dom.stats().tensors == 0


def test_producers_that_have_only_dlpack(dom):
    def lender(export):
        return type("Lender", (), {"__dlpack__": staticmethod(export)})()

    group, array, frozen = dom.group("g", 0, 1), np.zeros(2), np.broadcast_to(np.ones(2), 2)
    group.allreduce(lender(frozen.__dlpack__), out=lender(lambda: array.__dlpack__()))
    assert array.tolist() == [1, 1]
    with pytest.raises(shoal.InvalidError, match="read-only"):
        group.allreduce(lender(frozen.__dlpack__))
    with pytest.raises(shoal.InvalidError, match="only a copy"):
        group.allreduce(lender(lambda **options: array.__dlpack__(**options, copy=True)))


def test_a_refused_buffer_says_why(dom):
    (view := memoryview(b"gone")).release()
    with pytest.raises(ValueError, match="released"):
        dom.tensor(view)


def test_a_conversion_that_must_not_copy(dom):
    tensor = dom.tensor(np.arange(3))
    for dtype in None, "int64", np.longlong:
        assert tensor.__array__(dtype, copy=False).ctypes.data == tensor.address
        assert tensor.__array__(dtype, copy=True).ctypes.data != tensor.address
    assert tensor.__array__("float32").tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="copy"):
        tensor.__array__("float32", copy=False)


def test_indexing_leaves_no_view_behind(dom, ring):
    tensor = dom.zeros((2, 3), "int8")
    tensor[1, 1:] = 4, 5
    assert (tensor[1, 2], tensor[1].tolist()) == (5, [0, 4, 5])
    with pytest.raises(ValueError, match="delete"):
        del tensor[0]
    ring.send(tensor)
    with pytest.raises(shoal.StaleError):
        tensor[0] = 1


def test_a_masked_array_keeps_its_mask(ring):
    ring.send(np.ma.array([1, 2], mask=[False, True]))
    assert ring.recv().tolist() == [1, None]
