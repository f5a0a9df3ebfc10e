"""Greedy decoding with the attention GRU: the walk of `attention_gru`, with the classifier inside.

A step also streams the classifier from L2 (classes × W values), and then finds the best allowed class.
A program stops when all its words have ended, and finished rows read no columns. So the steps that a short
word does not take cost only the zeros that fill their results.

Five launches and no host sync, for any number of classes, columns and steps. There is no backward pass.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .attention_gru import cast_inputs, plan_decoder, prepare, step_scratch
from .attention_gru.additive_attention import LOWEST, add_to_softmax, finish_softmax
from .attention_gru.forward_pass import SIZES, advance
from .common import Pointer, Scalar, Tile, launch
from .walk import THREADS, load_for_all, owned_rows
from .walk.products import product


@triton.jit
def _clear(tensor: Pointer, first_step: Scalar, steps: Scalar, size: Scalar) -> None:
    """Zero `steps` consecutive entries of `size` values each."""
    for start in range(0, steps * size, 2048):
        at = start + tl.arange(0, 2048)
        zeros = tl.zeros((2048,), tl.float32)
        tl.store(tensor + first_step * size + at, zeros, at < steps * size)


@triton.jit
def _choose(
    products: Pointer, live: Tile, bias: Pointer, allowed: Pointer, classes: Scalar, last: Scalar
) -> tuple[Tile, Tile]:
    """The first best allowed id and its log-probability. The id is 0 at the `last` step, and for NaN."""
    ROWS: tl.constexpr = live.shape[0]
    SPAN: tl.constexpr = THREADS // ROWS
    top, total = tl.full((ROWS, SPAN), LOWEST, tl.float32), tl.zeros((ROWS, SPAN), tl.float32)
    best, best_ids = tl.full((ROWS, SPAN), float("-inf"), tl.float32), tl.zeros((ROWS, SPAN), tl.int32)
    end = tl.load(products, live, 0.0) + tl.load(bias).to(tl.float32)
    for first in tl.range(0, classes, SPAN, num_stages=1):
        candidates = first + tl.arange(0, SPAN)[None, :]
        exists = candidates < classes
        logits = tl.load(products + candidates, live & exists, 0.0) + load_for_all(
            bias + candidates, exists, top
        )
        logits = tl.where(exists, logits, float("-inf"))
        top, total = add_to_softmax(top, total, logits)
        wins = logits > best
        if allowed is not None:
            wins &= tl.load(allowed + candidates, exists, 0) != 0
        best, best_ids = tl.where(wins, logits, best), tl.where(wins, candidates, best_ids)
    highest, whole = finish_softmax(top, total)
    peak = tl.max(best, 1, keep_dims=True)
    ids = tl.min(tl.where(best == peak, best_ids, classes - 1), 1, keep_dims=True)
    ids = tl.where(last | (whole != whole), 0, ids)
    return ids, (tl.where(ids == 0, end, peak) - highest) - tl.log(whole)


@triton.jit(do_not_specialize=SIZES)
def attention_gru_greedy(
    out_ids: Pointer, log_probs: Pointer, states: Pointer, attention: Pointer,
    hidden: Pointer, logits: Pointer, products: Pointer, scores: Pointer,
    operands: tl.tuple, classifier_weight: Pointer, classifier_bias: Pointer, allowed: Pointer,
    batch: Scalar, steps: Scalar, columns: Scalar, classes: Scalar,
    ATTENTION: tl.constexpr, WIDTH: tl.constexpr, KEY_UNITS: tl.constexpr, UNITS: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, CLASSIFIER_TILE: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """`hidden`, `logits`, `products` and `scores` are scratch. `states` and `attention` may both be None."""
    first, owned, row = owned_rows(batch, ROWS)
    direction, units = tl.program_id(1).to(tl.int64), tl.arange(0, UNITS)[None, :]
    lead, all_steps = direction * batch + first, owned.to(tl.int64) * steps
    _clear(out_ids, lead * steps, all_steps, 1)
    _clear(log_probs, lead * steps, all_steps, 1)
    if states is not None:
        _clear(states, lead * steps, all_steps, WIDTH)
        _clear(attention, lead * steps, all_steps, columns)
    tl.debug_barrier()

    hidden, logits = hidden + lead * WIDTH, logits + lead * classes
    classifier_weight += direction * classes * WIDTH
    classifier_bias += direction * classes
    state, ids = tl.zeros((ROWS, UNITS), tl.float32), tl.zeros((ROWS, 1), tl.int32)
    going, unfinished = row < owned, owned
    # Not a `while` loop, for which Triton ignores `disable_licm`.
    for step in tl.range(steps, num_stages=1, disable_licm=True):
        if unfinished > 0:
            now, stored = (lead + row) * steps + step, (hidden, WIDTH, owned)
            state, _gates = advance(
                state, stored, step > 0, ids, going, operands, products, scores,
                None if states is None else (attention + now * columns, columns), None,
                batch, columns, classes, ATTENTION, WIDTH, KEY_UNITS, TILE, PRECISION,
            )  # fmt: skip
            tl.store(hidden + row * WIDTH + units, state, (row < owned) & (units < WIDTH))
            if states is not None:
                tl.store(states + now * WIDTH + units, state, going & (units < WIDTH))
            tl.debug_barrier()
            product(logits, stored, classifier_weight, classes, WIDTH, CLASSIFIER_TILE, PRECISION)
            tl.debug_barrier()
            ids, log_prob = _choose(
                logits + row * classes, going, classifier_bias, allowed, classes, step == steps - 1
            )
            tl.store(out_ids + now, ids, going)
            tl.store(log_probs + now, log_prob, going)
            going &= ids != 0
            unfinished = tl.sum(going.to(tl.int32))


def forward(keep: bool, columns: Tensor, allowed: Tensor | None, *arguments: Any) -> list[Tensor]:
    *weights, steps, details, dtype = arguments
    *cast, classifier_weight, classifier_bias = cast_inputs(columns, weights, dtype)
    (batch, count, width), (directions, classes) = columns.shape, classifier_bias.shape
    walked = (directions, batch, steps)
    ids = columns.new_empty(walked, dtype=torch.long)
    log_probs = columns.new_empty(walked, dtype=torch.float32)
    states, attention = (columns.new_empty((*walked, size if details else 0)) for size in (width, count))
    hidden = classifier_weight.new_empty((directions, batch, width))
    logits = log_probs.new_empty((directions, batch, classes))

    grid, constants = plan_decoder(cast[0], batch)
    # The paper's 37 classes would leave most of a whole tile empty.
    constants["CLASSIFIER_TILE"] = min(constants["TILE"], (64 if classes <= 64 else 128) * constants["UNITS"])
    launch(
        attention_gru_greedy, grid, ids, log_probs, *((states, attention) if details else (None, None)),
        hidden, logits, *step_scratch(cast[0], batch, count), prepare(cast),
        classifier_weight, classifier_bias, None if allowed is None else allowed.contiguous(),
        batch, steps, count, classes, **constants,
    )  # fmt: skip
    return [ids, log_probs, states, attention]
