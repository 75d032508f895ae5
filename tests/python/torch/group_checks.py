"""What every group must do, on one host or several. Each check runs in every rank."""

import functools
import operator
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed._functional_collectives import AsyncCollectiveTensor

import shoal

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def check_everything(rank, size):
    for function in CHECKS:
        function(rank, size)


def of(rank, *shape, dtype=torch.float32):
    """A rank's input: small whole numbers, whose sums and products every dtype holds exactly."""
    generator = torch.Generator().manual_seed(rank)
    return torch.randint(4, shape, generator=generator).to(dtype)


def total(size, *shape, dtype=torch.float32):
    return sum(of(rank, *shape, dtype=dtype) for rank in range(size))


def scattered(tensor):
    """The same values with gaps between them."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


same(torch.ones(1), torch.ones(1))  # imports much, which the ranks then inherit


@check
def every_reduction_of_every_dtype(rank, size):
    usual = [(ReduceOp.SUM, operator.add), (ReduceOp.PRODUCT, operator.mul)]
    usual += [(ReduceOp.MIN, torch.minimum), (ReduceOp.MAX, torch.maximum)]
    bitwise = [(ReduceOp.BAND, operator.and_), (ReduceOp.BOR, operator.or_)]
    bitwise += [(ReduceOp.BXOR, operator.xor)]
    for dtype in [*FLOATS, *INTEGERS, torch.bool]:
        for op, combine in usual if dtype in FLOATS else usual + bitwise:
            tensor = of(rank, 70, dtype=dtype)
            dist.all_reduce(tensor, op)
            same(tensor, functools.reduce(combine, [of(r, 70, dtype=dtype) for r in range(size)]))
    for dtype, value, mean in [(torch.float32, rank, (size - 1) / 2), (torch.int8, -100, -100)]:
        tensor = torch.tensor(value, dtype=dtype)
        dist.all_reduce(tensor, ReduceOp.AVG)
        assert tensor.item() == mean


@check
def every_collective_on_any_tensor(rank, size):
    root, ranks = size - 1, range(size)
    for shape, dtype, lay_out in [
        ((), torch.int64, torch.clone),
        ((0, 3), torch.float32, torch.clone),
        ((5, 3), torch.complex64, torch.clone),
        ((5, 3), torch.bool, scattered),
        ((5, 3), torch.float32, lambda tensor: tensor.T.contiguous().T.requires_grad_()),
        ((100_003,), torch.bfloat16, torch.clone),
    ]:

        def make(seed, many=False, shape=shape, dtype=dtype, lay_out=lay_out):
            if many and len(shape) == 2 and dtype == torch.float32:
                return of(seed, size, *shape, dtype=dtype)
            return lay_out(of(seed, *[size] * many, *shape, dtype=dtype))

        def add(tensors):
            return functools.reduce(operator.add, tensors)

        everyone = [make(r) for r in ranks]
        dist.all_reduce(tensor := make(rank))
        same(tensor, add(everyone))
        dist.broadcast(tensor := make(rank), root)
        same(tensor, everyone[root])
        dist.reduce(tensor := make(rank), root)
        same(tensor, add(everyone) if rank == root else everyone[rank])

        dist.all_gather(outs := [make(99) for _ in ranks], make(rank))
        same(outs, everyone)
        dist.all_gather_into_tensor(out := make(99, many=True), make(rank))
        same(out, torch.stack(everyone))
        dist.gather(make(rank), outs := [make(99) for _ in ranks if rank == root], root)
        same(outs, everyone if rank == root else [])
        if hasattr(dist, "gather_single"):
            out = make(99, many=True)
            dist.gather_single(make(rank), out if rank == root else None, root)
            same(out, torch.stack(everyone) if rank == root else make(99, many=True))
        dist.scatter(out := make(99), everyone if rank == root else None, root)
        same(out, everyone[rank])

        column = [make(r, many=True)[rank] for r in ranks]
        dist.reduce_scatter(out := make(99), list(make(rank, many=True)))
        same(out, add(column))
        dist.reduce_scatter_tensor(out := make(99), make(rank, many=True))
        same(out, add(column))
        dist.all_to_all(outs := [make(99) for _ in ranks], list(make(rank, many=True)))
        same(outs, column)
        dist.all_to_all_single(out := make(99, many=True), make(rank, many=True))
        same(out, torch.stack(column))
        dist.barrier()


@check
def buffers_may_overlap(rank, size):
    for place in rank, 0:
        whole = torch.zeros(size, 4)
        whole[place] = of(rank, 4)
        dist.all_gather_into_tensor(whole, whole[place])
        same(whole, torch.stack([of(r, 4) for r in range(size)]))
        whole = of(rank, size, 4)
        dist.reduce_scatter_tensor(whole[place], whole)
        same(whole[place], total(size, size, 4)[rank])
    whole = of(rank, size, 4)
    dist.all_to_all_single(whole, whole)
    same(whole, torch.stack([of(r, size, 4)[rank] for r in range(size)]))


@check
def parts_may_differ_in_length(rank, size):
    ranks = range(size)
    dist.all_gather(outs := [torch.empty(r, 2) for r in ranks], of(rank, rank, 2))
    same(outs, [of(r, r, 2) for r in ranks])
    dist.reduce_scatter(out := torch.empty(rank), [of(rank, r) for r in ranks])
    same(out, total(size, rank))

    # Rank 0's parts are all empty, so it cannot tell by itself that the others' are uneven.
    rows = [rank * r for r in ranks]
    parts = [of(10 * rank + r, rank * r, 3) for r in ranks]
    dist.all_to_all_single(out := torch.empty(sum(rows), 3), torch.cat(parts), rows, rows)
    same(out, torch.cat([of(10 * r + rank, rank * r, 3) for r in ranks]))


@check
def sparse_tensors_are_summed(rank, size):
    def make(r):
        return of(r, 6, 2) * (torch.arange(6) < r)[:, None]

    dist.all_reduce(tensor := make(rank).to_sparse(1))
    same(tensor.to_dense(), sum(make(r) for r in range(size)))


@check
def objects_travel(rank, size):
    dist.all_gather_object(objects := [None] * size, "é" * rank)
    assert objects == ["é" * r for r in range(size)]
    dist.broadcast_object_list(objects := [{"from": rank}], size - 1)
    assert objects == [{"from": size - 1}]
    dist.scatter_object_list(objects := [None], [[r] * r for r in range(size)], 0)
    assert objects == [[rank] * rank]


@check
def calls_may_be_coalesced(rank, size):
    with dist._coalescing_manager():
        for tensor in (tensors := [of(rank, 3), of(rank, 5)]):
            dist.all_reduce(tensor)
    same(tensors, [total(size, 3), total(size, 5)])
    outs = [[torch.empty(3), torch.empty(5)] for _ in range(size)]
    dist.all_gather_coalesced(outs, [of(rank, 3), of(rank, 5)])
    same(outs, [[of(r, 3), of(r, 5)] for r in range(size)])


@check
def functional_collectives_reach_the_group(rank, size):
    functional, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    same(functional.wait_tensor(functional.all_reduce(of(rank, 3), "sum", name)), total(size, 3))
    gathered = functional.all_gather_into_tensor(of(rank, 3), size, name)
    same(functional.wait_tensor(gathered), torch.cat([of(r, 3) for r in range(size)]))
    part = functional.reduce_scatter_tensor(of(rank, size), "sum", size, name)
    same(functional.wait_tensor(part), total(size, size)[rank : rank + 1])


@check
def asynchronous_calls_return_before_the_others_come(rank, size):
    """Rank 0 comes only when the others tell it, after they have made their calls."""
    for source in range(1, size if rank == 0 else 0):
        dist.recv(torch.empty(1), source)
    with torch.inference_mode():
        tensors = [scattered(of(rank, count)) for count in (1, 300_000, 7)]
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    doubled = works[1].get_future().then(lambda future: 2 * future.value()[0])
    if rank:
        assert not works[0].is_completed()
        dist.send(torch.ones(1), 0)
    dist.all_reduce(last := of(rank, 2))
    assert all(work.is_completed() and work.wait() for work in works)
    same([*tensors, last], [total(size, count) for count in (1, 300_000, 7, 2)])
    same(doubled.wait(), 2 * total(size, 300_000))


@check
def a_works_future_is_done_when_its_wait_returns(rank, size):
    for _ in range(20):
        for source in range(1, size if rank == 0 else 0):
            dist.recv(torch.empty(1), source)
        work = dist.all_reduce(of(rank, 3), async_op=True)
        future = work.get_future()
        waited = future.then(lambda _, work=work: work.wait())
        if rank:
            dist.send(torch.ones(1), 0)
        while not work.is_completed():
            time.sleep(0)
        same(future.value(), [total(size, 3)])
        assert waited.wait()


@check
def a_callback_may_wait_for_a_collective(rank, size):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    for source in range(1, size if rank == 0 else 0):
        dist.recv(torch.empty(1), source)
    future = dist.all_reduce(of(rank, 3), async_op=True).get_future().then(again)
    if rank:
        dist.send(torch.ones(1), 0)
    same(future.wait(), size * total(size, 3))


@check
def messages_keep_their_order_under_each_tag(rank, size):
    if size == 1:
        return
    after, before = (rank + 1) % size, (rank - 1) % size
    # More than can be queued, and the first tag is received last.
    sends = [dist.isend(of(rank + i, 5), after, tag=i % 2) for i in range(80)]
    for i in [*range(1, 80, 2), *range(0, 80, 2)]:
        assert dist.recv(out := scattered(torch.empty(5)), before, tag=i % 2) == before
        same(out, of(before + i, 5))
    assert all(work.wait() for work in sends)

    out = torch.empty(1 << 20)
    batch = [dist.P2POp(dist.irecv, out, before), dist.P2POp(dist.isend, of(rank, 1 << 20), after)]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    same(out, of(before, 1 << 20))


@check
def receives_go_on_during_a_collective(rank, size):
    outs = [torch.empty(2) for _ in range(50 if rank == 1 else 0)]
    works = [dist.irecv(out, 0) for out in outs]
    for i in range(50 if rank == 0 and size > 1 else 0):
        dist.send(of(i, 2), 1)
    dist.barrier()
    assert all(work.wait() for work in works)
    same(outs, [of(i, 2) for i in range(len(outs))])


@check
def any_rank_may_be_received_from(rank, size):
    if rank:
        dist.send(torch.tensor(rank), 0, tag=7)
        dist.send_object_list([{"rank": rank}], 0)
        return
    out = torch.tensor(0)
    pairs = sorted((dist.recv(out, tag=7), int(out)) for _ in range(1, size))
    assert pairs == [(r, r) for r in range(1, size)]
    for source in range(1, size):
        dist.recv_object_list(objects := [None], source)
        assert objects == [{"rank": source}]


@check
def subgroups_are_independent(rank, size):
    choices = [list(range(0, size, 2)), list(range(size))[-2:], [0]]
    for members, group in [(members, dist.new_group(members)) for members in choices]:
        if rank not in members:
            continue
        assert dist.get_backend(group) == group.name() == "shoal"
        dist.all_reduce(tensor := of(rank, 9), group=group)
        same(tensor, sum(of(r, 9) for r in members))
        dist.broadcast(tensor := of(rank, 9), members[-1], group)
        same(tensor, of(members[-1], 9))
        dist.destroy_process_group(group)
        with pytest.raises(shoal.Error, match="destroyed"):
            group.barrier()


@check
def bad_arguments_are_refused_and_harm_nothing(rank, size):
    one = torch.ones(1)
    wrapped = AsyncCollectiveTensor(torch.ones(3))[1:]
    for words, call in [
        ("does not take torch.float32", lambda: dist.all_reduce(one, ReduceOp.BOR)),
        ("does not take torch.uint32", lambda: dist.all_reduce(one.to(torch.uint32))),
        ("PREMUL_SUM", lambda: dist.all_reduce(one, dist._make_nccl_premul_sum(2.0))),
        ("is on meta", lambda: dist.all_reduce(one.to("meta"))),
        ("class AsyncCollectiveTensor", lambda: dist.all_reduce(wrapped)),
        ("sparse", lambda: dist.broadcast(one.to_sparse(), 0)),
        ("the root is 9", lambda: dist.broadcast(one, group_src=9)),
        ("the destination is 9", lambda: dist.send(one, group_dst=9)),
        ("the list has 9", lambda: dist.all_gather([one] * 9, one)),
        ("output has 9 elements", lambda: dist.all_gather_into_tensor(torch.ones(9), one)),
        ("one dtype", lambda: dist.all_gather_into_tensor(torch.ones(size).int(), one)),
        ("do not split", lambda: dist.all_to_all_single(one, one, [2] * size, [2] * size)),
    ]:
        if rank == 0:
            with pytest.raises(shoal.Error, match=words):
                call()
    dist.all_reduce(one)
    assert one.item() == size
