"""The processes that make batches ahead of the training step."""

import os
import signal
import sys
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import count, islice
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
# Not Python's default on Linux, a fork server: a scheduler's SIGTERM would kill it, and the workers with it.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# So many new batches pass before one returns, since a batch that was just seen has little to teach.
_REPEAT_DELAY = 100


def default_workers(device: torch.device) -> int:
    """None on a CPU, whose cores the step itself needs."""
    cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(max(cores - 1, 0), _MOST_WORKERS) if device.type == "cuda" else 0


def stream(
    batches: Batches, start: int, workers: int, pin: bool, repeats: int = 1
) -> Generator[tuple[Batch, int], None, None]:
    """A batch for each step from `start` on, each used `repeats` times. Close it to stop the workers."""
    reach = (repeats - 1) * _REPEAT_DELAY
    turns = ((newest, age) for newest in count() for age in range(0, min(newest, reach) + 1, _REPEAT_DELAY))
    recent: deque[tuple[Batch, int]] = deque(maxlen=reach + 1)
    unmade = max(start // repeats - reach, 0)
    with closing(_made(batches, unmade, workers, pin)) as made:
        for newest, age in islice(turns, start, None):
            recent.extendleft(islice(made, newest + 1 - unmade))
            unmade = newest + 1
            yield recent[age]


def _made(batches: Batches, start: int, workers: int, pin: bool) -> Generator[tuple[Batch, int], None, None]:
    loader: DataLoader[Any] = DataLoader(
        range(start, _ENDLESS),  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=batches.__getitem__,  # type: ignore[arg-type]
        num_workers=workers,
        pin_memory=pin,
        multiprocessing_context=_START_METHOD if workers else None,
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
