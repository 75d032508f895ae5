"""Shoal for PyTorch: parts that take the place of torch's own. See docs/pytorch.md."""

from shoal.torch._group import ProcessGroup
from shoal.torch._loader import DataLoader, WorkerError

__all__ = ["DataLoader", "ProcessGroup", "WorkerError"]
