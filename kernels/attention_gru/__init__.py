"""The attention GRU decoder under teacher forcing: all steps of all directions in one walk (see `walk`).

    hidden, query = [W_hh; U] h        input = table[id] + attend(query)          (see `additive_attention`)
    r, z = σ(input + hidden)           n = tanh(input + r hidden)                 h' = n + z (h - n)

`table` is each class's embedding times its weight. A program owns 1, 4 or 8 rows of one direction. With width
W, attention A and N columns, a step in either pass reads (A + 3 W) (W + N rows) values from L2: 712 KiB
for 4 rows at W = A = 256 and N = 25 in bf16, and 562 KiB for one. The state is carried in float32.
The backward walk saves the gates' gradients, and each weight's gradient is a matrix product after it.

With two directions there are five launches forward and seventeen backward, for any sizes.
W and A are at most 256; float64 is not taken.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..common import cdiv, launch, power_of_two
from ..walk import plan
from ..walk.copies import copy_all, multiply, shaped_like
from .additive_attention import ALIGNMENT
from .backward_pass import attention_gru_backward, attention_keys_backward
from .forward_pass import attention_gru_forward


def plan_decoder(recurrent_weight: Tensor, batch: int) -> tuple[tuple[int, int], dict[str, Any]]:
    grid, constants = plan(recurrent_weight, batch, (1, 4, 8), fill=True)
    attention = recurrent_weight.shape[1] - 3 * recurrent_weight.shape[2]
    return grid, constants | {"ATTENTION": attention, "KEY_UNITS": power_of_two(attention)}


def cast_inputs(columns: Tensor, weights: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Contiguous copies in `dtype`: [W_hh; U] as one matrix, the columns, and then the other weights."""
    query_weight, hidden_weight = weights[3], weights[8]
    others = [columns, *weights[:3], *weights[4:8], *weights[9:]]
    directions, gates, width = hidden_weight.shape
    recurrent = columns.new_empty((directions, gates + query_weight.shape[1], width), dtype=dtype)
    copies = [other.new_empty(other.shape, dtype=dtype) for other in others]
    copy_all(
        [*copies, *recurrent[:, :gates], *recurrent[:, gates:]], [*others, *hidden_weight, *query_weight]
    )
    return [recurrent, *copies]


def prepare(cast: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The `operands` of `advance`, from `cast_inputs`."""
    recurrent_weight, columns, embedding, key_weight, key_bias, score_weight = cast[:6]
    context_weight, symbol_weight, input_bias, hidden_bias = cast[6:]
    flat = columns.flatten(0, 1)
    keys = multiply(flat, key_weight.flatten(0, 1).T, key_bias.flatten())
    projected = multiply(flat.expand(len(embedding), -1, -1), context_weight.mT)
    table = multiply(embedding, symbol_weight.mT, input_bias[:, None])
    return keys, projected, table, recurrent_weight, score_weight, hidden_bias


def step_scratch(recurrent_weight: Tensor, batch: int, columns: int) -> list[Tensor]:
    """The `products` and `scores` of `advance`."""
    directions, outputs, _ = recurrent_weight.shape
    sizes = (outputs, 2 * _padded(columns))
    return [recurrent_weight.new_empty((directions, batch, size), dtype=torch.float32) for size in sizes]


def _padded(columns: int) -> int:
    return cdiv(columns, ALIGNMENT.value) * int(ALIGNMENT.value)


def forward(keep: bool, columns: Tensor, previous: Tensor, *arguments: Any) -> list[Tensor]:
    cast = cast_inputs(columns, arguments[:-1], arguments[-1])
    operands = prepare(cast)
    keys, projected, table, recurrent_weight = operands[:4]
    (batch, count, width), walked = columns.shape, previous.shape
    out, hidden = columns.new_empty((*walked, width)), keys.new_empty((*walked, width))
    grid, constants = plan_decoder(recurrent_weight, batch)
    sizes = (_padded(count), recurrent_weight.shape[1] - 3 * width, 4 * width)  # attention, queries, gates
    saved = [keys.new_empty((*walked, size)) for size in sizes] if keep else []
    launch(
        attention_gru_forward, grid, out, hidden, *(saved or (None, None, None)),
        *step_scratch(recurrent_weight, batch, count), operands,
        previous, *previous.stride(), batch, walked[2], count, table.shape[1], **constants,
    )  # fmt: skip
    return [out, hidden, *saved, keys, projected, *cast] if keep else [out]


def backward(
    grad: Tensor, kept: list[Tensor], needs: list[bool], columns: Tensor, previous: Tensor, *arguments: Any
) -> list[Tensor | None]:
    hidden, attention, queries, gates, keys, projected, recurrent_weight, cast_columns, embedding = kept[:9]
    key_weight, _, score_weight, context_weight, symbol_weight = kept[9:14]
    (batch, count, width), (directions, _, steps) = columns.shape, previous.shape
    classes, key_width = embedding.shape[1], key_weight.shape[1]

    grad_inputs = keys.new_empty((directions, batch * steps, 3 * width))
    grad_products = keys.new_empty((directions, batch * steps, 3 * width + key_width))
    grad_scores = torch.empty_like(attention, dtype=torch.float32)
    grid, constants = plan_decoder(recurrent_weight, batch)
    sizes = (width, constants["ROWS"] * count)
    carried, scratch = (grad_scores.new_empty((directions, batch, size)) for size in sizes)
    launch(
        attention_gru_backward, grid, grad_inputs, grad_products, grad_scores, carried, scratch,
        grad, grad.stride(), hidden, attention, queries, gates,
        keys, projected, recurrent_weight, score_weight, batch, steps, count, **constants,
    )  # fmt: skip

    programs = batch * cdiv(count, 4)
    grad_keys, partial_sums = torch.empty_like(keys), grad_scores.new_empty((directions, programs, key_width))
    # A product with this sums each class's gradient in a fixed order. Padding keeps it on the matrix units.
    one_hot = keys.new_zeros((directions, batch * steps, cdiv(classes, 8) * 8))
    launch(
        attention_keys_backward, (programs, directions), grad_keys, partial_sums, grad_scores, keys, queries,
        score_weight, one_hot, one_hot.shape[2], previous, *previous.stride(), batch, steps, count, classes,
        ATTENTION=key_width, KEY_UNITS=constants["KEY_UNITS"], num_warps=1,
    )  # fmt: skip
    by_row = grad_inputs.view(directions * batch, steps, 3 * width)
    grad_projected = multiply(attention.flatten(0, 1)[..., :count].mT, by_row).view(projected.shape)

    grad_flat = multiply(grad_keys, key_weight.flatten(0, 1))
    for own_grad, own_weight in zip(grad_projected, context_weight, strict=True):
        grad_flat.addmm_(own_grad, own_weight)
    grads: list[Tensor | tuple[Tensor, ...]] = [grad_flat]
    if any(needs[2:]):
        flat, halves = cast_columns.flatten(0, 1), [3 * width, key_width]
        grad_table = multiply(one_hot.mT, grad_inputs)[:, :classes]
        grad_hidden_weight, grad_query_weight = multiply(grad_products.mT, hidden.flatten(1, 2)).split(
            halves, 1
        )
        # The keys' bias moves the sum as a query does.
        grad_hidden_bias, grad_key_bias = grad_products.sum(1, dtype=torch.float32).split(halves, 1)
        grads += [
            multiply(grad_table, symbol_weight),
            multiply(grad_keys.T, flat),
            grad_key_bias.unbind(),
            grad_query_weight.unbind(),
            partial_sums.sum(1),
            multiply(grad_projected.mT, flat.expand(directions, -1, -1)),
            multiply(grad_table.mT, embedding),
            grad_table.sum(1, dtype=torch.float32),
            grad_hidden_weight.unbind(),
            grad_hidden_bias.unbind(),
        ]
    grad_columns, *grad_weights = shaped_like([columns, *arguments][: len(grads)], grads)
    return [grad_columns, None, *grad_weights]
