"""Sorting real crops by width, so that a batch has one width and little padding."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..charset import Tokenizer
from ..data import WordDataset
from ..data.dataset import spread
from ..data.loading import load_batch
from ..images import Preprocessing

_SURVEYED = 3_000


def crops_a_batch(size: int, preprocessing: Preprocessing, width: int) -> int:
    """As many as have the pixels of `size` crops of the narrowest width."""
    return max(size * preprocessing.widths[0] // width, 1)


def batch_widths(crops_an_epoch: Mapping[int, float], size: int, preprocessing: Preprocessing) -> list[int]:
    """The widths that batches take. Crops too few to fill a batch of their own join the next wider ones."""
    chosen, waiting = [], 0.0
    for width, crops in sorted(crops_an_epoch.items()):
        waiting += crops
        if waiting >= crops_a_batch(size, preprocessing, width) or width == max(crops_an_epoch):
            chosen.append(width)
            waiting = 0
    return chosen


def next_wider(widths: Sequence[int], width: Any) -> Any:
    """The first of `widths` that holds `width`, or else the widest. `width` may be an array."""
    return np.asarray(widths)[np.searchsorted(widths[:-1], width)]


class CropWidths:
    """The width that each crop of a set takes.

    A survey gives their shares. The rest are found from their headers when they are first drawn, so that a
    set of millions starts at once.
    """

    def __init__(self, dataset: WordDataset, preprocessing: Preprocessing, tokenizer: Tokenizer) -> None:
        self.dataset, self.preprocessing = dataset, preprocessing
        self.known = np.zeros(len(dataset), np.int16)
        surveyed = np.array(spread(len(dataset), _SURVEYED))
        for index in surveyed:
            batch = load_batch(dataset, [index], preprocessing, tokenizer)
            self.known[index] = batch.pixels.shape[3] * len(batch.labels)
        usable = Counter(filter(None, self.known[surveyed].tolist())) or Counter(preprocessing.widths[:1])
        # An unusable sample must still be drawn to be reported, and the commonest width has most spares.
        self.commonest: int = usable.most_common(1)[0][0]
        self.known[surveyed[self.known[surveyed] == 0]] = self.commonest
        self.shares = {
            width: count / len(surveyed) for width, count in Counter(self.known[surveyed].tolist()).items()
        }

    def of(self, indices: NDArray[np.int64]) -> NDArray[np.int16]:
        for index in indices[self.known[indices] == 0].tolist():
            self.known[index] = self._from_header(index)
        return self.known[indices]

    def _from_header(self, index: int) -> int:
        try:
            picture = self.dataset.picture(index)
            with Image.open(picture if isinstance(picture, str) else io.BytesIO(picture)) as image:
                return self.preprocessing.width_for(image.size)
        except Exception:  # loading it will give the reason
            return self.commonest
