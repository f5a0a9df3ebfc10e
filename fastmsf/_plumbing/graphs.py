"""Replaying a function as a CUDA graph, with one graph for each shape of its inputs."""

import gc
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

MAX_GRAPHS = 48
"""Enough for 11 widths with a few label lengths or batch sizes each. They share their memory."""
# A replay launches the same kernels, so it differs only where one of them adds in no fixed order.
_LARGEST_DIFFERENCE = 0.02
_POOLED_STREAMS = 32  # PyTorch hands these out in turn

# PyTorch allows one capture at a time in a process, and the waits of a warm-up would spoil it too.
_capturing = threading.RLock()
_stream_holders: "weakref.WeakSet[Graphs[Any]]" = weakref.WeakSet()


class Graphs[Result: Iterable[Any]]:
    """Calls `function(*tensors)`, by replay where it can. A result is valid until the next call.

    `function` returns a tuple of tensors, makes no host sync, and its weights stay where they are. For a new
    shape it runs several times, and `undo` is called between those runs. Off CUDA, past `MAX_GRAPHS` shapes,
    and after a capture has failed or a first replay has been wrong, it is simply called.
    """

    def __init__(
        self, function: Callable[..., Result], undo: Callable[[], None] = lambda: None, enabled: bool = True
    ) -> None:
        self.function, self.undo, self.enabled = function, undo, enabled
        self.replays: dict[Hashable, tuple[list[Tensor], Callable[[], Result]]] = {}
        self.pool: Any = None
        self.stream: Any = None

    def replays_on(self, device: torch.device) -> bool:
        """Whether it is worth padding inputs on `device` to a few shapes."""
        return self.enabled and can_capture(device)

    def __call__(self, *tensors: Tensor, variant: Hashable = None) -> Result:
        """`variant` stands for whatever else changes the work that `function` does, such as the back end."""
        device = tensors[0].device
        if not self.replays_on(device) or (
            device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        ):
            return self.function(*tensors)
        key = (variant, device, *[(tensor.shape, tensor.dtype) for tensor in tensors])
        if key not in self.replays:
            if len(self.replays) >= MAX_GRAPHS:
                return self.function(*tensors)
            with _capturing:
                return self._first_call(key, tensors)
        inputs, replay = self.replays[key]
        for held, tensor in zip(inputs, tensors, strict=True):
            held.copy_(tensor)
        return replay()

    def _first_call(self, key: Hashable, tensors: tuple[Tensor, ...]) -> Result:
        inputs, device = [tensor.clone() for tensor in tensors], tensors[0].device
        # This is also the warm-up: Triton compiles and cuDNN chooses on first use, which cannot be captured.
        with _same_random_numbers(device), _on_a_side_stream(device):
            wanted = [part.clone() for part in self.function(*inputs) if isinstance(part, Tensor)]
        self.undo()
        if any(part.isnan().any() for part in wanted):  # nothing to check a replay by
            return self.function(*tensors)
        try:
            with _same_random_numbers(device):
                replay = self.capture(lambda: self.function(*inputs), device)
            self.undo()
            result = replay()
            if all(map(_agree, [part for part in result if isinstance(part, Tensor)], wanted)):
                self.replays[key] = inputs, replay
                return result
            fault = "its replay gave another result"
            del result, replay
        except Exception as error:  # the function itself has just worked
            fault = f"{type(error).__name__}: {error}".splitlines()[0]
        self.enabled = False
        self.replays.clear()
        self.undo()
        warnings.warn(f"fastmsf goes on without CUDA graphs, which is slower: {fault}", RuntimeWarning, 4)
        return self.function(*tensors)

    def capture(self, run: Callable[[], Result], device: torch.device) -> Callable[[], Result]:
        graph = torch.cuda.CUDAGraph()
        # A failed `torch.cuda.graph` leaves its stream current, so the caller's is restored around it.
        with torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream()), _no_collection():
            # Graphs share their memory only if they are captured on one stream.
            if self.stream is None:
                self.stream = _unshared_stream()
                _stream_holders.add(self)
            try:
                # "thread_local" lets a DataLoader's pinning thread carry on meanwhile.
                with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                    result = run()
            except Exception:
                # It also leaves the random generator in a state that refuses every draw outside a capture.
                generator = torch.cuda.default_generators[torch.cuda.current_device()]
                generator.graphsafe_set_state(generator.clone_state())
                raise
        self.pool = graph.pool()

        def replay() -> Result:
            graph.replay()
            return result

        return replay


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def _unshared_stream() -> Any:
    """A stream for captures alone, so that no cuBLAS workspace ever has to be freed.

    cuBLAS keeps a workspace for each stream, and a graph holds its bare address. On a stream that does no
    eager work it is made during capture, in the graph's own pool, where `torch.compile`'s freeing of all
    workspaces cannot take it away. Other code rarely asks for the streams of high priority.
    """
    taken = [holder.stream for holder in _stream_holders]
    for _ in range(_POOLED_STREAMS):
        if (stream := torch.cuda.Stream(priority=-1)) not in taken:
            return stream
    raise RuntimeError("every stream already holds other graphs")


def _agree(actual: Tensor, wanted: Tensor) -> bool:
    if not wanted.is_floating_point():
        return torch.equal(actual, wanted)
    difference = torch.where(actual == wanted, 0, actual.float() - wanted)  # infinities must be equal
    return bool(difference.norm() <= _LARGEST_DIFFERENCE * wanted.float().nan_to_num(0, 0, 0).norm())


def _same_random_numbers(device: torch.device) -> AbstractContextManager[None]:
    """So that a network with dropout can be compared with its replay too."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def _on_a_side_stream(device: torch.device) -> Iterator[None]:
    """Some layers spare host time on the default stream, and a warm-up must take the capture's kernels."""
    if device.type != "cuda":
        yield
        return
    current, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(current)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        current.wait_stream(side)


@cache
def _side_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


@contextmanager
def _no_collection() -> Iterator[None]:
    """The garbage collector may destroy another graph, which CUDA forbids during a capture."""
    collecting = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
