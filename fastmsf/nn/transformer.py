"""MSRN's three multi-head attention blocks: MHA2 among cells, and the decoder's MHA1 and MHA3."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops.checks import accumulation_dtype, without_autocast
from ..ops.greedy import Greedy, exports_a_loop, greedy_walk
from .position import position_code

_HEAD_WIDTH = 32
# Residual branches start small, so that training needs little warm-up.
_STARTING_GAIN = 0.25


def _split_heads(x: Tensor, parts: int) -> Sequence[Tensor]:
    """(batch, length, parts × width) to `parts` tensors (batch, heads, length, head width)."""
    heads = x.shape[2] // (parts * _HEAD_WIDTH)
    return [part.unflatten(2, (heads, _HEAD_WIDTH)).transpose(1, 2) for part in x.chunk(parts, 2)]


def _weighted_values(
    queries: Tensor, keys: Tensor, values: Tensor, causal: bool, seen: Tensor | None
) -> Tensor:
    # PyTorch's CPU kernel is several times faster in float32 than in half precision.
    dtype = accumulation_dtype(values) if values.is_cpu else values.dtype
    with without_autocast(values):
        found = F.scaled_dot_product_attention(
            queries.to(dtype), keys.to(dtype), values.to(dtype), seen, is_causal=causal
        )
    return found.to(values.dtype)


def _branch_end(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=_STARTING_GAIN * inputs**-0.5)
    nn.init.zeros_(layer.bias)
    return layer


class Attention(nn.Module):
    """A pre-norm residual attention block, in two halves so that keys and values can be cached.

    Args:
        parts: 3 to project queries, keys and values; 1 for queries alone.
    """

    def __init__(self, width: int, parts: int = 3) -> None:
        super().__init__()
        self.parts = parts
        self.norm = nn.LayerNorm(width)
        self.inward = nn.Linear(width, parts * width)
        self.outward = _branch_end(width, width)

    def project(self, x: Tensor) -> Sequence[Tensor]:
        return _split_heads(self.inward(self.norm(x)), self.parts)

    def attend(
        self,
        x: Tensor,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        causal: bool = False,
        seen: Tensor | None = None,
    ) -> Tensor:
        found = _weighted_values(queries, keys, values, causal, seen)
        out: Tensor = x + self.outward(found.transpose(1, 2).flatten(2))
        return out

    def forward(self, x: Tensor, causal: bool = False) -> Tensor:
        queries, keys, values = self.project(x)
        return self.attend(x, queries, keys, values, causal)


class CellContext(nn.Module):
    """A feature map to cells (batch, rows, columns, width) that know their place and, by MHA2, each other.

    MHA2 does not depend on the characters, so it runs once here, where the CTC head gains from it too.
    """

    position: Tensor

    def __init__(self, channels: int, width: int, rows: int, columns: int, mha2: bool) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(channels, width), nn.LayerNorm(width))
        self.mha2 = Attention(width) if mha2 else None
        self.norm = nn.LayerNorm(width)
        # Words run across, so columns get three quarters of the code.
        down, across = position_code(rows, width // 4), position_code(columns, width - width // 4)
        position = torch.cat([across.expand(rows, -1, -1), down[:, None].expand(-1, columns, -1)], 2)
        self.register_buffer("position", position, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        cells = (self.embed(features.permute(0, 2, 3, 1)) + self.position).flatten(1, 2)
        if self.mha2 is not None:
            cells = self.mha2(cells)
        out: Tensor = self.norm(cells).unflatten(1, self.position.shape[:2])
        return out


class TransformerDecoder(nn.Module):
    """MHA1 among the characters so far, MHA3 from characters to cells, a feed-forward layer, a classifier."""

    symbol_axes: ClassVar[dict[str, int]] = {
        "embedding.weight": 0,
        "classifier.weight": 0,
        "classifier.bias": 0,
    }
    directions = 1
    position: Tensor

    def __init__(self, classes: int, width: int, hidden: int, steps: int, mha1: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes, width)
        nn.init.normal_(self.embedding.weight, std=0.5)
        self.mha1 = Attention(width) if mha1 else None
        self.memory = nn.Linear(width, 2 * width)
        self.mha3 = Attention(width, parts=1)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), _branch_end(hidden, width)
        )
        self.norm = nn.LayerNorm(width)
        self.classifier = nn.Linear(width, classes)
        self.register_buffer("position", position_code(steps, width), persistent=False)

    @property
    def symbol_table(self) -> Tensor:
        return self.embedding.weight

    def forward(self, cells: Tensor, previous: Tensor) -> Tensor:
        """Logits (1, batch, steps, classes), given the ids before each step."""
        x = self.embedding(previous[0]) + self.position[: previous.shape[2]]
        if self.mha1 is not None:
            x = self.mha1(x, causal=True)
        return self.classify(self._look(x, *self._remember(cells))[0])[None]

    def classify(self, states: Tensor) -> Tensor:
        logits: Tensor = self.classifier(states)
        return logits

    def greedy(
        self, cells: Tensor, steps: int, allowed: Tensor | None, directions: int, details: bool = True
    ) -> Greedy:
        """Decode with cached keys and values. The attention is MHA3's, averaged over its heads."""
        return greedy_walk(
            self._step, [part[None] for part in self._remember(cells)], steps, allowed, details
        )

    def _step(
        self, position: Any, previous: Tensor, carried: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        cell_keys, cell_values, *cache = (part[0] for part in carried)
        code = self.position.index_select(0, position[None]) if exports_a_loop() else self.position[position]
        x = (self.embedding(previous[0]) + code)[:, None]
        if self.mha1 is not None:
            query, *fresh = self.mha1.project(x)
            cache, seen = self._extend(cache, fresh, position)
            x = self.mha1.attend(x, query, cache[0], cache[1], seen=seen)
        state, query = self._look(x, cell_keys, cell_values)
        attention = (query @ cell_keys.mT * _HEAD_WIDTH**-0.5).softmax(3).mean(1)
        state, attention = state.transpose(0, 1), attention.transpose(0, 1)
        return self.classify(state), state, attention, [*carried[:2], *(part[None] for part in cache)]

    def _extend(
        self, cache: list[Tensor], fresh: list[Tensor], position: Any
    ) -> tuple[list[Tensor], Tensor | None]:
        """MHA1's keys and values with this step's added, and which of them count, unless all do."""
        if not exports_a_loop():
            return [torch.cat(pair, 2) for pair in zip(cache, fresh, strict=True)] if cache else fresh, None
        # A loop's shapes are fixed, so the cache has room for every step.
        step = torch.arange(len(self.position), device=position.device)[:, None]
        cache = [
            torch.where(step == position, new, old) for old, new in zip(cache or fresh, fresh, strict=True)
        ]
        return cache, (step <= position).T

    def _remember(self, cells: Tensor) -> Sequence[Tensor]:
        """MHA3's keys and values."""
        return [part.contiguous() for part in _split_heads(self.memory(cells.flatten(1, 2)), 2)]

    def _look(self, x: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """What the classifier sees after MHA3 and the feed-forward layer, and MHA3's queries."""
        (queries,) = self.mha3.project(x)
        x = self.mha3.attend(x, queries, keys, values)
        return self.norm(x + self.feed_forward(x)), queries
