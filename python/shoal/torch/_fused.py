"""The optimizers of tables, as a torch optimizer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from shoal._errors import InvalidError
from shoal.torch._embedding import TableModule
from shoal.torch._table_gradients import apply, identify


class FusedOptimizer(torch.optim.Optimizer):
    """Steps the optimizers of the tables that these modules, and those inside them, use.

    From now on their gradients wait for `step()`, and `zero_grad()` drops them. Each table is a
    parameter group. Its "lr", which a scheduler may drive, starts as `lr` or else the table's.
    """

    # A GradScaler then leaves `grad_scale` and `found_inf` here for `step()` to act on.
    _step_supports_amp_scaling = True

    def __init__(self, *modules: nn.Module, lr: float | None = None) -> None:
        if lr is not None and not lr >= 0:
            raise InvalidError(f"lr must be 0 or more, not {lr}")
        users: dict[tuple[str, str], list[TableModule]] = {}
        for module in nn.ModuleList(modules).modules():
            if isinstance(module, TableModule):
                users.setdefault(identify(module.table), []).append(module)
        self._users: list[list[TableModule]] = []
        groups = []
        for sharers in users.values():
            if (info := sharers[0].table.info()).optimizer:
                self._users.append(sharers)
                rate = info.optimizer.lr if lr is None else lr
                anchors = [module.anchor for module in sharers]
                groups.append(
                    {"params": anchors, "table": info.name, "lr": rate, "step": info.step}
                )
        if not groups:
            raise InvalidError(
                "the modules have no shoal.torch embedding whose table has an optimizer"
            )
        super().__init__(groups, {"lr": groups[0]["lr"]})
        # A rate is written only when it changes here, so one process can schedule for all.
        self._written = [group["lr"] if lr is None else None for group in groups]
        self._take_over()

    def _take_over(self) -> None:
        for sharers in self._users:
            for module in sharers:
                module._kept = module._kept or []

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_users": self._users, "_written": self._written}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_written" not in state:  # as in load_state_dict()
            self._written = [None] * len(self._users)
        self._take_over()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._users):
            raise InvalidError("a FusedOptimizer steps only tables; give parameters to another")
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that wait."""
        for sharers in self._users:
            for module in sharers:
                module._kept, module.anchor.grad = [], None

    def _unscale(self, scale: torch.Tensor | None, overflowed: bool) -> None:
        if scale is None:
            raise InvalidError(
                "GradScaler.unscale_() cannot reach a table's gradients; leave a FusedOptimizer to "
                "GradScaler.step()"
            )
        for sharers in self._users:
            for module in sharers:
                if overflowed:
                    module._kept = []
                for gradient in module._kept or ():
                    gradient.rows.div_(float(scale))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Makes one update of each table from the gradients that wait, and uses them up."""
        loss = None if closure is None else torch.enable_grad()(closure)()
        if (found_inf := getattr(self, "found_inf", None)) is not None:
            self._unscale(getattr(self, "grad_scale", None), bool(found_inf))
        for i, (group, sharers) in enumerate(zip(self.param_groups, self._users, strict=True)):
            if (rate := float(group["lr"])) != self._written[i]:
                sharers[0].table.set_learning_rate(rate)
                self._written[i] = rate
            if gradients := [gradient for module in sharers for gradient in module._kept or ()]:
                apply(gradients, group["step"] + 1)
                group["step"] += 1
                for module in sharers:
                    module._kept = []
        return loss
