"""Training batches. Each depends only on the seed, the step and the rank, which makes resuming exact."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data import WordDataset, describe_skipped
from ..data.loading import Batch, load_batch
from ..data.synth import SyntheticWords
from ..images.preprocessing import PADDING
from ..models import Recogniser
from .widths import CropWidths, batch_widths, crops_a_batch, next_wider

_PADDED_SHARE = 0.04
_DRAWS_BEFORE_GIVING_UP = 5_000


class Batches:
    """Mixes `sources` by `weights`. A batch is its `Batch` and how many leading rows are real crops.

    For a model of any width, all ranks' batches of one step have one width, and the pixels of `size` words.
    """

    def __init__(
        self,
        sources: Sequence[WordDataset | SyntheticWords],
        weights: Sequence[float],
        model: Recogniser,
        size: int,
        seed: int,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self.size, self.seed, self.rank, self.ranks = size, seed, rank, ranks
        self.tokenizer, self.preprocessing = model.tokenizer, model.preprocessing
        real = [len(source) for source in sources if isinstance(source, WordDataset)]
        if not weights:  # every real crop equally often, and synthetic words as often as all of them
            weights = [len(s) if isinstance(s, WordDataset) else max(sum(real), 1) for s in sources]
        mixed = sorted(
            zip(sources, weights, strict=True), key=lambda pair: isinstance(pair[0], SyntheticWords)
        )
        self.sources, weights = [source for source, _ in mixed], [weight for _, weight in mixed]
        self.crop_widths = {
            index: CropWidths(source, self.preprocessing, self.tokenizer)
            for index, source in enumerate(self.sources)
            if isinstance(source, WordDataset) and self.preprocessing.any_width
        }
        own_shares = list(map(self._width_shares, range(len(sources))))
        crops_a_weight = Fraction(sum(real)) / sum(map(Fraction, weights[: len(real)] or [1]))
        crops: dict[int, float] = defaultdict(float)
        for weight, shares in zip(weights, own_shares, strict=True):
            for width, share in shares.items():
                crops[width] += float(crops_a_weight * weight * share)
        self.widths = batch_widths(crops, size, self.preprocessing) if real else sorted(crops)
        self.shares: list[dict[int, float]] = [defaultdict(float) for _ in sources]
        """For each source, the share of its crops that goes to batches of each width."""
        for gathered, shares in zip(self.shares, own_shares, strict=True):
            for width, share in shares.items():
                gathered[int(next_wider(self.widths, width))] += share
        self.mixes = {
            width: [
                Fraction(weight * shares.get(width, 0))
                for weight, shares in zip(weights, self.shares, strict=True)
            ]
            for width in self.widths
        }
        self.frequencies = [sum(mix) / Fraction(self._count(width)) for width, mix in self.mixes.items()]
        self.steps_an_epoch = float(crops_a_weight * sum(self.frequencies) / ranks)

    def __getitem__(self, step: int) -> tuple[Batch, int]:
        turns = zip(
            self.widths, _quotas(self.frequencies, step), _quotas(self.frequencies, step + 1), strict=True
        )
        width, turn = next((width, before) for width, before, after in turns if after > before)
        number, count = turn * self.ranks + self.rank, self._count(width)
        starts, ends = (_quotas(self.mixes[width], each * count) for each in (number, number + 1))
        parts, real = [], 0
        for index, (source, start, end) in enumerate(zip(self.sources, starts, ends, strict=True)):
            if start == end:
                continue
            if isinstance(source, WordDataset):
                parts += self._real(source, index, width, start, end)
                real += end - start
            else:
                parts += self._drawn(source, step * self.ranks + self.rank, end - start, width)
        # A crop that the survey missed can be wider than any that it saw.
        width = max(width, *[part.pixels.shape[3] for part in parts])
        pixels = torch.cat([_padded(part.pixels, width) for part in parts])
        labels = [label for part in parts for label in part.labels]
        return Batch(pixels, labels, [sample for part in parts for sample in part.skipped]), real

    def _count(self, width: int) -> int:
        return crops_a_batch(self.size, self.preprocessing, width)

    def _width_shares(self, index: int) -> dict[int, float]:
        """The share of a source's crops that has each width."""
        source = self.sources[index]
        if not self.preprocessing.any_width:
            return {self.preprocessing.widths[0]: 1}
        if isinstance(source, WordDataset):
            return self.crop_widths[index].shares
        crops = {
            width: share * self._count(width)
            for width, share in source.width_shares(self.preprocessing).items()
        }
        return {width: count / sum(crops.values()) for width, count in crops.items()}

    def _drawn(self, source: SyntheticWords, number: int, count: int, width: int) -> list[Batch]:
        """A few narrower crops among them, padded as `preprocess` pads, teach that padding holds no text."""
        height, channels = self.preprocessing.height, self.preprocessing.channels
        if not self.preprocessing.any_width:
            return [Batch(*source.batch(number, count, (height, width), channels), [])]
        *narrower, width = [each for each in source.width_shares(self.preprocessing) if each <= width]
        random = np.random.default_rng((self.seed, number))
        counts = {width: count}
        if narrower:
            padded = int(random.binomial(count, _PADDED_SHARE))
            counts = {width: count - padded, int(random.choice(narrower)): padded}
        return [
            Batch(*source.batch(2 * number + part, crops, (height, own), channels, any_width=True), [])
            for part, (own, crops) in enumerate(counts.items())
        ]

    def _real(self, dataset: WordDataset, source: int, width: int, start: int, end: int) -> list[Batch]:
        """The samples of this width from `start` to `end` of the source's endless shuffle, and spares."""
        share, missing = self.shares[source][width], end - start
        if share < 1:  # the stretch of the shuffle that holds about that many
            start, end = int(start / share), int(end / share)
        indices = shuffled(np.arange(start, end), len(dataset), (self.seed, source))
        spares = np.random.default_rng((self.seed, source, start))
        parts, fruitless = [], 0
        while missing:
            if source in self.crop_widths:
                goes_to = next_wider(sorted(self.shares[source]), self.crop_widths[source].of(indices))
                indices = indices[goes_to == width][:missing]
            parts.append(load_batch(dataset, indices.tolist(), self.preprocessing, self.tokenizer))
            fruitless = 0 if parts[-1].labels else fruitless + missing
            if fruitless > _DRAWS_BEFORE_GIVING_UP:
                reasons = describe_skipped(sorted({sample for part in parts for sample in part.skipped}), 2)
                raise ValueError("\n".join([f"found no usable sample in {dataset!r}", *reasons]))
            missing -= len(parts[-1].labels)
            indices = spares.integers(len(dataset), size=math.ceil(missing / min(share, 1)))
        return parts


def _quotas(weights: Sequence[Fraction], total: int) -> list[int]:
    """How many of the first `total` turns each weight gets. One turn more adds one to one of them."""
    counts = []
    for index, weight in enumerate(weights):
        counts.append(int(total * weight / sum(weights[index:])) if weight else 0)
        total -= counts[-1]
    return counts


def _padded(pixels: Tensor, width: int) -> Tensor:
    missing = width - pixels.shape[3]
    return torch.nn.functional.pad(pixels, (0, missing), value=PADDING) if missing else pixels


def shuffled(positions: NDArray[Any], size: int, seed: tuple[int, ...]) -> NDArray[np.int64]:
    """Indices at `positions` in a fresh permutation of `size` for each epoch, with no table in memory.

    A Feistel network permutes the next power of four, and is repeated on values that land past `size`.
    """
    epochs, indices = np.divmod(positions.astype(np.uint64), np.uint64(size))
    keys = np.random.SeedSequence(seed).generate_state(6, np.uint64)[:, None] + (epochs << np.uint64(32))
    bits = np.uint64(max(((size - 1).bit_length() + 1) // 2, 3))
    mask = (np.uint64(1) << bits) - np.uint64(1)
    pending = np.arange(len(indices))
    while len(pending):
        left, right = indices[pending] >> bits, indices[pending] & mask
        for key in keys[:, pending]:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ ((mixed >> np.uint64(32)) & mask)
        indices[pending] = (left << bits) | right
        pending = pending[indices[pending] >= size]
    return indices.astype(np.int64)
