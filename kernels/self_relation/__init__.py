"""Self-relation attention as sums split by a threshold. docs/self-relation.md derives the algebra.

    out_i = Σ_j softmax_j(LeakyReLU(a_i + b_j)) v_j

A program owns one head of one sample. Forward takes one split sum, from keys to queries. Backward
takes that one again, for the queries' gradient, and then one from queries to keys. Long maps add a
sort. Its list is kept, with the sums where each run of it starts. Five tensors of the size of
`values` cross memory, and what a program reads twice is still in cache.
"""

import math
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from ..common import INTERPRETED, accumulator, cdiv, dot_precision, launch, power_of_two
from .merge import merge_scores
from .passes import self_relation_backward, self_relation_forward

_HALVES = {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}
_LONGEST_SORTED_IN_REGISTERS = 2048
_MAX_WARPS = 8  # more would spill


def prefers_sorting(cells: int, width: int, half: bool) -> bool:
    """Which form runs, judged by instruction counts. Tests and the crossover sweep replace this function."""
    return cells > (128 if half else 32) or width > 64


class Tiles(NamedTuple):
    rows: int  # tiled: the targets in a tile; sorted: the runs
    columns: int  # tiled: the sources in a tile
    lanes: int
    warps: int

    @property
    def kept(self) -> int:
        """The length of a head's `run_starts` and top key, rounded up to whole vectors."""
        return 2 * self.rows * (self.lanes + 1) + 4


def _runs(cells: int, width: int) -> int:
    """Runs of 32 steps; of as few as 8 to fill four warps, or 2 to fill one; longer past the most warps."""
    steps, lanes = power_of_two(2 * cells), max(power_of_two(width), 8)
    runs = max(steps // 32, min(1024 // lanes, steps // 8), min(256 // lanes, steps // 2))
    return max(min(runs, 256 * _MAX_WARPS // lanes), 2)


def choose_tiles(sorts: bool, cells: int, width: int, half: bool, align: int) -> Tiles:
    """The largest tiles that stay in registers, when a thread loads `align` values at once."""
    lanes = power_of_two(width)
    if sorts:
        runs = _runs(cells, width)
        warps = runs * lanes // (32 * min(max(align, 4), lanes))
        return Tiles(runs, 1, lanes, min(max(warps, 1), _MAX_WARPS))
    lanes = max(lanes, 16)
    if half and align == 8 and lanes <= 64 and cells > 32:
        return Tiles(128, 64, lanes, 8)
    return Tiles(32, 16, lanes, 4 if lanes <= 32 else 8)


def _shared_half(*tensors: Tensor) -> torch.dtype | None:
    dtype = tensors[0].dtype
    return dtype if dtype in _HALVES and all(tensor.dtype == dtype for tensor in tensors) else None


def _operand(queries: Tensor, keys: Tensor, values: Tensor) -> tl.dtype:
    """What the tiled form multiplies in: a half type only if every result is rounded to it anyway."""
    half = _shared_half(queries, keys, values)
    # The interpreter cannot multiply in bfloat16.
    if half is None or (INTERPRETED and half == torch.bfloat16):
        return accumulator(queries, keys, values)[1]
    return _HALVES[half]


def _alignment(*tensors: Tensor) -> int:
    """How many values of a cell's vector one access can move, in all of these tensors."""
    align = math.gcd(16 // tensors[0].element_size(), tensors[0].shape[3])
    for tensor in tensors:
        *outer, inner = tensor.stride()
        align = math.gcd(align, *outer) if inner == 1 else 1
    return align


def _merge(queries: Tensor, keys: Tensor, runs: int) -> list[Tensor]:
    """The order and values of each head's `[queries, -keys]`, ascending. In a tie, queries go first.

    `torch.sort` gives (batch, heads, 2 × cells), and the kernel gives (batch, heads, steps, runs).
    """
    batch, heads, cells = keys.shape
    if cells > _LONGEST_SORTED_IN_REGISTERS or accumulator(queries, keys)[0] == torch.float64:
        # Adding to zero leaves no -0, which a radix sort may put before +0.
        ranked, order = torch.cat([0 + queries, 0 - keys], 2).contiguous().sort(dim=2, stable=True)
        return [order, ranked]
    half, size = _shared_half(queries, keys), power_of_two(2 * cells)
    steps, warps = size // runs, max(size // (1024 if half else 512), 1)
    order = keys.new_empty((batch, heads, steps, runs), dtype=torch.int16)
    ranked = keys.new_empty(order.shape, dtype=half or torch.float32)
    launch(
        merge_scores, batch * heads, queries, queries.stride(), keys, keys.stride(),
        order, ranked, heads, cells,
        BITS=tl.int16 if half else tl.int32, PACKED=tl.int32 if half else tl.int64,
        AXES=_log2(size), STEP_BITS=_log2(steps), THREAD_BITS=_log2(size) - _log2(32 * warps),
        num_warps=warps, maxnreg=128,  # left to choose, the assembler may spill to stay at 64
    )  # fmt: skip
    return [order, ranked]


def _log2(power: int) -> int:
    return power.bit_length() - 1


def _list_arguments(order: Tensor, runs: int) -> tuple[int, int, tuple[int, int]]:
    """A head's length in what `_merge` gave, the steps in a run, and the strides of runs and of steps."""
    if order.dim() == 4:
        return order.shape[2] * runs, order.shape[2], (1, runs)
    steps = cdiv(order.shape[2], runs)
    return order.shape[2], steps, (steps, 1)


def _run(
    kernel: Any, leading: list[Any], kept: list[Any], vectors: list[Tensor],
    queries: Tensor, keys: Tensor, values: Tensor, slope: float,
) -> None:  # fmt: skip
    """Launch either kernel. `vectors` are its other tensors with the shape of `values`."""
    batch, heads, cells, width = values.shape
    operand = _operand(queries, keys, values)
    align = _alignment(values, *vectors)
    tiles = choose_tiles(bool(kept), cells, width, operand.primitive_bitwidth == 16, align)
    merged = (*kept, *_list_arguments(kept[0], tiles.rows)) if kept else (None,) * 6
    launch(
        kernel, batch * heads, *leading, *merged,
        queries, queries.stride(), keys, keys.stride(), values, values.stride(), heads, cells,
        SLOPE=slope, WIDTH=width, ALIGN=align, TILES=tiles, num_warps=tiles.warps, num_stages=1,
        ACC=accumulator(queries, keys, values)[1], OPERAND=operand,
        PRECISION=dot_precision() if operand == tl.float32 else "ieee",
    )  # fmt: skip


def forward(keep: bool, queries: Tensor, keys: Tensor, values: Tensor, slope: float) -> list[Tensor]:
    batch, heads, cells, width = values.shape
    out, kept = torch.empty_like(values), list[Any]()
    if prefers_sorting(cells, width, _shared_half(queries, keys, values) is not None):
        tiles, dtype = choose_tiles(True, cells, width, False, 1), accumulator(queries, keys, values)[0]
        starts = values.new_empty((batch, heads, tiles.kept), dtype=dtype) if keep else None
        kept = [*_merge(queries, keys, tiles.rows), starts]
    _run(self_relation_forward, [out, out.stride()], kept, [out], queries, keys, values, slope)
    return [out, *kept] if keep else [out]


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool],
    queries: Tensor, keys: Tensor, values: Tensor, slope: float,
) -> list[Tensor | None]:  # fmt: skip
    batch, heads, cells, width = values.shape
    grads = [torch.empty_like(tensor) for tensor in (queries, keys, values)]
    runs = _runs(cells, width)
    slots = runs * _list_arguments(kept[0], runs)[1] if kept else cells
    notes = keys.new_empty((batch, heads, 2, slots), dtype=accumulator(queries, keys, values)[0])
    leading = [*(part for tensor in (grad, *grads) for part in (tensor, tensor.stride())), notes, slots]
    _run(self_relation_backward, leading, kept, [grad, grads[2]], queries, keys, values, slope)
    return [gradient if needed else None for gradient, needed in zip(grads, needs, strict=True)]
