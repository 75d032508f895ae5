"""Shoal for PyTorch: parts that take the place of torch's own. See docs/pytorch.md."""

from shoal.torch._embedding import Embedding, EmbeddingBag
from shoal.torch._fused import FusedOptimizer
from shoal.torch._group import ProcessGroup
from shoal.torch._loader import DataLoader, WorkerError
from shoal.torch._save import load, prepare_save, save
from shoal.torch._share import Follower, publish, share

__all__ = [
    "DataLoader",
    "Embedding",
    "EmbeddingBag",
    "Follower",
    "FusedOptimizer",
    "ProcessGroup",
    "WorkerError",
    "load",
    "prepare_save",
    "publish",
    "save",
    "share",
]
