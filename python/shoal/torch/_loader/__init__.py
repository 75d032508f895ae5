"""A DataLoader whose workers hand over batches in shared memory, and may die."""

from .blame import WorkerError
from .loader import DataLoader

__all__ = ["DataLoader", "WorkerError"]
