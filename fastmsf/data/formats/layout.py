"""What every format shares: the user's options, rows, and the interface of an opened set."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TextIO

from PIL import Image

Row = tuple[str, ...]
"""An image's path as written and its label. A region of a photo has its outline as a third part."""

BLANK = ' \t\n\x1a\xa0,;"'
"""All that an empty row may hold: a spreadsheet saves one as its separators."""
FIRST_ROWS = 50
"""How many rows decide a file's format."""


@dataclass(frozen=True)
class Layout:
    """What the user has said about the files. `WordDataset` describes each option."""

    root: Path | None = None
    encoding: str = "utf-8"
    image_column: str | None = None
    label_column: str | None = None
    label_pattern: str | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
            re.compile(self.label_pattern or "")
        except LookupError:
            raise ValueError(f"{self.encoding!r} is not a known text encoding") from None
        except re.error as error:
            raise ValueError(f"the label pattern {self.label_pattern!r} is not valid: {error}") from None
        if self.root and not self.root.is_dir():
            raise NotADirectoryError(f"the image root {self.root} is not a folder")

    def label_in(self, name: str) -> str | None:
        """The label that the pattern finds in this file name, or None if it does not match."""
        stem = Path(name.replace("\\", "/")).stem
        if not (found := re.fullmatch(self.label_pattern or "", stem)):
            return None
        return found["label" if "label" in found.re.groupindex else min(found.re.groups, 1)] or ""


class Source(Protocol):
    """One opened set."""

    def __len__(self) -> int: ...
    def name(self, index: int) -> str: ...
    def label(self, index: int) -> str: ...
    def picture(self, index: int) -> bytes | str | Image.Image: ...
    def files(self) -> Iterator[str]: ...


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
