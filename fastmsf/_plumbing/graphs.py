"""Replaying a function as a CUDA graph, with one graph for each shape of its inputs."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

MAX_GRAPHS = 12
_WARM_UP_RUNS = 2


class Graphs(Generic[Result]):
    """Calls `function(*tensors)`, by replay where it can. A result is valid until the next call.

    `function` must make no host sync. Capture runs it a few extra times, and then calls `undo`.
    Off CUDA, and past `MAX_GRAPHS` shapes, it is simply called.
    """

    def __init__(self, function: Callable[..., Result], undo: Callable[[], None] = lambda: None) -> None:
        self.function, self.undo = function, undo
        self.replays: dict[Hashable, tuple[list[Tensor], Callable[[], Result]]] = {}
        self.pool: Any = None
        self.stream: Any = None

    def __call__(self, *tensors: Tensor, variant: Hashable = None) -> Result:
        """`variant` stands for whatever else changes the work that `function` does."""
        key = (variant, *[(tensor.shape, tensor.dtype) for tensor in tensors])
        if key not in self.replays:
            if not can_capture(tensors[0].device) or len(self.replays) >= MAX_GRAPHS:
                return self.function(*tensors)
            inputs = [tensor.clone() for tensor in tensors]
            self.replays[key] = inputs, self.capture(lambda: self.function(*inputs), tensors[0].device)
            self.undo()
        inputs, replay = self.replays[key]
        for held, tensor in zip(inputs, tensors, strict=True):
            held.copy_(tensor)
        return replay()

    def capture(self, run: Callable[[], Result], device: torch.device) -> Callable[[], Result]:
        with torch.cuda.device(device):
            # Graphs share their memory only if they are captured on one stream.
            self.stream = self.stream or torch.cuda.Stream()
            self.stream.wait_stream(torch.cuda.current_stream())
            # Triton compiles and cuDNN chooses algorithms on first use, and neither can be captured.
            with torch.cuda.stream(self.stream):
                for _ in range(_WARM_UP_RUNS):
                    run()
            torch.cuda.current_stream().wait_stream(self.stream)
            graph = torch.cuda.CUDAGraph()
            # "thread_local" lets a DataLoader's pinning thread carry on meanwhile.
            with (
                _undisturbed(),
                torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"),
            ):
                result = run()
        self.pool = graph.pool()

        def replay() -> Result:
            graph.replay()
            return result

        return replay


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keeps two things outside a capture from spoiling it.

    The collector may destroy another graph, which CUDA forbids meanwhile. And cuBLAS's workspace must
    be made inside the graph's pool, since `torch.compile` frees those that are shared.
    """
    collecting = gc.isenabled()
    gc.collect()
    gc.disable()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"
