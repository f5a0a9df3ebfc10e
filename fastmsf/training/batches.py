"""Training batches. Each depends only on the seed, the step and the rank, which makes resuming exact."""

import signal
from collections.abc import Generator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from ..data import WordDataset, describe_skipped
from ..data.loading import Batch, load_batch
from ..data.synth import SyntheticWords
from ..images.preprocessing import PADDING
from ..models import Recogniser

_ENDLESS = 2**62
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_CROPS_PER_PADDED_CROP = 16
_DRAWS_BEFORE_GIVING_UP = 5_000


class Batches:
    """Mixes `sources` by `weights`. A batch is its `Batch` and how many leading rows are real crops."""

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
        real = [len(source) for source in sources if isinstance(source, WordDataset)]
        self.real_samples = sum(real)
        if not weights:  # every real crop equally often, and synthetic words as often as all of them
            weights = [len(s) if isinstance(s, WordDataset) else max(self.real_samples, 1) for s in sources]
        mixed = sorted(
            zip(sources, weights, strict=True), key=lambda pair: isinstance(pair[0], SyntheticWords)
        )
        self.sources = [source for source, _ in mixed]
        self.weights = [Fraction(weight) for _, weight in mixed]
        self.real_share = float(sum(self.weights[: len(real)]) / sum(self.weights))
        self.size, self.seed, self.rank, self.ranks = size, seed, rank, ranks
        self.tokenizer, self.preprocessing = model.tokenizer, model.preprocessing

    def __getitem__(self, step: int) -> tuple[Batch, int]:
        number = step * self.ranks + self.rank
        if self.preprocessing.any_width and isinstance(self.sources[0], SyntheticWords):
            return self._synthetic(self.sources[0], step, number), 0
        starts, ends = self._drawn(number * self.size), self._drawn((number + 1) * self.size)
        parts, real = [], 0
        for index, (source, start, end) in enumerate(zip(self.sources, starts, ends, strict=True)):
            if start == end:
                continue
            if isinstance(source, WordDataset):
                parts += self._real(source, index, np.arange(start, end))
                real += end - start
            else:
                parts.append(
                    Batch(
                        *source.batch(
                            number, end - start, self.preprocessing.image_size, self.preprocessing.channels
                        ),
                        [],
                    )
                )
        pixels = torch.cat([part.pixels for part in parts])
        labels = [label for part in parts for label in part.labels]
        return Batch(pixels, labels, [sample for part in parts for sample in part.skipped]), real

    def _synthetic(self, source: SyntheticWords, step: int, number: int) -> Batch:
        """Crops of one width, which all ranks share, with about as many pixels as `size` words have."""
        shares = source.width_shares(self.preprocessing)
        widths, (height, narrowest) = list(shares), self.preprocessing.image_size
        # Multiples of the golden ratio spread each width evenly over the steps.
        at = int(np.searchsorted(np.cumsum([*shares.values()])[:-1], step * _GOLDEN_RATIO % 1, side="right"))
        width, channels = widths[at], self.preprocessing.channels
        count = max(self.size * narrowest // width, 1)
        # A few narrower crops, padded as `preprocess` pads them, teach that padding holds no text.
        padded = min(count // _CROPS_PER_PADDED_CROP + 1, count - 1) if at and step % 2 else 0
        pixels, labels = source.batch(2 * number, count - padded, (height, width), channels, any_width=True)
        if padded:
            narrower = widths[step // 2 % at]
            extra, more = source.batch(2 * number + 1, padded, (height, narrower), channels, any_width=True)
            extra = torch.nn.functional.pad(extra, (0, width - narrower), value=PADDING)
            pixels, labels = torch.cat([pixels, extra]), labels + more
        return Batch(pixels, labels, [])

    def _drawn(self, total: int) -> list[int]:
        """How many of the run's first `total` samples each source gives."""
        counts = []
        for index, weight in enumerate(self.weights):
            counts.append(int(total * weight / sum(self.weights[index:])))
            total -= counts[-1]
        return counts

    def _real(self, dataset: WordDataset, source: int, positions: NDArray[Any]) -> list[Batch]:
        """The samples at `positions` in the source's endless shuffle, with spares for the unusable."""
        indices = shuffled(positions, len(dataset), (self.seed, source))
        spares = np.random.default_rng((self.seed, source, int(positions[0])))
        parts, missing, fruitless = [], len(positions), 0
        while missing:
            parts.append(load_batch(dataset, indices.tolist(), self.preprocessing, self.tokenizer))
            fruitless = 0 if parts[-1].labels else fruitless + missing
            if fruitless > _DRAWS_BEFORE_GIVING_UP:
                reasons = describe_skipped(sorted({sample for part in parts for sample in part.skipped}), 2)
                raise ValueError("\n".join([f"found no usable sample in {dataset!r}", *reasons]))
            missing -= len(parts[-1].labels)
            indices = spares.integers(len(dataset), size=missing)
        return parts

    def stream(self, start: int, workers: int, pin: bool) -> Generator[tuple[Batch, int], None, None]:
        """The batches from step `start` on. Close it to stop the workers."""
        loader: DataLoader[Any] = DataLoader(
            range(start, _ENDLESS),  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=self.__getitem__,  # type: ignore[arg-type]
            num_workers=workers,
            pin_memory=pin,
            worker_init_fn=_leave_signals_to_the_parent,
            generator=torch.Generator(),
        )
        batches = iter(loader)
        try:
            yield from batches
        finally:
            if workers:  # a traceback can keep the iterator alive, and these workers outlive SIGTERM
                batches._shutdown_workers()  # type: ignore[attr-defined]


def _leave_signals_to_the_parent(_: int) -> None:
    """Ctrl-C and schedulers signal every process, and the parent must finish its step to save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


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
