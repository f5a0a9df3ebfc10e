"""Sorting a head's scores in one program's registers, by a bitonic network.

The list is stored step by step and not run by run, which is how `split_sums` reads it. That order also
keeps the steps of a run in one thread, and most of the network's comparisons are between those.
"""

import triton
import triton.language as tl

from ..common import Ints, Pointer, Scalar, Tile
from .split_sums import head_start, load_scalars


@triton.jit
def _rank(scores: Tile, BITS: tl.constexpr) -> Tile:
    """Integers that sort as the scores do. Negating one negates its score, and both zeros are 0."""
    bits = scores.to(BITS, bitcast=True)
    magnitude = bits & ((1 << BITS.primitive_bitwidth - 1) - 1)
    return tl.where(bits < 0, -magnitude, magnitude)


@triton.jit
def _side(AXIS: tl.constexpr, AXES: tl.constexpr) -> Tile:
    """0 and 1 along one axis of a cube with sides of 2."""
    return tl.reshape(tl.arange(0, 2), [1] * AXIS + [2] + [1] * (AXES - AXIS - 1))


@triton.constexpr_function
def _axis(bit: int, step_bits: int, axes: int) -> int:
    """The cube's axis for one bit of a place in the sorted list. The step's bits are the outer axes."""
    return (step_bits - 1 - bit) % axes


@triton.jit
def _exchange(cube: Tile, AXIS: tl.constexpr, IN_THREAD: tl.constexpr) -> Tile:
    """Put the lesser of each pair along `AXIS` first."""
    is_second = _side(AXIS, len(cube.shape)) == 1
    if IN_THREAD:
        lesser, greater = tl.min(cube, AXIS, keep_dims=True), tl.max(cube, AXIS, keep_dims=True)
    else:  # a sum takes one shuffle where those two take two; it may wrap around
        other = tl.sum(cube, AXIS, keep_dims=True) - cube
        lesser, greater = tl.minimum(cube, other), tl.maximum(cube, other)
    return tl.where(is_second, greater, lesser)


@triton.jit
def _sort(values: Tile, AXES: tl.constexpr, STEP_BITS: tl.constexpr, THREAD_BITS: tl.constexpr) -> Tile:
    cube = tl.reshape(values, [2] * AXES)
    for phase in tl.static_range(1, AXES + 1):
        # Every other block must descend. Inverting its bits lets all comparisons point one way.
        if phase < AXES:
            cube ^= -_side(_axis(phase, STEP_BITS, AXES), AXES).to(cube.dtype)
        for bit in tl.static_range(phase - 1, -1, -1):
            cube = _exchange(cube, _axis(bit, STEP_BITS, AXES), _axis(bit, STEP_BITS, AXES) < THREAD_BITS)
        if phase < AXES:
            cube ^= -_side(_axis(phase, STEP_BITS, AXES), AXES).to(cube.dtype)
    return tl.reshape(cube, values.shape)


@triton.jit
def merge_scores(
    queries: Pointer, query_strides: Ints, keys: Pointer, key_strides: Ints,
    order: Pointer, ranked: Pointer, heads: Scalar, count: Scalar,
    BITS: tl.constexpr, PACKED: tl.constexpr,
    AXES: tl.constexpr, STEP_BITS: tl.constexpr, THREAD_BITS: tl.constexpr,
) -> None:  # fmt: skip
    """A head's `[queries, -keys].sort(stable=True)`, with each index packed beneath its score's bits.

    The padded list has 2**AXES places, a run has 2**STEP_BITS, and a thread holds 2**THREAD_BITS.
    """
    SIZE: tl.constexpr = 1 << AXES
    SCORE: tl.constexpr = ranked.dtype.element_ty
    SHIFT: tl.constexpr = BITS.primitive_bitwidth
    # Without vector accesses, the values that a thread holds differ in the outer bits of their places.
    index = tl.max_contiguous(tl.arange(0, SIZE), 1)
    is_query, valid = index < count, index < 2 * count
    query = load_scalars(head_start(queries, query_strides, heads, 1), index, is_query)
    key = load_scalars(head_start(keys, key_strides, heads, 1), index - count, valid & ~is_query)
    ranks = tl.where(is_query, _rank(query.to(SCORE), BITS), -_rank(key.to(SCORE), BITS))
    ranks = tl.where(valid, ranks, (1 << SHIFT - 1) - 1)
    packed = _sort(ranks.to(PACKED) << SHIFT | index, AXES, STEP_BITS, THREAD_BITS)
    ranks = (packed >> SHIFT).to(BITS)
    bits = tl.where(ranks < 0, -ranks | -(1 << SHIFT - 1), ranks)
    places = tl.program_id(0).to(tl.int64) * SIZE + index
    tl.store(order + places, packed & (SIZE - 1))
    tl.store(ranked + places, bits.to(SCORE, bitcast=True))
