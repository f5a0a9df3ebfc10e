"""ARN's decoder: a GRU that attends to the encoder's columns."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from ..ops.attention_gru import Weights, attention_gru, attention_gru_greedy, stacked_linear
from ..ops.greedy import Greedy
from .position import position_code

# Periods of at most 100 columns: a line of any length then holds only phases that training has shown.
_SLOWEST_RATE = 16.0


class AttentionDecoder(nn.Module):
    """One decoder for each reading direction, with their parameters stacked as `Weights` describes.

    With `codes_position`, it adds a periodic position code to the columns, to step along a line by.
    """

    symbol_axes: ClassVar[dict[str, int]] = {"embedding": 1, "classifier_weight": 1, "classifier_bias": 1}

    def __init__(
        self, classes: int, width: int, attention: int, directions: int, codes_position: bool = False
    ) -> None:
        super().__init__()
        self.directions, self.codes_position = directions, codes_position

        def stacked(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(directions, *shape).uniform_(-(width**-0.5), width**-0.5))

        self.embedding = nn.Parameter(torch.randn(directions, classes, width))
        self.key_weight, self.key_bias = stacked(attention, width), stacked(attention)  # V and b
        self.query_weight = stacked(attention, width)  # U
        self.score_weight = stacked(attention)  # w
        self.context_weight, self.symbol_weight = stacked(3 * width, width), stacked(3 * width, width)
        self.input_bias = stacked(3 * width)
        self.hidden_weight, self.hidden_bias = stacked(3 * width, width), stacked(3 * width)
        self.classifier_weight, self.classifier_bias = stacked(classes, width), stacked(classes)

    @property
    def symbol_table(self) -> Tensor:
        return self.embedding

    def forward(self, cells: Tensor, previous: Tensor) -> Tensor:
        """Logits (directions, batch, steps, classes), given the ids before each step."""
        return self.classify(attention_gru(self._columns(cells), previous, self._weights(len(previous))))

    def classify(self, states: Tensor) -> Tensor:
        return stacked_linear(states, *self._first(len(states), "classifier_weight", "classifier_bias"))

    def greedy(
        self, cells: Tensor, steps: int, allowed: Tensor | None, directions: int, details: bool = True
    ) -> Greedy:
        """Decode with the first `directions` decoders."""
        weight, bias = self._first(directions, "classifier_weight", "classifier_bias")
        return attention_gru_greedy(
            self._columns(cells), self._weights(directions), weight, bias, steps, allowed, details
        )

    def _columns(self, cells: Tensor) -> Tensor:
        columns = cells.flatten(1, 2)
        if not self.codes_position:
            return columns
        code = position_code(columns.shape[1], columns.shape[2], _SLOWEST_RATE, columns.device)
        return columns.add(code.to(columns.dtype), alpha=0.5)

    def _weights(self, directions: int) -> Weights:
        return Weights(*self._first(directions, *Weights._fields))

    def _first(self, directions: int, *names: str) -> list[Tensor]:
        parameters = [getattr(self, name) for name in names]
        # Even a slice of everything would cost launches in the backward pass.
        return parameters if directions == self.directions else [each[:directions] for each in parameters]
