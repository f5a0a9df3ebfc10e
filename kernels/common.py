"""What all kernels share: launching, the target card, and arithmetic that keeps NaN."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import torch
import triton
import triton.language as tl

# Triton accepts only its own types in a kernel's annotations.
Pointer: TypeAlias = tl.tensor
Scalar: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor
Ints: TypeAlias = tl.tuple

INTERPRETED = bool(triton.knobs.runtime.interpret)
_launching = ContextVar("launching", default=True)


class Card(NamedTuple):
    """What launch settings may depend on, besides sizes."""

    arch: int
    multiprocessors: int
    shared_bytes: int


def card(tensor: torch.Tensor) -> Card:
    """The card that kernels on `tensor` run on."""
    return card_at(tensor.get_device())


def card_at(device_index: int) -> Card:
    """-1 is the current card. The interpreter stands in for an H100."""
    return Card(90, 132, 232_448) if INTERPRETED else _card(_driver(), device_index)


@cache
def _card(driver: Any, device_index: int) -> Card:
    with torch.cuda.device(device_index):
        properties = driver.utils.get_device_properties(driver.get_current_device())
        arch = driver.get_current_target().arch
    return Card(arch, properties["multiprocessor_count"], properties["max_shared_mem"])


def _driver() -> Any:
    try:
        return triton.runtime.driver.active
    except RuntimeError as error:
        raise RuntimeError(
            "the triton back end found no GPU; use the auto back end, "
            "or set TRITON_INTERPRET=1 to interpret the kernels (slowly)"
        ) from error


def may_be_captured(tensor: torch.Tensor) -> bool:
    """CUDA graphs are warmed up and captured on side streams, never on the default one."""
    return not INTERPRETED and bool(_driver().get_current_stream(tensor.get_device()))


@contextmanager
def shapes_only() -> Iterator[None]:
    """Skip launches, which turns any launcher into its own fake for `torch.compile`."""
    token = _launching.set(False)
    try:
        yield
    finally:
        _launching.reset(token)


def is_shapes_only() -> bool:
    """Whether launches are being skipped, and so need no planning (sizes may then be symbolic)."""
    return not _launching.get()


def launch(kernel: Any, programs: int | tuple[int, ...], first: torch.Tensor, *args: Any, **meta: Any) -> Any:
    """Run `kernel` on the device of its first argument, and return what Triton compiled, if anything.

    Batch-sized counts belong on grid axis 0.
    """
    grid = programs if isinstance(programs, tuple) else (programs,)
    if not _launching.get() or 0 in grid:
        return None
    if not first.is_cuda and not INTERPRETED:
        _driver()
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device(first.get_device()):
        # Triton 3.10 will stop fusing multiplies and adds unless it is asked to.
        return kernel.run(first, *args, grid=grid, warmup=False, enable_fp_fusion=True, **meta)


def signature(*tensors: torch.Tensor | None) -> tuple[Hashable, ...]:
    """All that a compiled kernel assumes of these tensors besides their shapes, to key a `Prepared` by."""
    driver = None if INTERPRETED else _driver()
    return driver, *[
        None if each is None else (each.stride(), each.dtype, each.get_device(), each.data_ptr() % 16)
        for each in tensors
    ]


class Prepared:
    """A launch whose grid and trailing arguments are fixed. It takes a third of the host time of `launch`.

    Only the first call lets Triton look at the tensors, so all calls must have one `signature`.
    """

    def __init__(self, kernel: Any, grid: tuple[int, int, int], *trailing: Any, **options: Any) -> None:
        self.kernel, self.grid, self.trailing, self.options = kernel, grid, trailing, options
        self.start: Callable[..., None] | None = None

    def __call__(self, first: torch.Tensor, *others: Any) -> None:
        if self.start is None:
            compiled = launch(self.kernel, self.grid, first, *others, *self.trailing, **self.options)
            self.start = None if compiled is None else compiled[self.grid]
        elif not first.is_cuda or first.get_device() == torch.cuda.current_device():
            self.start(first, *others, *self.trailing)
        else:
            with torch.cuda.device(first.get_device()):
                self.start(first, *others, *self.trailing)


def cdiv(size: int, block: int) -> int:
    """`triton.cdiv` without its microseconds of host time."""
    return (size + block - 1) // block


def power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(int(size) - 1, 0).bit_length()


def accumulator(*tensors: torch.Tensor | None) -> tuple[torch.dtype, tl.dtype]:
    """The type to compute in, for PyTorch and for Triton: float64 if any tensor is, else float32."""
    if torch.float64 in [tensor.dtype for tensor in tensors if tensor is not None]:
        return torch.float64, tl.float64
    return torch.float32, tl.float32


def dot_precision() -> str:
    """The `input_precision` of a float32 `tl.dot`, from PyTorch's own switch."""
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


def map_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """A map's (sample, channel, pixel) strides if one stride steps through all pixels, else all four."""
    sample, channel, row, column = strides
    if shape[3] == 1:
        return sample, channel, row
    return (sample, channel, column) if shape[2] == 1 or row == shape[3] * column else tuple(strides)


@triton.jit
def aligned(value: Scalar, ALIGN: tl.constexpr) -> Scalar:
    """The same value, seen to be a multiple of `ALIGN`. Triton notices only multiples of 16 itself."""
    return value // ALIGN * ALIGN


@triton.jit
def pixel_offsets(strides: Ints, pixel: Tile, width: Scalar) -> Tile:
    """Where pixels, numbered in reading order, lie within a map that has these `map_strides`."""
    if len(strides) == 3:
        offsets = pixel.to(tl.int64) * strides[2]
    else:
        offsets = (pixel // width).to(tl.int64) * strides[2] + (pixel % width).to(tl.int64) * strides[3]
    return offsets


@triton.jit
def only_if(condition: Scalar, mask: Tile) -> Tile:
    """`mask & condition`, which Triton 3.9's interpreter gives the wrong type for a scalar condition."""
    return tl.where(condition, mask, False)


@triton.jit
def relu(value: Tile) -> Tile:
    """NaN stays NaN."""
    return tl.where(value <= 0, 0.0, value)
