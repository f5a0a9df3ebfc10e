"""What the recurrent kernels share.

A program owns a few batch rows of one direction (grid axis 1) and walks all their steps, so programs never
synchronise. A step is bound by streaming the recurrent weights from L2 through one multiprocessor.

A step is a series of phases, and each spreads its work over the threads in its own way. So a phase stores
its results, and the next one loads them after `tl.debug_barrier()`. Loops over steps have `num_stages=1`,
so that no load moves above a barrier, and `disable_licm`, since hoisting every tile's addresses out of them
spills registers.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..common import Pointer, Scalar, Tile, card, cdiv, dot_precision, power_of_two

THREADS = tl.constexpr(256)


@triton.jit
def owned_rows(batch: Scalar, ROWS: tl.constexpr) -> tuple[Scalar, Scalar, Tile]:
    """This program's first batch row, how many it has, and a column that numbers them from 0."""
    first = tl.program_id(0).to(tl.int64) * ROWS
    return first, tl.minimum(batch - first, ROWS).to(tl.int32), tl.arange(0, ROWS)[:, None].to(tl.int64)


@triton.jit
def load_for_all(at: Pointer, inside: Tile, like: Tile) -> Tile:
    """Values in the shape of `like`. Broadcasting after the load would pass them through shared memory."""
    return tl.load(tl.broadcast_to(at, like.shape), tl.broadcast_to(inside, like.shape), 0.0).to(tl.float32)


@triton.jit
def tanh(x: Tile) -> Tile:
    return 2.0 * tl.sigmoid(2.0 * x) - 1.0


@triton.jit
def load_gates(at: Pointer, inside: Tile, COUNT: tl.constexpr, WIDTH: tl.constexpr) -> tl.tuple:
    """Gates as stored. Widening them only when they are used hides the wait behind a product."""
    gates = (tl.load(at, inside, 0.0),)
    for gate in tl.static_range(1, COUNT):
        gates += (tl.load(at + gate * WIDTH, inside, 0.0),)
    return gates


@triton.jit
def widen_four(gates: tl.tuple) -> tuple[Tile, Tile, Tile, Tile]:
    return gates[0].to(tl.float32), gates[1].to(tl.float32), gates[2].to(tl.float32), gates[3].to(tl.float32)


@triton.jit
def store_gates(at: Pointer, gates: tl.tuple, inside: Tile, WIDTH: tl.constexpr) -> None:
    for gate in tl.static_range(len(gates)):
        tl.store(at + gate * WIDTH, gates[gate], inside)


def precision(weight: Tensor) -> str:
    """How products with `weight` are taken: "ieee" on the scalar units, or "tf32" on the matrix units.

    The matrix units multiply half-precision values exactly, whatever this says.
    """
    return dot_precision() if weight.dtype == torch.float32 else "tf32"


def plan(
    weight: Tensor, batch: int, choices: Sequence[int], fill: bool
) -> tuple[tuple[int, int], dict[str, Any]]:
    """The grid and constants of a walk over `weight` (directions, outputs, width).

    Every program streams all the weights, and half the multiprocessors can take all that L2 gives. So a
    program takes the fewest rows among `choices` that need no more than that half.

    Args:
        fill: whether several rows cost more arithmetic than the stream, and so may take the whole card.
    """
    target, (directions, _, width) = card(weight), weight.shape
    for rows in choices:
        room = target.multiprocessors if fill and rows > 1 else target.multiprocessors // 2
        if directions * cdiv(batch, rows) <= room:
            break
    return (cdiv(batch, rows), directions), {
        "WIDTH": width,
        "UNITS": max(power_of_two(width), 16),
        "ROWS": rows,
        # Two tiles of weights are in flight while a third is multiplied.
        "TILE": (65_536 if target.shared_bytes > 160_000 else 32_768) // weight.element_size(),
        "PRECISION": precision(weight),
        "num_warps": THREADS.value // 32,
        "num_stages": 3,
    }
