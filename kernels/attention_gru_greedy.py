"""Greedy decoding with the attention GRU: the walk of `attention_gru`, with the classifier inside.

A step also streams the classifier from L2 (classes × W values), keeping a running softmax and the best
allowed class. A program stops when all its words have ended, and finished rows read no columns.

Five launches and no host sync, for any number of classes, columns and steps. There is no backward pass.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .attention_gru import advance, plan_decoder, prepare
from .attention_gru.additive_attention import LOWEST
from .common import Pointer, Scalar, Tile, launch, power_of_two
from .walk import owned_rows, product, shaped_like, tile_depth


@triton.jit
def _clear(tensor: Pointer, first_step: Scalar, steps: Scalar, size: Scalar) -> None:
    """Zero `steps` consecutive entries of `size` values each."""
    for start in range(0, steps * size, 2048):
        at = start + tl.arange(0, 2048)
        zeros = tl.zeros((2048,), tl.float32)
        tl.store(tensor + first_step * size + at, zeros, at < steps * size)


@triton.jit
def _choose(
    stored: tl.tuple, weight: Pointer, bias: Pointer, allowed: Pointer, classes: Scalar, last: Scalar,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, CLASSES: tl.constexpr, DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """The first best allowed id and its log-probability. The id is 0 at the `last` step, and for NaN."""
    top, best = tl.full((ROWS, 1), LOWEST, tl.float32), tl.full((ROWS, 1), float("-inf"), tl.float32)
    total, end = tl.zeros((ROWS, 1), tl.float32), tl.zeros((ROWS, 1), tl.float32)
    ids = tl.zeros((ROWS, 1), tl.int32)
    for first in tl.range(0, classes, CLASSES, num_stages=1, disable_licm=True):
        candidates = first + tl.arange(0, CLASSES)[None, :]
        row = tl.program_id(1).to(tl.int64) * classes + first
        offset = tl.load(bias + row + tl.arange(0, CLASSES)[None, :], candidates < classes, 0.0)
        permitted = candidates < classes
        if allowed is not None:
            permitted = tl.load(allowed + candidates, permitted, 0) != 0
        logits = product(
            stored, weight + row * WIDTH, classes - first, classes > 0,
            WIDTH, WIDTH, 1, ROWS, CLASSES, DEPTH, PRECISION,
        )  # fmt: skip
        logits = tl.where(candidates < classes, logits + offset.to(tl.float32), float("-inf"))
        higher = tl.maximum(top, tl.max(logits, 1, keep_dims=True))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(logits - higher), 1, keep_dims=True)
        top = higher
        end += tl.sum(tl.where(candidates == 0, logits, 0.0), 1, keep_dims=True)
        choices = tl.where(permitted, logits, float("-inf"))
        peak = tl.max(choices, 1, keep_dims=True)
        where = tl.min(tl.where(choices == peak, candidates, classes - 1), 1, keep_dims=True)
        ids, best = tl.where(peak > best, where, ids), tl.where(peak > best, peak, best)
    ids = tl.where(last | (total != total), 0, ids)
    return ids, (tl.where(ids == 0, end, best) - top) - tl.log(total)


@triton.jit(do_not_specialize=["batch", "steps", "columns", "classes"])
def attention_gru_greedy(
    out_ids: Pointer, log_probs: Pointer, states: Pointer, attention: Pointer, hidden: Pointer,
    scores: Pointer, operands: tl.tuple, classifier_weight: Pointer, classifier_bias: Pointer,
    allowed: Pointer, batch: Scalar, steps: Scalar, columns: Scalar, classes: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, UNITS: tl.constexpr, ROWS: tl.constexpr,
    DEPTH: tl.constexpr, SPLIT: tl.constexpr, STAGES: tl.constexpr, PRECISION: tl.constexpr,
    CLASSES: tl.constexpr, CLASSIFIER_DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    first_row, owned, row = owned_rows(batch, ROWS)
    direction, units = tl.program_id(1).to(tl.int64), tl.arange(0, UNITS)[None, :]
    first_step, apart = (direction * batch + first_row) * steps, steps.to(tl.int64)
    _clear(out_ids, first_step, owned * apart, 1)
    _clear(log_probs, first_step, owned * apart, 1)
    _clear(states, first_step, owned * apart, WIDTH)
    _clear(attention, first_step, owned * apart, columns)
    tl.debug_barrier()

    state, ids = tl.zeros((ROWS, UNITS), tl.float32), tl.zeros((ROWS, 1), tl.int32)
    going, unfinished = row < owned, owned
    for step in tl.range(steps, num_stages=1, disable_licm=True):
        if unfinished > 0:
            now, stored = first_step + step + row * apart, hidden + (first_step + step) * WIDTH
            state, log_sum, _query, _gates = advance(
                state, (stored - WIDTH, apart * WIDTH, owned), step > 0, ids, first_row + row, going,
                operands, scores + now * columns, columns, classes,
                ATTENTION, WIDTH, DEPTH, SPLIT, STAGES, PRECISION,
            )  # fmt: skip
            tl.store(hidden + now * WIDTH + units, state, (row < owned) & (units < WIDTH))
            tl.store(states + now * WIDTH + units, state, going & (units < WIDTH))
            tl.debug_barrier()
            for first in range(0, columns, 32):
                column = first + tl.arange(0, 32)[None, :]
                at, present = now * columns + column, going & (column < columns)
                tl.store(attention + at, tl.exp(tl.load(scores + at, present, LOWEST) - log_sum), present)
            ids, log_prob = _choose(
                (stored, apart * WIDTH, owned), classifier_weight, classifier_bias, allowed, classes,
                step == steps - 1, WIDTH, ROWS, CLASSES, CLASSIFIER_DEPTH, PRECISION,
            )  # fmt: skip
            tl.store(out_ids + now, ids, going)
            tl.store(log_probs + now, log_prob, going)
            going &= ids != 0
            unfinished = tl.sum(going.to(tl.int32))


def forward(keep: bool, columns: Tensor, allowed: Tensor | None, *arguments: Any) -> list[Tensor]:
    *weights, steps, dtype = arguments
    inputs = [columns, *weights]
    cast_columns, *cast, classifier_weight, classifier_bias = shaped_like(inputs, inputs, dtype)
    operands = prepare(cast_columns, cast)
    (batch, count, width), (directions, classes) = columns.shape, classifier_bias.shape
    walked = (directions, batch, steps)
    ids, log_probs = (
        columns.new_empty(walked, dtype=torch.long),
        columns.new_empty(walked, dtype=torch.float32),
    )
    states, attention = columns.new_empty((*walked, width)), columns.new_empty((*walked, count))
    hidden, scores = torch.empty_like(states, dtype=dtype), torch.empty_like(attention, dtype=torch.float32)

    grid, constants = plan_decoder(operands[3], batch, forward=True)
    span = min(max(power_of_two(classes), 128), 512)
    depth = min(tile_depth(classifier_weight, span), constants["UNITS"])
    launch(
        attention_gru_greedy, grid, ids, log_probs, states, attention, hidden, scores, operands,
        classifier_weight, classifier_bias, None if allowed is None else allowed.contiguous(),
        batch, steps, count, classes,
        **constants, CLASSES=span, CLASSIFIER_DEPTH=depth,
    )  # fmt: skip
    return [ids, log_probs, states, attention]
