"""Optimizers, which belong to a variable or a table. docs/optimizers.md has the formulas."""

from dataclasses import KW_ONLY, dataclass

from shoal._settings import Setting


@dataclass(frozen=True)
class Optimizer(Setting):
    """How an object turns gradients into updates, which race unless they are `atomic`.

    All processes share its slots and its learning rate, and checkpoints save them.
    """

    lr: float = 0.01
    _: KW_ONLY
    atomic: bool = False

    _ZERO_IS_ZERO = frozenset(
        "lr momentum initial_accumulator beta1 beta2 epsilon weight_decay decay_rate "
        "learning_rate_power l1 l2".split()
    )


@dataclass(frozen=True)
class SGD(Optimizer, kind="sgd"):
    """Plain gradient descent."""


@dataclass(frozen=True)
class Momentum(Optimizer, kind="momentum"):
    """Gradient descent with the slot "momentum"."""

    momentum: float = 0.9
    _: KW_ONLY
    nesterov: bool = False


@dataclass(frozen=True, kw_only=True)
class Adagrad(Optimizer, kind="adagrad"):
    """Has the slot "accumulator". PyTorch's has `initial_accumulator=0, epsilon=1e-10`."""

    initial_accumulator: float = 0.1
    epsilon: float = 0.0


@dataclass(frozen=True, kw_only=True)
class AdagradDecay(Adagrad, kind="adagrad_decay"):
    """Adagrad whose accumulator shrinks by `decay_rate` once in every `decay_steps`."""

    decay_steps: int = 100_000
    decay_rate: float = 0.9


@dataclass(frozen=True)
class Adam(Optimizer, kind="adam"):
    """Has the slots "m" and "v", and corrects its bias by the job's step. PyTorch's SparseAdam."""

    lr: float = 0.001
    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


@dataclass(frozen=True, kw_only=True)
class AdamAsync(Adam, kind="adam_async"):
    """Adam that goes by the object's count of updates, for workers that do not share a step."""

    rmsprop: bool = False


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam, kind="adamw"):
    """PyTorch's AdamW, and with `weight_decay=0` its Adam."""

    weight_decay: float = 0.01


@dataclass(frozen=True, kw_only=True)
class Ftrl(Optimizer, kind="ftrl"):
    """Follow the regularized leader, with the slots "accumulator" and "linear"."""

    initial_accumulator: float = 0.1
    learning_rate_power: float = -0.5
    l1: float = 0.0
    l2: float = 0.0


@dataclass(frozen=True)
class GroupFtrl(Ftrl, kind="group_ftrl"):
    """Ftrl with `l1` on the norm of a whole row."""
