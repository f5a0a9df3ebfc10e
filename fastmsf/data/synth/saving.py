"""Synthetic words as image files."""

import io
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from ..._plumbing.files import output_folder
from .source import SyntheticWords

BATCH_SIZE = 128
LABEL_FILE = "gt.txt"


def encoded_samples(
    source: SyntheticWords, image_size: tuple[int, int], channels: int
) -> Iterator[tuple[bytes, str]]:
    """Endless (PNG, label) pairs."""
    for index in count():
        pixels, labels = source.batch(index, BATCH_SIZE, image_size, channels)
        for image, label in zip(pixels.permute(0, 2, 3, 1).squeeze(3).numpy(), labels, strict=True):
            encoded = io.BytesIO()
            Image.fromarray(image).save(encoded, "PNG", compress_level=1)
            yield encoded.getvalue(), label


def write_folder(folder: Path, samples: Iterable[tuple[bytes, str]], *, overwrite: bool = False) -> None:
    """Write (PNG, label) pairs as images/ and gt.txt. `overwrite` replaces only files of the same names.

    Nothing in `folder` changes until every sample is on disk, and gt.txt never describes other images.
    """
    with output_folder(folder, overwrite), TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        staged = Path(temporary)
        (staged / "images").mkdir()
        with (staged / LABEL_FILE).open("w", encoding="utf-8", newline="\n") as labels:
            for number, (image, label) in enumerate(samples):
                name = f"images/synth-{number:07d}.png"
                (staged / name).write_bytes(image)
                labels.write(f"{name}\t{label}\n")
        (folder / "images").mkdir(exist_ok=True)
        (folder / LABEL_FILE).unlink(missing_ok=True)
        for file in [*(staged / "images").iterdir(), staged / LABEL_FILE]:
            file.replace(folder / file.relative_to(staged))
