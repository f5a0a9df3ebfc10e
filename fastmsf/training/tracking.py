"""What a step keeps track of in a model: its norm statistics, and where its tensors and their moments lie."""

from collections import defaultdict
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .gradients import copy_each


class NormStatistics:
    """The norms' running statistics, which the forward pass changes before its loss is known."""

    def __init__(self, model: nn.Module) -> None:
        groups = defaultdict(list)
        for module in model.modules():
            if getattr(module, "track_running_stats", False):
                for buffer in module.buffers(recurse=False):
                    groups[buffer.dtype].append(buffer.view(-1))
        self.groups = list(groups.values())
        self.before: list[Tensor] = []

    def remember(self) -> None:
        self.before = [torch.cat(group) for group in self.groups]

    def restore(self) -> None:
        self._write(self.before)

    def settle(self, finite: Tensor, ranks: Any) -> None:
        """Keep the new values only if `finite`. As in DDP, all ranks take those of the first."""
        if ranks is None and finite.is_cpu and finite:
            return
        values = [
            torch.where(finite, torch.cat(group), old)
            for group, old in zip(self.groups, self.before, strict=True)
        ]
        if ranks is not None:
            for flat in values:
                dist.broadcast(flat, group=ranks, group_src=0)
        self._write(values)

    def _write(self, values: list[Tensor]) -> None:
        for group, flat in zip(self.groups, values, strict=True):
            copy_each(group, flat.split([len(buffer) for buffer in group]))


class Placement:
    """Which modules and tensors a model has now, and their addresses, which a graph holds bare."""

    def __init__(self, model: nn.Module) -> None:
        self.parameters = dict(model.named_parameters())
        self.members: list[tuple[nn.Module, str, object]] = [
            (module, name, member)
            for module in model.modules()
            for named in (
                module.named_children(),
                module.named_parameters("", False),
                module.named_buffers("", False),
            )
            for name, member in named
        ]
        self.tensors = [member for _, _, member in self.members if isinstance(member, Tensor)]
        self.addresses = list(map(Tensor.data_ptr, self.tensors))

    def holds(self) -> bool:
        """A few times quicker than walking the model again."""
        return self.addresses == list(map(Tensor.data_ptr, self.tensors)) and all(
            getattr(module, name, None) is member for module, name, member in self.members
        )

    def hand_over(self, optimizer: torch.optim.Optimizer, now: "Placement") -> None:
        """Make `optimizer` follow parameters that were replaced, as by `load_state_dict(assign=True)`."""
        successors = {old: now.parameters.get(name, old) for name, old in self.parameters.items()}
        for group in optimizer.param_groups:
            for index, old in enumerate(group["params"]):
                if (new := successors.get(old, old)) is not old:
                    group["params"][index], state = new, optimizer.state.pop(old, {})
                    if new.shape == old.shape:
                        optimizer.state[new] = state


def lay_out_state(optimizer: torch.optim.Optimizer) -> None:
    """Give moments their parameters' strides and device. Fused kernels pair them by memory order alone."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            for name, value in state.items():
                if name == "step" and group.get("fused"):
                    state[name] = value.to(parameter.device, torch.float32)
                elif name != "step" and isinstance(value, Tensor) and value.shape == parameter.shape:
                    state[name] = torch.empty_like(parameter).copy_(value)
