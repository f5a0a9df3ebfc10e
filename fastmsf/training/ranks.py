"""The processes of one run: one, or several under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from .._plumbing.devices import choose_device


class Ranks:
    """This process's place among the others, and small exchanges with them that never wait for a GPU."""

    def __init__(self, device: torch.device, group: Any = None) -> None:
        self.device, self.group = device, group
        self.rank: int = 0 if group is None else group.rank()
        self.count: int = 1 if group is None else group.size()
        self.leads = self.rank == 0

    def largest(self, *values: float) -> list[float]:
        if self.group is None:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self.group)
        return shared.tolist()

    def gather[Value](self, value: Value) -> list[Value]:
        """Every rank's `value`, on every rank."""
        values = [value] * self.count
        if self.group is not None:
            dist.all_gather_object(values, value, self.group)
        return values


@contextmanager
def joined(device_name: str | None) -> Iterator[Ranks]:
    """Join the process group that `torchrun` describes, if there is one."""
    device = choose_device(device_name)
    inherited = dist.is_available() and dist.is_initialized()
    if not inherited and int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Ranks(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
        torch.cuda.set_device(device)
    if not inherited:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    group = dist.new_group(backend="gloo")
    try:
        yield Ranks(device, group)
    finally:
        dist.destroy_process_group(group if inherited else None)
