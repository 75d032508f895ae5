"""What joins the ranks of a group, on one host or on several."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor, uint8
from torch.distributed import Work

from shoal._types import Reduction


def bytes_of(tensor: Tensor) -> Tensor:
    """A contiguous tensor as a flat view of its bytes."""
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(uint8)


class Link(Protocol):
    """Tensors are contiguous, and their dtypes are Shoal's. Only the counts of elements matter.

    Collectives wait for at most `timeout` seconds, and are called by one thread at a time. Whoever
    gets an exception from one passes it to `fail`.
    """

    rank: int
    size: int
    timeout: float

    def patience(self, size: int) -> float | None:
        """How long an asynchronous call on so many bytes may wait to be run by its caller."""

    def meet(self, timeout: float) -> None:
        """Starts every call, and may be repeated after a timeout. What follows it will be brief."""

    def barrier(self) -> None: ...
    def broadcast(self, tensor: Tensor, root: int) -> None: ...
    def allreduce(self, tensor: Tensor, reduction: Reduction) -> None: ...
    def reduce(self, tensor: Tensor, reduction: Reduction, root: int) -> None: ...
    def reduce_scatter(self, out: Tensor, tensor: Tensor, reduction: Reduction) -> None: ...
    def allgather(self, out: Tensor, tensor: Tensor) -> None: ...
    def gather(self, out: Tensor | None, tensor: Tensor, root: int) -> None: ...
    def scatter(self, out: Tensor, tensor: Tensor | None, root: int) -> None: ...
    def alltoall(
        self, out: Tensor, tensor: Tensor, out_sizes: Sequence[int], sizes: Sequence[int]
    ) -> None:
        """Both tensors are flat bytes, cut into a part for each rank."""

    def send(self, tensor: Tensor, to: int, tag: int, timeout: float) -> Work:
        """Unlike the collectives, this and `recv` take any strides, and any thread."""

    def recv(self, tensor: Tensor, source: int | None, tag: int, timeout: float) -> Work: ...

    def fail(self, error: BaseException) -> Exception:
        """The error to report. If it is a `GroupError`, the link is out of use."""

    def close(self) -> None:
        """Also ends the calls that other threads are in."""
