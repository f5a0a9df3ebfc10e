"""What every label format shares: rows of (image path, label), their columns, and where the images are."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

Row = tuple[str, str]

# Surest first: a table with both `filename` and `id` means the former.
_IMAGE_COLUMNS = (
    *("imagepath", "imgpath", "filepath", "path", "filename", "imagefilename", "imagefile", "imgfile"),
    *("imagename", "imgname", "fname", "file", "image", "img", "images", "imageid", "name", "id"),
)
_LABEL_COLUMNS = (
    *("label", "labels", "text", "transcription", "transcript", "word", "words"),
    *("groundtruth", "gt", "gttext", "truth", "identity", "annotation"),
)
_IMAGE_FOLDERS = ("", "images", "imgs")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open a text file past its byte-order mark, and name the line if it is not in `encoding`."""
    try:
        with path.open(encoding=encoding) as stream:
            if stream.read(1) != "\ufeff":
                stream.seek(0)
            yield stream
    except UnicodeError as error:
        with path.open(encoding=encoding, errors="replace") as stream:
            line = next((number for number, text in enumerate(stream, 1) if "\ufffd" in text), 1)
        raise ValueError(
            f"{path}, line {line}: not {encoding} ({getattr(error, 'reason', error)}); "
            "save it as UTF-8 or name its encoding"
        ) from None


def find_columns(names: Sequence[str]) -> tuple[int, int] | None:
    """The positions of the image and the label among a header's names, or None if either is absent."""
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    image = next((name for name in _IMAGE_COLUMNS if name in plain), None)
    labels = [at for at, name in enumerate(plain) if name in _LABEL_COLUMNS]
    if image is None or not labels:
        return None
    images = [at for at, name in enumerate(plain) if name == image]
    for role, found in (("label", labels), ("image", images)):
        if len(found) > 1:
            raise ValueError(
                f"{names[found[0]]!r} and {names[found[1]]!r} could each be the {role}; rename one"
            )
    return images[0], labels[0]


def locate(root: Path, name: str) -> str:
    """The file that a row names."""
    return os.path.join(root, name.replace("\\", "/").removeprefix("./"))  # noqa: PTH118 (Path is slow)


def find_root(folder: Path, names: Sequence[str]) -> Path:
    """Where images are when no root is given: beside the labels, or in `images/` or `imgs/` there."""
    roots = [folder / name for name in _IMAGE_FOLDERS]
    return max(roots, key=lambda root: sum(os.path.isfile(locate(root, name)) for name in names))  # noqa: PTH113
