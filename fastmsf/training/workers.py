"""The processes that make batches ahead of the training step."""

import os
import signal
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

import torch
from torch.utils.data import DataLoader

from .._plumbing.cores import usable_cores
from ..data.loading import Batch
from .batches import Batches
from .signals import STOPPING

_ENDLESS = 2**62
_MOST_WORKERS = 15


def default_workers(device: torch.device) -> int:
    """None on a CPU, whose cores the step itself needs."""
    cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(max(cores - 1, 0), _MOST_WORKERS) if device.type == "cuda" else 0


def stream(batches: Batches, start: int, workers: int, pin: bool) -> Generator[tuple[Batch, int], None, None]:
    """The batches from step `start` on. Close it to stop the workers."""
    loader: DataLoader[Any] = DataLoader(
        range(start, _ENDLESS),  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=batches.__getitem__,  # type: ignore[arg-type]
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_leave_signals_to_the_parent,
        generator=torch.Generator(),
    )
    with _main_module_hidden() if workers else nullcontext():
        running = iter(loader)
    try:
        yield from running
    finally:
        # Dropping the iterator stops its workers too, but a traceback can keep it alive.
        getattr(running, "_shutdown_workers", lambda: None)()


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Spawned workers would run the user's script again, guarded or not, and they need nothing from it."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _leave_signals_to_the_parent(_: int) -> None:
    """Terminals and schedulers signal every process, and the parent must finish its step to save."""
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)
