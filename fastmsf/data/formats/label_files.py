"""Reading a label file. Its first lines say which format it has, and every later line is held to that."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, dropwhile, islice
from pathlib import Path

from . import lists
from .annotated_photos import holds_regions, region_rows
from .columns import choose_columns, is_number, names_both
from .image_paths import IMAGE_NAME, image_in, is_image_name
from .json_records import decode_line, document_rows, is_record, record_rows
from .layout import BLANK, FIRST_ROWS, Layout, Row, open_text
from .tables import Table, quotes_as_a_spreadsheet, spare_columns, split_loosely

_Parser = Callable[[str], Row]
_Line = tuple[int, str]

_COMMENT = re.compile(r"#([\s#=-]|$)")
_INDICES = re.compile(r"[0-9]{1,6}( [0-9]{1,6})*")
_DICTIONARY = re.compile(r"(?i).*(dict|char|keys|vocab|alphabet).*\.txt")


def read_rows(path: Path, layout: Layout | None = None) -> Iterator[Row]:
    """The rows as written. A line that does not fit raises ValueError with its number."""
    layout = layout or Layout()
    lines = _lines(path, layout.encoding)
    first = list(islice(lines, FIRST_ROWS))
    if not first:
        return iter(())
    number, opening = first[0]
    if "\0" in opening:
        raise ValueError(f"{path}, line {number}: not text; if it is a label file, name its encoding")
    suffix = path.suffix.lower()
    looks_like_json = suffix in (".json", ".jsonl") or re.match(r'\s*(\{\s*("|$)|\[\s*(\{|$))', opening)
    if (suffix == ".jsonl" and opening[0] != "[") or (looks_like_json and is_record(opening, len(first) > 1)):
        return record_rows(chain(first, lines), decode_line, layout, f"{path}, line")
    if looks_like_json:
        with open_text(path, layout.encoding) as stream:
            text = stream.read()
        return document_rows(path, text, layout)
    parse, first = _choose_parser(path, first, layout)
    are_photos = any(holds_regions(line.partition("\t")[2]) for _, line in first)
    _refuse_indices(path, [row[1] for row in _parsed(path, first, parse, are_photos)], layout)
    return _parsed(path, chain(first, lines), parse, are_photos)


def _lines(path: Path, encoding: str) -> Iterator[_Line]:
    with open_text(path, encoding) as stream:
        for number, line in enumerate(stream, start=1):
            if line.strip(BLANK):
                yield number, line.strip(" \n")


def _parsed(path: Path, lines: Iterable[_Line], parse: _Parser, are_photos: bool) -> Iterator[Row]:
    """A cell may hold JSON: a list of images that share the label, or a list of a photo's regions."""
    for number, line in lines:
        try:
            if "[" not in line and not are_photos:
                yield parse(line)
                continue
            name, label = parse(line)
            if are_photos := are_photos or holds_regions(label):
                yield from region_rows(name, decode_line(label), None)
            elif name.startswith('["'):
                yield from ((str(each), label) for each in decode_line(name))
            else:
                yield name, label
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None


def _choose_parser(path: Path, first: list[_Line], layout: Layout) -> tuple[_Parser, list[_Line]]:
    """The parser for a file that starts with these lines, and those of them that are samples."""

    def lines_from(start: int) -> Callable[[], Iterator[str]]:
        return lambda: (line for number, line in _lines(path, layout.encoding) if number >= start)

    number = first[0][0]
    try:
        for at, (number, line) in enumerate(first):
            if image_in(line):
                break
            below = [line for _, line in first[at + 1 :]]
            if table := _under_header(line, below, layout, lines_from(number + 1)):
                return table.parse, first[at + 1 :]  # whatever is above a header is a title
        first = list(dropwhile(lambda line: _COMMENT.match(line[1]), first)) or first
        number = first[0][0]
        return _without_header([line for _, line in first], layout, lines_from(number)), first
    except ValueError as error:
        raise ValueError(f"{path}, line {number}: {error}") from None


def _under_header(
    line: str, below: list[str], layout: Layout, lines: Callable[[], Iterator[str]]
) -> Table | None:
    for separator in "\t,; ":
        names = split_loosely(line, separator)
        if len(names) < 2:
            continue
        rows = [split_loosely(row, separator) for row in below]
        if separator == " ":  # any title has spaces
            is_header = (
                len(names) == 2 and names_both(names, layout) and not any("\t" in row for row in below)
            )
        else:
            is_header = names_both(names, layout) or (bool(rows) and _heads_images(names, rows[0]))
        if is_header:
            width = len(names)
            if rows and min(map(len, rows)) > width:
                width += min(spare_columns(below, separator), min(map(len, rows)) - width)
            columns = choose_columns(names, rows, layout)
            return Table(separator, *columns, width, lines, True, layout.label_column is not None)
    return None


def _heads_images(names: list[str], row: list[str]) -> bool:
    """Whether a word, and not the name of a file without its suffix, stands above an image."""
    pairs = zip(names, row, strict=False)
    return len(row) > 1 and any(
        is_image_name(cell.strip()) and re.fullmatch(r"[^\d./\\]+", name) for name, cell in pairs
    )


def _without_header(first: list[str], layout: Layout, lines: Callable[[], Iterator[str]]) -> _Parser:
    image, label = (
        option if is_number(option) else None for option in (layout.image_column, layout.label_column)
    )
    if image or label:
        image = image or (None if image_in(first[0]) else "1")
        return _numbered(first, replace(layout, image_column=image, label_column=label), lines).parse
    for separator in "\t,;":
        if all(_is_label_then_image(line, separator) for line in first):
            return Table(separator, 1, 0, 2, lines).parse
    only_images = all(re.fullmatch(IMAGE_NAME, line) and "\t" not in line for line in first)
    if layout.label_pattern and (only_images or lists.has_mjsynth_shape(first)):
        return partial(lists.row_by_pattern, layout)
    if only_images:
        raise ValueError("the file lists images but no labels; if names hold them, give --label-pattern")
    if not (found := image_in(first[0])) and any(map(image_in, first)):
        raise ValueError(f"{first[0]!r:.80} is neither a sample nor a header, such as 'path,label'")
    if lists.has_mjsynth_shape(first) and lists.is_mjsynth(first):
        return lists.mjsynth_row
    if found and found[1] and "\t" not in found[0] and not first[0].lstrip('"').startswith('["'):
        if all(map(lists.RESAVED_ICDAR_START.match, first)):
            return lists.resaved_icdar_row
        if lists.ICDAR_START.match(first[0]):
            return lists.icdar_row
        return Table(found[1], 0, 1, 2 + spare_columns(first, found[1]), lines).parse
    for separator in ",;" if len(first) > 1 else "":
        if all(re.match(rf"{IMAGE_NAME} +{separator} *[\w\"]", line) for line in first):
            return Table(separator, 0, 1, 2, lines).parse
    return partial(lists.plain_row, cache(lambda: quotes_as_a_spreadsheet(lines())))


def _numbered(first: list[str], layout: Layout, lines: Callable[[], Iterator[str]]) -> Table:
    """A table whose columns the user has numbered."""
    found = image_in(first[0])
    # Beside a spaced image, a comma belongs to the label.
    is_spaced = found and not found[1] and found.end() < len(first[0])
    separator = next(
        (each for each in ("\t" if is_spaced else "\t,;") if all(each in line for line in first)), " "
    )
    rows = [split_loosely(line, separator) for line in first]
    width = min(map(len, rows))
    columns = choose_columns([str(number + 1) for number in range(width)], rows, layout)
    return Table(separator, *columns, width, lines, label_was_named=True)


def _is_label_then_image(line: str, separator: str) -> bool:
    label, found, name = line.rpartition(separator)
    return bool(found and image_in(name) and not image_in(label))


def _refuse_indices(path: Path, labels: list[str], layout: Layout) -> None:
    """Some trainers store each label as the row numbers of its symbols in a dictionary."""
    if not all(map(_INDICES.fullmatch, labels)) or 2 * sum(" " in label for label in labels) <= len(labels):
        return
    highest = max(int(number) for label in labels for number in label.split())
    for file in sorted(path.parent.glob("*.txt")):
        if file != path and _DICTIONARY.fullmatch(file.name):
            symbols = file.read_text(encoding=layout.encoding, errors="replace").splitlines()
            if highest <= len(symbols) and 2 * sum(len(each.strip()) <= 1 for each in symbols) > len(symbols):
                raise ValueError(
                    f"{path}: labels such as {labels[0]!r:.60} look like row numbers of {file.name}; "
                    f"write them out as text or, if the numbers are the text, move that file elsewhere"
                )
