"""From a data set to batches of uint8 pixels."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..charset import Tokenizer
from ..images import Preprocessing, open_image, to_unit_range
from .augment import augment as augment_images
from .dataset import WordDataset
from .skipped import SAMPLE_FAULTS, Skipped, UnusableSample, check_label

_VALUES_AT_ONCE = 1 << 20


class Batch(NamedTuple):
    """`pixels` is uint8 (len(labels), channels, height, width). A skipped sample has no row."""

    pixels: Tensor
    labels: list[str]
    skipped: list[Skipped]


def load_batch(
    dataset: WordDataset,
    indices: Iterable[int],
    preprocessing: Preprocessing,
    tokenizer: Tokenizer | None = None,
) -> Batch:
    """Decode and resize these samples. Crops of several widths are padded to the widest.

    Unreadable samples, empty labels, labels that `tokenizer` cannot spell and lines that the greatest of
    several widths cannot hold are returned in `skipped`.
    """
    crops, labels, skipped = [], [], []
    for index in indices:
        try:
            label = dataset.label(index)
            check_label(label, tokenizer)
            image = open_image(dataset.image(index)) if dataset.transform else dataset.image(index)
            if preprocessing.overflows(image.size):
                raise UnusableSample("line too long", f"{image.width}×{image.height} would be squeezed")
        except SAMPLE_FAULTS as fault:
            skipped.append(Skipped.because(fault, int(index), dataset.name(index)))
            continue
        crops.append(preprocessing.resize(image))
        labels.append(label)
    return Batch(torch.from_numpy(preprocessing.stack(crops)), labels, skipped)


def batch_loader(
    dataset: WordDataset,
    image_size: Preprocessing | tuple[int, int],
    channels: int = 1,
    *,
    batch_size: int = 256,
    tokenizer: Tokenizer | None = None,
    augment: bool = False,
    **options: Any,
) -> DataLoader[Any]:
    """A DataLoader of `Batch`es. `options` go to DataLoader: `shuffle`, `num_workers`, `sampler` and so on.

    `image_size` is a model's `preprocessing`, or one (height, width) for crops with `channels`.

    Pixels cross from workers and to the device as bytes, a quarter the size of floats. `augment` runs
    `fastmsf.data.augment` in the workers, seeded by `torch.manual_seed`; with a GPU, call it there instead.
    """
    indices: Any = range(len(dataset))
    given = image_size if isinstance(image_size, Preprocessing) else Preprocessing(image_size, channels)
    load = partial(load_batch, dataset, preprocessing=given, tokenizer=tokenizer)
    return DataLoader(
        indices, batch_size, collate_fn=partial(_augmented, load) if augment else load, **options
    )


def _augmented(load: Callable[[list[int]], Batch], indices: list[int]) -> Batch:
    batch = load(indices)
    # Pieces that stay in the CPU's cache go faster than the whole batch.
    pixels = batch.pixels
    for piece in pixels.split(max(16, _VALUES_AT_ONCE // math.prod(pixels.shape[1:]))) if len(pixels) else ():
        images = augment_images(to_unit_range(piece), torch.default_generator)
        piece.copy_(images.add_(1).mul_(127.5).round_())
    return batch
