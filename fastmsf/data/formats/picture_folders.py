"""Folders with no label file: each picture has a text file of its own, or its label is in its name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .annotated_photos import corner_row, has_corners
from .image_paths import image_in, is_image_name
from .layout import BLANK, Layout, Row, open_text
from .tables import spare_columns, split_loosely

_TEXT_NAMES = ("{stem}.gt.txt", "{stem}.txt", "{name}.txt", "gt_{stem}.txt")
_YOLO_BOX = re.compile(r"[0-9]+( [01]\.[0-9]+){4,}")


def pair_texts(folder: Path, names: list[str], layout: Layout) -> tuple[Path, dict[str, str]]:
    """The folder of the pictures, and the text file of each that has one among `names`, those in `folder`.

    Empty unless most of the text files are the labels of single pictures.
    """
    texts = {name.lower(): name for name in names if name.lower().endswith(".txt")}
    for home in filter(None, (folder, layout.root) if texts else ()):
        pairs = {}
        for picture in filter(is_image_name, names if home == folder else _listing(home)):
            wanted = (form.format(stem=picture.rpartition(".")[0], name=picture) for form in _TEXT_NAMES)
            if text := next(filter(None, (texts.get(name.lower()) for name in wanted)), None):
                pairs[picture] = text
        if 2 * len(pairs) >= len(texts):
            opening = opening_text(folder / min(pairs.values()), layout.encoding).partition("\n")[0]
            if not _YOLO_BOX.fullmatch(opening.strip()) and not ("\t" in opening and image_in(opening)):
                return home, pairs
    return folder, {}


def opening_text(file: Path, encoding: str) -> str:
    """The start of a file, to see what it may be."""
    try:
        with file.open(encoding=encoding, errors="replace") as stream:
            return stream.read(4096)
    except (OSError, UnicodeError):
        return ""


def folder_rows(folder: Path, layout: Layout, notes: list[str]) -> tuple[Path, Iterator[Row]]:
    """The folder of the pictures, and their rows."""
    names = _listing(folder)
    home, pairs = pair_texts(folder, names, layout)
    pictures = list(filter(is_image_name, names if home == folder else _listing(home)))
    if pairs:
        used = set(pairs.values())
        unused = [name for name in names if name.lower().endswith(".txt") and name not in used]
        _note(notes, folder, unused, "text files that have no picture")
        _note(
            notes, home, [name for name in pictures if name not in pairs], "pictures that have no text file"
        )
        return home, (row for name, text in pairs.items() for row in _text_rows(name, folder / text, layout))
    labels = {name: layout.label_in(name) for name in pictures}
    unmatched = [name for name, label in labels.items() if label is None]
    _note(notes, folder, unmatched, "pictures whose names do not match the label pattern")
    return folder, ((name, label) for name, label in labels.items() if label is not None)


def _listing(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208


def _note(notes: list[str], folder: Path, names: list[str], kind: str) -> None:
    if names:
        notes.append(f"passed over {kind}: {len(names):,} in {folder}, such as {names[0]}")


def _without_empty_columns(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """A spreadsheet fills every row out to the widest. One line alone may end in its label's own comma."""
    texts = [line for _, line in lines]
    if len(lines) < 2:
        return lines
    if len({len(split_loosely(line, ",")) for line in texts}) == 1:
        return [
            (number, line.rstrip(",") if has_corners(line.rstrip(",")) else line) for number, line in lines
        ]
    spare = spare_columns(texts, ",")
    return [(number, line[: len(line) - spare]) for number, line in lines]


def _text_rows(picture: str, file: Path, layout: Layout) -> list[Row]:
    with open_text(file, layout.encoding) as stream:
        lines = [
            (number, text) for number, line in enumerate(stream, 1) if (text := line.strip(" \t\n\x1a\xa0"))
        ]
    if is_photo := bool(lines) and has_corners(lines[0][1]):
        lines = [(number, line) for number, line in lines if line.strip(BLANK)]
        lines = _without_empty_columns(lines)
    rows: list[Row] = []
    for number, line in lines:
        try:
            if "\0" in line:
                raise ValueError("not text; if it is a label file, name its encoding")
            if is_photo:
                rows.append(corner_row(picture, len(rows) + 1, line))
            elif rows:
                raise ValueError("a label is one line, or each line is x1,y1,x2,y2,x3,y3,x4,y4,text")
            else:
                rows.append((picture, line))
        except ValueError as error:
            raise ValueError(f"{file}, line {number}: {error}") from None
    return rows or [(picture, "")]
