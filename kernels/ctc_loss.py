"""CTC loss from raw logits, with the lengths on the device.

Slot j holds two states in log space: the blank before symbol j, and the symbol. With e the log-softmax
and ⊕ for logaddexp,

    blank_j' = (blank_j ⊕ symbol_{j-1}) + e[0]
    symbol_j' = (symbol_j ⊕ blank_j ⊕ symbol_{j-1} if the two ids differ) + e[id_j]
    gradient = softmax - the posterior probability that the column emits the class

A program owns a sample, so there are no atomics. Forward it reads the logits once; backward it reads them
once and writes their gradient. The forward variables, two a column and symbol, are kept.

One launch each way, for any number of classes and width of targets, and at most 4,095 columns.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .common import Ints, Pointer, Scalar, Tile, accumulator, launch, power_of_two

# The log of zero. It is finite, so that the difference of two is not NaN.
_NEVER = tl.constexpr(-1e30)
_UNSPECIALISED = ["row_stride", "step_stride", "length_stride", "columns", "steps", "stored"]


@triton.jit
def _logaddexp(first: Tile, second: Tile) -> Tile:
    return tl.maximum(first, second) + tl.log(1.0 + tl.exp(-tl.abs(first - second)))


@triton.jit
def _read_ids(targets: Pointer, stride: Scalar, slots: Tile, length: Scalar, classes: Scalar) -> Tile:
    """Ids that are safe to index with; 0 outside the word."""
    ids = tl.load(targets + slots.to(tl.int64) * stride, (slots >= 0) & (slots < length), 0)
    return tl.minimum(tl.maximum(ids, 0), classes - 1).to(tl.int64)


@triton.jit
def _read_word(
    targets: Pointer, stride: Scalar, given: Scalar, steps: Scalar, classes: Scalar, SLOTS: tl.constexpr
) -> tuple[Scalar, Tile, Tile]:
    """A safe length, each slot's id, and whether that differs from the id before."""
    length, slots = tl.minimum(tl.maximum(given, 0), steps).to(tl.int32), tl.arange(0, SLOTS)
    ids = _read_ids(targets, stride, slots, length, classes)
    return length, ids, ids != _read_ids(targets, stride, slots - 1, length, classes)


@triton.jit
def _emissions(
    column: Pointer, stride: Scalar, log_sum: Scalar, ids: Tile, inside: Tile
) -> tuple[Scalar, Tile]:
    blank = tl.load(column).to(log_sum.dtype) - log_sum
    symbols = tl.load(column + ids * stride).to(log_sum.dtype) - log_sum
    return tl.maximum(blank, _NEVER), tl.where(inside, tl.maximum(symbols, _NEVER), _NEVER)


@triton.jit
def _from_neighbour(values: Tile, SIDE: tl.constexpr) -> Tile:
    source = tl.arange(0, values.shape[0]) + SIDE
    exists = (source >= 0) & (source < values.shape[0])
    return tl.where(exists, tl.gather(values, tl.where(exists, source, 0), 0), _NEVER)


@triton.jit
def _link_repeats(
    targets: Pointer, stride: Scalar, ids: Tile, length: Scalar, classes: Scalar
) -> tuple[Tile, Tile, Scalar]:
    """Which slots are the first with their id, each one's next with it or -1, and the most that share one."""
    slots = tl.arange(0, ids.shape[0])
    leads, following, count = slots <= length, tl.full(ids.shape, -1, tl.int32), tl.zeros(ids.shape, tl.int32)
    for undone in range(length + 1):
        other = tl.cast(length - undone, tl.int32)
        same = ids == _read_ids(targets, stride, other, length, classes)
        leads &= ~same | (slots <= other)
        following = tl.where(same & (slots < other), other, following)
        count += same.to(tl.int32)
    return leads, following, tl.max(count)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def ctc_loss_forward(
    losses: Pointer, log_likelihoods: Pointer, log_sums: Pointer, log_alphas: Pointer, stored: Scalar,
    logits: Pointer, strides: Ints, targets: Pointer, row_stride: Scalar, step_stride: Scalar,
    lengths: Pointer, length_stride: Scalar, columns: Scalar, classes: Scalar, steps: Scalar,
    ACC: tl.constexpr, SLOTS: tl.constexpr, COLUMNS: tl.constexpr, CLASSES: tl.constexpr,
) -> None:  # fmt: skip
    sample, slots = tl.program_id(0).to(tl.int64), tl.arange(0, SLOTS)
    logits += sample * strides[0]
    targets += sample * row_stride
    log_sums += sample * columns
    for first_column in range(0, columns, COLUMNS):
        span = (first_column + tl.arange(0, COLUMNS)).to(tl.int64)
        top, total = tl.full((COLUMNS,), _NEVER, ACC), tl.zeros((COLUMNS,), ACC)
        for first in range(0, classes, CLASSES):
            each = (first + tl.arange(0, CLASSES)[None, :]).to(tl.int64)
            at = logits + span[:, None] * strides[1] + each * strides[2]
            tile = tl.load(at, (span[:, None] < columns) & (each < classes), 0.0).to(ACC)
            tile = tl.where(each < classes, tile, float("-inf"))
            higher = tl.maximum(top, tl.max(tile, 1))
            total = total * tl.exp(top - higher) + tl.sum(tl.exp(tile - higher[:, None]), 1)
            top = higher
        tl.store(log_sums + span, top + tl.log(total), span < columns)

    given = tl.load(lengths + sample * length_stride)
    length, ids, differs = _read_word(targets, step_stride, given, steps, classes, SLOTS)
    is_valid = length == given
    for first_slot in range(0, length, SLOTS):
        counted = first_slot + slots < length
        raw = tl.load(targets + (first_slot + slots).to(tl.int64) * step_stride, counted, 0)
        is_valid &= tl.sum((counted & ((raw < 1) | (raw >= classes))).to(tl.int32)) == 0
    tl.debug_barrier()

    symbol = tl.full((SLOTS,), _NEVER, ACC)
    blank = tl.where(slots == 0, 0.0, symbol)
    for column in tl.range(columns, num_stages=1):
        log_sum = tl.load(log_sums + column)
        is_valid &= tl.abs(log_sum) < float("inf")  # false for NaN too, which `_emissions` would hide
        here = logits + tl.cast(column, tl.int64) * strides[1]
        emit_blank, emit_symbol = _emissions(here, strides[2], log_sum, ids, slots < length)
        arrived = _logaddexp(blank, _from_neighbour(symbol, -1))
        symbol = _logaddexp(symbol, tl.where(differs, arrived, blank)) + emit_symbol
        blank = arrived + emit_blank
        if log_alphas is not None:
            kept = log_alphas + (sample * columns + column) * 2 * stored + slots
            tl.store(kept, blank, slots < stored)
            tl.store(kept + stored, symbol, slots < stored)
    log_likelihood = tl.max(tl.where(slots == length, _logaddexp(blank, _from_neighbour(symbol, -1)), _NEVER))
    log_likelihood = tl.where(is_valid, log_likelihood, float("nan"))
    tl.store(losses + sample, tl.where(log_likelihood < _NEVER / 2, 0.0, -log_likelihood))
    tl.store(log_likelihoods + sample, log_likelihood)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def ctc_loss_backward(
    grad_logits: Pointer, posteriors: Pointer, grad: Pointer, grad_stride: Scalar,
    log_likelihoods: Pointer, log_sums: Pointer, log_alphas: Pointer, stored: Scalar,
    logits: Pointer, strides: Ints, targets: Pointer, row_stride: Scalar, step_stride: Scalar,
    lengths: Pointer, length_stride: Scalar, columns: Scalar, classes: Scalar, steps: Scalar,
    ACC: tl.constexpr, SLOTS: tl.constexpr, COLUMNS: tl.constexpr, CLASSES: tl.constexpr,
) -> None:  # fmt: skip
    """`posteriors` is scratch: for each column, that of each symbol, and then that of all blanks."""
    sample, slots = tl.program_id(0).to(tl.int64), tl.arange(0, SLOTS)
    logits += sample * strides[0]
    targets += sample * row_stride
    log_sums += sample * columns
    grad_logits += sample * columns * classes
    posteriors += sample * columns * stored
    given = tl.load(lengths + sample * length_stride)
    length, ids, differs = _read_word(targets, step_stride, given, steps, classes, SLOTS)
    length = tl.minimum(length, stored - 1)  # a longer word has no alignment, so its scale is zero
    log_likelihood = tl.load(log_likelihoods + sample)
    scale = tl.load(grad + sample * grad_stride).to(ACC) * tl.where(log_likelihood < _NEVER / 2, 0.0, 1.0)
    scale = tl.where(log_likelihood != log_likelihood, float("nan"), scale)

    # `blank` and `symbol` are now the backward variables.
    never = tl.full((SLOTS,), _NEVER, ACC)
    blank, symbol = tl.where(slots == length, 0.0, never), tl.where(slots == length - 1, 0.0, never)
    for undone in tl.range(columns, num_stages=1):
        column = tl.cast(columns - 1 - undone, tl.int64)
        kept = log_alphas + (sample * columns + column) * 2 * stored + slots
        through_blank = blank + tl.load(kept, slots < stored, _NEVER)
        through_symbol = symbol + tl.load(kept + stored, slots < stored, _NEVER)
        # Dividing by each column's own sum cancels the rounding that its states have in common.
        most = tl.max(tl.maximum(through_blank, through_symbol))
        blanks, symbols = tl.sum(tl.exp(through_blank - most)), tl.exp(through_symbol - most)
        posterior = tl.where(slots == length, blanks, symbols) / (blanks + tl.sum(symbols))
        tl.store(posteriors + column * stored + slots, posterior, slots <= length)
        emit_blank, emit_symbol = _emissions(
            logits + column * strides[1], strides[2], tl.load(log_sums + column), ids, slots < length
        )
        stay, emit = blank + emit_blank, symbol + emit_symbol
        blank = _logaddexp(stay, emit)
        symbol = _logaddexp(emit, _from_neighbour(tl.where(differs, blank, stay), 1))

    leads, following, repeats = _link_repeats(targets, step_stride, ids, length, classes)
    for first_column in range(0, columns, COLUMNS):
        span = (first_column + tl.arange(0, COLUMNS)[:, None]).to(tl.int64)
        present = span < columns
        log_sum = tl.load(log_sums + span, present, 0.0)
        for first in range(0, classes, CLASSES):
            each = (first + tl.arange(0, CLASSES)[None, :]).to(tl.int64)
            inside = present & (each < classes)
            tile = tl.load(logits + span * strides[1] + each * strides[2], inside, 0.0).to(ACC)
            tl.store(grad_logits + span * classes + each, tl.exp(tile - log_sum) * scale, inside)
        tl.debug_barrier()
        # The word's own classes are written again, each by the first slot that has it.
        emitted, slot = tl.zeros((COLUMNS, SLOTS), ACC), tl.where(leads, slots, -1)
        for _ in range(repeats):
            emitted += tl.load(
                posteriors + span * stored + slot[None, :], present & (slot[None, :] >= 0), 0.0
            )
            slot = tl.where(slot >= 0, tl.gather(following, tl.maximum(slot, 0), 0), -1)
        own, written = ids[None, :], present & leads[None, :]
        logit = tl.load(logits + span * strides[1] + own * strides[2], written, 0.0).to(ACC)
        tl.store(grad_logits + span * classes + own, (tl.exp(logit - log_sum) - emitted) * scale, written)


def _plan(logits: Tensor, targets: Tensor, lengths: Tensor) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The trailing arguments and the constants that both kernels take."""
    (_, columns, classes), steps = logits.shape, targets.shape[1]
    # A word that is longer than the columns has no alignment. Targets up to 255 wide cause no recompile.
    needed = columns + 1 if steps > 255 else min(columns + 1, 256)
    slots = 32 if needed <= 32 else max(power_of_two(needed), 128)  # one warp's lanes, or all four warps'
    constants = {
        "ACC": accumulator(logits)[1],
        "SLOTS": slots,
        "COLUMNS": 16 if slots == 32 else 8,
        "CLASSES": min(power_of_two(classes), 128),
        "num_warps": 4 if slots <= 512 else 16,
    }
    shared = (logits, logits.stride(), targets, *targets.stride(), lengths, lengths.stride(0))
    return (*shared, columns, classes, steps), constants


def forward(keep: bool, logits: Tensor, targets: Tensor, lengths: Tensor) -> list[Tensor]:
    shared, constants = _plan(logits, targets, lengths)
    batch, columns, _ = logits.shape
    stored = torch.sym_min(targets.shape[1], columns) + 1
    losses = logits.new_empty(batch, dtype=accumulator(logits)[0])
    log_likelihoods, log_sums = torch.empty_like(losses), losses.new_empty((batch, columns))
    log_alphas = losses.new_empty((batch, columns, 2, stored)) if keep else None
    launch(
        ctc_loss_forward, batch, losses, log_likelihoods, log_sums, log_alphas, stored, *shared, **constants
    )
    return [losses] if log_alphas is None else [losses, log_likelihoods, log_sums, log_alphas]


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool], logits: Tensor, targets: Tensor, lengths: Tensor
) -> list[Tensor | None]:
    shared, constants = _plan(logits, targets, lengths)
    batch, columns, _, stored = kept[2].shape
    grad_logits, posteriors = logits.new_empty(logits.shape), kept[2].new_empty((batch, columns, stored))
    launch(
        ctc_loss_backward, batch, grad_logits, posteriors, grad, grad.stride(0), *kept, stored, *shared,
        **constants,
    )  # fmt: skip
    return [grad_logits]
