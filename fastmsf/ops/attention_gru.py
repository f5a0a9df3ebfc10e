"""A GRU that attends to an encoder's columns: under teacher forcing, and decoding greedily.

e_ti = w · tanh(U R_{t-1} + V s_i + b)         α_t = softmax(e_t)
R_t  = GRU([Σ_i α_ti s_i, embedding(y_{t-1})], R_{t-1})         R_{-1} = 0
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .checks import check_floats, check_ids, check_shape, without_autocast
from .dispatch import Op
from .greedy import Greedy, greedy_walk, spoken_steps
from .recurrence import product_dtype, walk_obstacle
from .step_products import StepProduct


class Weights(NamedTuple):
    """Each is led by an axis of directions. Gates are in `nn.GRUCell`'s order: reset, update, new."""

    embedding: Tensor  # (classes, width)
    key_weight: Tensor  # V: (attention, width)
    key_bias: Tensor  # b: (attention,)
    query_weight: Tensor  # U: (attention, width)
    score_weight: Tensor  # w: (attention,)
    context_weight: Tensor  # (3 × width, width)
    symbol_weight: Tensor  # (3 × width, width)
    input_bias: Tensor  # (3 × width,)
    hidden_weight: Tensor  # (3 × width, width)
    hidden_bias: Tensor  # (3 × width,)


def attention_gru(columns: Tensor, previous: Tensor, weights: Weights) -> Tensor:
    """The state after each step: (directions, batch, steps, width), in the dtype of `columns`.

    Args:
        columns: (batch, columns, width), which all directions read.
        previous: (directions, batch, steps), the id before each step. Ids are clamped to the classes.
    """
    _check("attention_gru", columns, weights)
    check_ids("attention_gru", columns, previous=previous)
    check_shape("attention_gru", "previous", previous, weights.embedding.shape[0], columns.shape[0], "steps")
    return op(columns, previous, *weights, product_dtype(columns, *weights))


def attention_gru_greedy(
    columns: Tensor,
    weights: Weights,
    classifier_weight: Tensor,
    classifier_bias: Tensor,
    steps: int,
    allowed: Tensor | None = None,
    details: bool = True,
) -> Greedy:
    """Feed each direction its own best ids, from id 0. Only the states have a gradient.

    Args:
        classifier_weight, classifier_bias: (directions, classes, width) and (directions, classes).
        allowed: (classes,) booleans, the ids that may be chosen.
        details: False leaves the states and the attention empty, which saves filling them for all steps.
    """
    name, classifier = "attention_gru_greedy", (classifier_weight, classifier_bias)
    _check(name, columns, weights)
    check_floats(name, columns=columns, classifier_weight=classifier_weight, classifier_bias=classifier_bias)
    check_shape(name, "classifier_weight", classifier_weight, *weights.embedding.shape)
    check_shape(name, "classifier_bias", classifier_bias, *weights.embedding.shape[:2])
    if not isinstance(steps, int) or steps < 1:
        raise ValueError(f"{name}: steps must be a whole number from 1, but got {steps!r}")
    if allowed is not None:
        if not isinstance(allowed, Tensor) or allowed.dtype != torch.bool or allowed.device != columns.device:
            raise TypeError(f"{name}: allowed must be a tensor of booleans on device {columns.device}")
        check_shape(name, "allowed", allowed, classifier_bias.shape[1])
    dtype = product_dtype(columns, *weights, *classifier)
    arguments: tuple[Any, ...] = (columns, allowed, *weights, *classifier, steps, details, dtype)
    wants_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (columns, *weights))
    if not greedy_op.takes_kernels(*arguments):
        return Greedy(*greedy_reference(*arguments))
    with torch.no_grad():
        ids, log_probs, states, attention = greedy_op(*arguments)
    if wants_gradient and details:
        # The greedy kernel has no backward pass, so its ids are walked again as a teacher's.
        taught = op(columns, F.pad(ids[..., :-1], (1, 0)), *weights, dtype)
        states = torch.where(spoken_steps(ids)[..., None], taught, 0)
    return Greedy(ids, log_probs, states, attention)


def _check(name: str, columns: Tensor, weights: Weights) -> None:
    check_floats(name, columns=columns, **dict(zip(Weights._fields, weights, strict=True)))
    check_shape(name, "columns", columns, "batch", "columns", "width")
    width = columns.shape[2]
    check_shape(name, "embedding", weights.embedding, "directions", "classes", width)
    directions = weights.embedding.shape[0]
    check_shape(name, "key_weight", weights.key_weight, directions, "attention", width)
    attention, gates = weights.key_weight.shape[1], 3 * width
    shapes = [(attention,), (attention, width), (attention,)]
    shapes += [(gates, width), (gates, width), (gates,), (gates, width), (gates,)]
    for field, weight, shape in zip(Weights._fields[2:], weights[2:], shapes, strict=True):
        check_shape(name, field, weight, directions, *shape)


def stacked_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A linear layer for each direction, which is axis 0 of all three."""
    out = torch.baddbmm(bias[:, None], x.flatten(1, -2), weight.mT)
    return out.view(*x.shape[:-1], weight.shape[1])


class _Cell:
    """The reference's step, with all that does not change between steps done once."""

    def __init__(self, weights: Weights, dtype: torch.dtype) -> None:
        self.weights = Weights(weights.embedding, *[weight.to(dtype) for weight in weights[1:]])
        self.dtype = dtype
        directions, classes, self.width = weights.embedding.shape
        self.first_ids = torch.arange(0, directions * classes, classes, device=weights.embedding.device)
        # tanh x = 2 sigmoid(2 x) - 1, softmax ignores the constant, and a CPU's sigmoid is much quicker.
        self.query = StepProduct(2 * self.weights.query_weight.mT)
        self.score = StepProduct(2 * self.weights.score_weight[:, :, None], deferred=False)
        self.context_gates = StepProduct(self.weights.context_weight.mT)
        self.hidden_gates = StepProduct(self.weights.hidden_weight.mT)
        self.hidden_bias = self.weights.hidden_bias[:, None]

    def start(self, columns: Tensor) -> list[Tensor]:
        """The first state and the keys, led by (directions, batch), and the columns, led by (1, batch)."""
        columns = columns.to(self.dtype).contiguous()[None]
        for_each = columns.expand(len(self.first_ids), -1, -1, -1)
        keys = stacked_linear(for_each, 2 * self.weights.key_weight, 2 * self.weights.key_bias)
        return [keys.new_zeros(*keys.shape[:2], self.width), keys, columns]

    def symbol_gates(self, ids: Tensor) -> Tensor:
        """The input's share of the gates, for ids (directions, count)."""
        embedded = F.embedding(ids + self.first_ids[:, None], self.weights.embedding.flatten(0, 1))
        return stacked_linear(embedded.to(self.dtype), self.weights.symbol_weight, self.weights.input_bias)

    def step(
        self, symbol_gates: Tensor, state: Tensor, keys: Tensor, pool: StepProduct
    ) -> tuple[Tensor, Tensor]:
        """The next state, and the attention. `pool` multiplies by the columns, once for all directions."""
        mixed = (keys + self.query(state)[:, :, None]).sigmoid_()
        attention = self.score(mixed.flatten(1, 2)).view(keys.shape[:3]).softmax(2)
        context = pool(attention.transpose(0, 1)).transpose(0, 1)
        sizes = [2 * self.width, self.width]
        input_gates, input_new = self.context_gates(context, symbol_gates).split(sizes, 2)
        hidden_gates, hidden_new = self.hidden_gates(state, self.hidden_bias).split(sizes, 2)
        reset, update = (input_gates + hidden_gates).sigmoid().chunk(2, 2)
        return torch.lerp(torch.addcmul(input_new, reset, hidden_new).tanh(), state, update), attention


def reference(
    columns: Tensor, previous: Tensor,
    embedding: Tensor, key_weight: Tensor, key_bias: Tensor, query_weight: Tensor, score_weight: Tensor,
    context_weight: Tensor, symbol_weight: Tensor, input_bias: Tensor, hidden_weight: Tensor,
    hidden_bias: Tensor, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    weights = Weights(
        embedding, key_weight, key_bias, query_weight, score_weight,
        context_weight, symbol_weight, input_bias, hidden_weight, hidden_bias,
    )  # fmt: skip
    with without_autocast(columns):
        cell, states = _Cell(weights, dtype), []
        state, keys, values = cell.start(columns)
        pool, ids = StepProduct(values.squeeze(0)), previous.clamp(0, embedding.shape[1] - 1).mT
        for symbol_gates in cell.symbol_gates(ids.flatten(1)).unflatten(1, ids.shape[1:]).unbind(1):
            state, _ = cell.step(symbol_gates, state, keys, pool)
            states.append(state)
        return torch.stack(states, 2).to(columns.dtype)


def greedy_reference(
    columns: Tensor, allowed: Tensor | None,
    embedding: Tensor, key_weight: Tensor, key_bias: Tensor, query_weight: Tensor, score_weight: Tensor,
    context_weight: Tensor, symbol_weight: Tensor, input_bias: Tensor, hidden_weight: Tensor,
    hidden_bias: Tensor, classifier_weight: Tensor, classifier_bias: Tensor, steps: int, details: bool,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    weights = Weights(
        embedding, key_weight, key_bias, query_weight, score_weight,
        context_weight, symbol_weight, input_bias, hidden_weight, hidden_bias,
    )  # fmt: skip
    cell = _Cell(weights, dtype)
    bias, weight = classifier_bias.to(dtype)[:, None], classifier_weight.to(dtype).mT

    def step(_: int, ids: Tensor, carried: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        state, keys, values = carried
        state, attention = cell.step(cell.symbol_gates(ids), state, keys, StepProduct(values.squeeze(0)))
        return torch.baddbmm(bias, state, weight), state, attention, [state, keys, values]

    with without_autocast(columns):
        ids, log_probs, states, attention = greedy_walk(step, cell.start(columns), steps, allowed, details)
    return ids, log_probs.detach(), states.to(columns.dtype), attention.detach().to(columns.dtype)


def _unsupported(columns: Tensor, _: Any, embedding: Tensor, key_weight: Tensor, *others: Any) -> str | None:
    return walk_obstacle(others[-1], *key_weight.shape[1:])


op: Op[..., Tensor] = Op("attention_gru", reference, unsupported=_unsupported)
greedy_op: Op[..., tuple[Tensor, Tensor, Tensor, Tensor]] = Op(
    "attention_gru_greedy", greedy_reference, results=4, unsupported=_unsupported
)
