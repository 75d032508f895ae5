"""Tensors, work and state shared between the processes of a training job.

`open()` gives a `Domain`, and everything else starts from there. Timeouts are seconds: None waits
for ever, and 0 tries once.
"""

# No call imports anything later, but for torch: a child that is forked while another thread is
# importing a module waits for ever when it imports the same.
from shoal import _message as _message
from shoal import admit, init, partition
from shoal._checkpoint import Checkpoint, CheckpointEntry, list_checkpoints
from shoal._domain import Domain, DomainStats, ObjectInfo, PeerInfo, open
from shoal._errors import (
    AbortedError,
    BusyError,
    Cancelled,
    ClosedError,
    CorruptError,
    DeadlineError,
    DeniedError,
    Drained,
    DtypeError,
    Empty,
    Error,
    ExistsError,
    ForkedError,
    Full,
    InvalidError,
    KindError,
    LimitError,
    MismatchError,
    NoMemoryError,
    NotFoundError,
    PeerDiedError,
    ShapeError,
    StaleError,
    SystemCallError,
    TimeoutError,
    TornError,
    VersionError,
    ViewError,
)
from shoal._executor import Executor, ExecutorStats, Pool, Run, Task, Worker, current_task
from shoal._graph import Graph
from shoal._group import Group
from shoal._native import Tensor, __version__
from shoal._optimizers import (
    SGD,
    Adagrad,
    AdagradDecay,
    Adam,
    AdamAsync,
    AdamW,
    Ftrl,
    GroupFtrl,
    Momentum,
    Optimizer,
)
from shoal._registry import Entry, Predictor, Registry, Request, Server
from shoal._rendezvous import Abort, Channel, Message, Rendezvous
from shoal._ring import Ring, RingInfo
from shoal._save import Save, SaveResult
from shoal._scope import Scope, current_scope, scope
from shoal._shared_list import SharedList
from shoal._steps import Restored, StepStats
from shoal._table import HashTable, HashTableInfo
from shoal._variable import Shard, Variable, VariableInfo, Version
from shoal._workqueue import Lease, Prefetcher, Slice, Work, WorkQueue, WorkQueueInfo, load_list

__all__ = [
    "Abort",
    "AbortedError",
    "Adagrad",
    "AdagradDecay",
    "Adam",
    "AdamAsync",
    "AdamW",
    "BusyError",
    "Cancelled",
    "Channel",
    "Checkpoint",
    "CheckpointEntry",
    "ClosedError",
    "CorruptError",
    "DeadlineError",
    "DeniedError",
    "Domain",
    "DomainStats",
    "Drained",
    "DtypeError",
    "Empty",
    "Entry",
    "Error",
    "Executor",
    "ExecutorStats",
    "ExistsError",
    "ForkedError",
    "Ftrl",
    "Full",
    "Graph",
    "Group",
    "GroupFtrl",
    "HashTable",
    "HashTableInfo",
    "InvalidError",
    "KindError",
    "Lease",
    "LimitError",
    "Message",
    "MismatchError",
    "Momentum",
    "NoMemoryError",
    "NotFoundError",
    "ObjectInfo",
    "Optimizer",
    "PeerDiedError",
    "PeerInfo",
    "Pool",
    "Predictor",
    "Prefetcher",
    "Registry",
    "Rendezvous",
    "Request",
    "Restored",
    "Ring",
    "RingInfo",
    "Run",
    "SGD",
    "Save",
    "SaveResult",
    "Scope",
    "Server",
    "ShapeError",
    "Shard",
    "SharedList",
    "Slice",
    "StaleError",
    "StepStats",
    "SystemCallError",
    "Task",
    "Tensor",
    "TimeoutError",
    "TornError",
    "Variable",
    "VariableInfo",
    "Version",
    "VersionError",
    "ViewError",
    "Work",
    "WorkQueue",
    "WorkQueueInfo",
    "Worker",
    "__version__",
    "admit",
    "current_scope",
    "current_task",
    "init",
    "list_checkpoints",
    "load_list",
    "open",
    "partition",
    "scope",
]
