"""Synthetic words as image files."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from ..._plumbing.files import UNFINISHED, output_folder
from .source import SyntheticWords

BATCH_SIZE = 128
_PIXELS_A_BATCH = BATCH_SIZE * 64 * 256
LABEL_FILE = "gt.txt"


def encoded_samples(
    source: SyntheticWords, count: int, image_size: tuple[int, int], channels: int
) -> Iterator[tuple[bytes, str]]:
    """`count` (PNG, label) pairs. A smaller count gives the first ones of a larger."""
    size = min(max(_PIXELS_A_BATCH // max(image_size[0] * image_size[1], 1), 1), BATCH_SIZE)
    for index, start in enumerate(range(0, count, size)):
        pixels, labels = source.batch(index, size, image_size, channels)
        images = pixels.permute(0, 2, 3, 1).squeeze(3).numpy()
        for image, label in zip(images, labels[: count - start], strict=False):
            encoded = io.BytesIO()
            Image.fromarray(image).save(encoded, "PNG", compress_level=1)
            yield encoded.getvalue(), label


def write_folder(folder: Path, samples: Iterable[tuple[bytes, str]], *, overwrite: bool = False) -> None:
    """Write (PNG, label) pairs as images/ and gt.txt. `overwrite` replaces only files of the same names.

    Nothing in `folder` changes until every sample is on disk, and gt.txt never describes other images.
    """
    with output_folder(folder, overwrite), TemporaryDirectory(prefix=UNFINISHED, dir=folder) as temporary:
        staged = Path(temporary)
        (staged / "images").mkdir()
        # Under another name, so that what a killed run leaves is not taken for a data set.
        with (staged / "rows").open("w", encoding="utf-8", newline="\n") as labels:
            for number, (image, label) in enumerate(samples):
                name = f"images/synth-{number:07d}.png"
                (staged / name).write_bytes(image)
                labels.write(f"{name}\t{label}\n")
        (folder / "images").mkdir(exist_ok=True)
        (folder / LABEL_FILE).unlink(missing_ok=True)
        for file in list((staged / "images").iterdir()):
            file.replace(folder / "images" / file.name)
        (staged / "rows").replace(folder / LABEL_FILE)
