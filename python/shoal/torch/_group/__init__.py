"""The "shoal" backend of torch.distributed. See docs/pytorch-distributed.md.

process_group   torch's interface: checks arguments, and forwards CUDA tensors to NCCL
operations      what each call does with torch's shapes, strides and lists
work            the order of calls, and their completion in the background
host, mail      flat tensors among the ranks of one host
cluster         the same among several hosts
roster          how the ranks find out which of them share a host
"""

import torch.distributed as dist

from shoal.torch._group.process_group import ProcessGroup

__all__ = ["ProcessGroup"]

dist.Backend.register_backend(
    "shoal", ProcessGroup, devices=["cpu", "cuda"] if dist.is_nccl_available() else ["cpu"]
)
