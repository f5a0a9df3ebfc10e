"""Reading a label file. Its first lines say which format it has, and every later line is held to that."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from .json_labels import is_json_line, json_line, json_rows
from .rows import Row, find_columns, open_text

_Parser = Callable[[str], Row]
_Line = tuple[int, str]

_IMAGE = r".{0,4096}?\.(?i:jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|jp2|avif)"
_SPACED = re.compile(rf"({_IMAGE})(?:\s+(.*))?")
_SEPARATOR = re.compile(rf'{_IMAGE}"?(?:([,;])|\s|$)')
_ICDAR = re.compile(rf'({_IMAGE})\s*,\s*"(.*)"')
_ICDAR_START = re.compile(rf'{_IMAGE},(?:\s+"|".*\\".)')
_ICDAR_ESCAPE = re.compile(r'\\(["\\])')
_MJSYNTH = re.compile(r"((?:.*[/\\])?\d+_([^/\\]+)_(\d+)\.\w+)\s+(\d+)")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_BLANK = ' \t\n\x1a\xa0,;"'  # a spreadsheet saves an empty row as its separators
_FIRST_LINES = 50


def read_rows(path: Path, encoding: str = "utf-8") -> Iterator[Row]:
    """Yield (image path, label) as written. A line that does not fit raises ValueError with its number."""
    with open_text(path, encoding) as stream:
        start = list(islice(stream, _FIRST_LINES))
        if _is_json_document(path, next((line for line in start if line.strip()), "")):
            yield from json_rows(path, "".join(start) + stream.read())
            return
        numbered = enumerate(chain(start, stream), start=1)
        lines = ((number, line.strip(" \n")) for number, line in numbered if line.strip(_BLANK))
        parse, first = _choose_parser(path, list(islice(lines, _FIRST_LINES)))
        for number, line in chain(first, lines):
            try:
                yield parse(line)
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}") from None


def starts_with_image(line: str) -> bool:
    """Whether the line holds the name of an image file, and so is neither a header nor a title."""
    return _SEPARATOR.match(line) is not None


def _choose_parser(path: Path, first: list[_Line]) -> tuple[_Parser, list[_Line]]:
    """The parser for a file that starts with these lines, and those of them that are samples."""
    if not first or path.suffix.lower() == ".jsonl" or is_json_line(first[0][1]):
        return json_line, first
    if "\0" in first[0][1]:
        raise ValueError(f"{path}, line {first[0][0]}: not text; if it is a label file, name its encoding")
    for at, (number, line) in enumerate(first):
        if starts_with_image(line):
            break
        try:
            if parse := _under_header(line):
                return parse, first[at + 1 :]  # whatever is above a header is a title
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    for separator in "\t,;":
        if all(_is_label_then_image(line, separator) for _, line in first):
            return _table(separator, 1, 0, 2), first
    if all(re.fullmatch(_IMAGE, line) and "\t" not in line for _, line in first):
        raise ValueError(f"{path} lists images but no labels")
    number, opening = first[0]
    if not starts_with_image(opening) and any(starts_with_image(line) for _, line in first):
        raise ValueError(
            f"{path}, line {number}: {opening!r:.80} is neither a sample nor a header with known names, "
            "such as 'path' and 'label'"
        )
    return _without_header([line for _, line in first]), first


def _is_json_document(path: Path, opening: str) -> bool:
    looks_like_json = path.suffix.lower() == ".json" or re.match(r'\s*(\{\s*("|$)|\[\s*(\{|$))', opening)
    return bool(looks_like_json) and path.suffix.lower() != ".jsonl" and not is_json_line(opening)


def _under_header(line: str) -> _Parser | None:
    for separator in "\t,;":
        try:
            names = _cells(line, separator)
        except ValueError:
            continue
        if columns := find_columns(names):
            return _table(separator, *columns, len(names))
    return None


def _is_label_then_image(line: str, separator: str) -> bool:
    label, found, name = line.rpartition(separator)
    return bool(found) and starts_with_image(name) and not starts_with_image(label)


def _without_header(lines: list[str]) -> _Parser:
    if all(map(_mjsynth_match, lines[:3])):
        return _mjsynth
    found = _SEPARATOR.match(lines[0])
    if found and found[1] and "\t" not in found[0]:
        if _ICDAR_START.match(lines[0]):
            return _icdar
        spare = min(len(line) - len(line.rstrip(found[1])) for line in lines)  # a sheet's empty columns
        return _table(found[1], 0, 1, 2 + spare)
    return _list


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    if separator != "\t":
        try:
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise ValueError(
                f"bad quoting ({error}); a label is one line, with its own quotes doubled"
            ) from None
    # Between tabs a quote is usually part of the label, unless a spreadsheet has plainly been at it.
    cells = line.split("\t")
    all_quoted = _QUOTED.fullmatch(cells[0])
    return [
        quoted[1].replace('""', '"')
        if (quoted := _QUOTED.fullmatch(cell)) and (all_quoted or '""' in quoted[1])
        else cell
        for cell in cells
    ]


def _table(separator: str, image_column: int, label_column: int, width: int) -> _Parser:
    needed = max(image_column, label_column) + 1

    def parse(line: str) -> Row:
        cells = _cells(line, separator)
        if not needed <= len(cells) <= width:
            advice = f"; quote a label that holds {separator!r}" if len(cells) > width else ""
            raise ValueError(f"expected {width} columns, but found {len(cells)}{advice}")
        return cells[image_column].strip(), cells[label_column].strip()

    return parse


def _list(line: str) -> Row:
    """`path<TAB>label` or `path label`."""
    name, tab, label = line.partition("\t")
    if not tab or not label:
        if found := _SPACED.fullmatch(line.strip()):
            return found[1], found[2] or ""
        if not tab:
            raise ValueError(f"expected an image path and its label, but found {line!r:.80}")
    if "\t" in label or '"' in line or not name:
        name, label, *others = [*filter(None, _cells(line, "\t")), ""]
        if any(others):
            raise ValueError("found more than two columns; add a header that names the image and the label")
    return name.strip(), label.strip()


def _icdar(line: str) -> Row:
    if not (found := _ICDAR.fullmatch(line.strip())):
        raise ValueError(f'expected image, "label" as on the first line, but found {line!r:.80}')
    return found[1], _ICDAR_ESCAPE.sub(r"\1", found[2])


def _mjsynth_match(line: str) -> re.Match[str] | None:
    """MJSynth's second column is the word's index in its lexicon, which also ends the file name."""
    found = _MJSYNTH.fullmatch(line.strip())
    return found if found and found[3].lstrip("0") == found[4].lstrip("0") else None


def _mjsynth(line: str) -> Row:
    if not (found := _mjsynth_match(line)):
        raise ValueError(f"expected MJSynth's number_WORD_index.jpg and the index, but found {line!r:.80}")
    return found[1], found[2]
