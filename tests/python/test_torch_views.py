import pytest
import torch

import shoal

DTYPES = [getattr(torch, name) for name in shoal.Tensor._DTYPES]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_goes_both_ways(dom, dtype):
    source = torch.tensor([[0, 1, 2], [4, 8, 16]]).to(dtype).T
    tensor = dom.tensor(source)
    for view in tensor.torch(), torch.from_dlpack(tensor):
        assert (view.dtype, view.data_ptr()) == (dtype, tensor.address)
        assert view.double().tolist() == source.double().tolist()
    variable = dom.variable("v", source)
    assert torch.from_dlpack(variable).double().tolist() == source.double().tolist()
    assert dom.tensor(variable).dtype == tensor.dtype


def test_nested_tensors_arrive_as_torch_tensors(dom):
    ring = dom.ring("r")
    sent = [
        torch.arange(6).bfloat16()[::2],
        torch.empty(0, 3),
        torch.tensor(2.5),
        torch.ones(2, requires_grad=True),
        torch.ones(2, dtype=torch.complex64),
        torch.tensor([1 + 2j, 3j]).conj().imag,
    ]
    ring.send(sent)
    for got, expected in zip(ring.recv(), sent, strict=True):
        assert torch.equal(got, expected)
        assert (got.dtype, got.requires_grad) == (expected.dtype, expected.requires_grad)


def test_a_negated_view_keeps_its_sign(dom):
    assert dom.tensor(torch.tensor([1 + 2j, 3j]).conj().imag).torch().tolist() == [-2, -3]


def test_a_tensor_that_needs_a_gradient_is_refused(dom):
    with pytest.raises(BufferError, match="detach"):
        dom.ring("r").send(torch.ones(2, requires_grad=True))


def test_views_outlive_everything(script):
    output = script("""
        import gc, shoal, torch
        with shoal.open() as dom:
            tensor, variable = dom.zeros(1 << 20), dom.variable("v", 0.0, shape=4)
            # frombuffer keeps the pointer and the object, but gives the buffer back.
            careless = [torch.frombuffer(x, dtype=torch.float32) for x in (tensor, variable)]
            tensor.release()
            variable.close()
        with shoal.open() as dom:
            view = dom.zeros(1 << 20, "bfloat16").torch()
        del dom, tensor, variable
        gc.collect()
        for each in careless:
            each.fill_(1)
        print(view.add_(2)[-1].item())
    """)
    assert output == "2.0\n"
