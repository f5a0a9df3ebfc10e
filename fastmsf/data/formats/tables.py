"""Lines that are split into columns by commas, semicolons, tabs or spaces."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from .layout import Row

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def split_line(line: str, separator: str, by_spreadsheet: Callable[[], bool] = lambda: False) -> list[str]:
    if separator == " ":
        return line.split()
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
        if (quoted := _QUOTED.fullmatch(cell.strip()))
        and (all_quoted or '""' in quoted[1] or ("," in quoted[1] and by_spreadsheet()))
        else cell
        for cell in cells
    ]


def split_loosely(line: str, separator: str) -> list[str]:
    """The cells of a line whose quoting may be bad, for telling what a file holds."""
    try:
        return split_line(line, separator)
    except ValueError:
        return line.split(separator)


def spare_columns(lines: Sequence[str], separator: str) -> int:
    """The empty columns that a spreadsheet leaves at the end of every line."""
    return min((len(line) - len(line.rstrip(separator)) for line in lines), default=0)


def quotes_as_a_spreadsheet(lines: Iterator[str]) -> bool:
    """Whether, between tabs, the cells with a comma or a quote are quoted and no others are."""
    for cell in (cell.strip() for line in lines if "," in line or '"' in line for cell in line.split("\t")):
        quoted = _QUOTED.fullmatch(cell)
        if bool(quoted) != any(sign in (quoted[1] if quoted else cell) for sign in ',"'):
            return False
    return True


@dataclass
class Table:
    """Parses lines of `width` columns. `lines` gives them all again, for when one line leaves a doubt."""

    separator: str
    image: int
    label: int
    width: int
    lines: Callable[[], Iterator[str]]
    has_header: bool = False
    label_was_named: bool = False

    def parse(self, line: str) -> Row:
        cells = line.split(self.separator)
        if len(cells) > self.width or '"' in line or self.separator == " ":
            cells = self._cells(line)
        if not max(self.image, self.label) < len(cells) <= self.width:
            advice = f"; quote a label that holds {self.separator!r}, or name its column with --label-column"
            advice *= len(cells) > self.width
            raise ValueError(f"expected {self.width} columns, but found {len(cells)}{advice}")
        return cells[self.image].strip(), cells[self.label].strip()

    def _cells(self, line: str) -> list[str]:
        if self.separator == "\t":
            cells = split_line(line, "\t", lambda: self._by_spreadsheet)
            return cells if any(map(str.strip, cells[self.width :])) else cells[: self.width]
        if self.label == self.width - 1 and (self.separator == " " or self._label_is_rest_of_line):
            return line.split(self.separator.strip() or None, self.width - 1)
        return split_line(line, self.separator)

    @cached_property
    def _by_spreadsheet(self) -> bool:
        return quotes_as_a_spreadsheet(self.lines())

    @cached_property
    def _label_is_rest_of_line(self) -> bool:
        """Whether the file is not CSV at all but quotes nothing, as EasyOCR's trainer expects."""
        if not (self.has_header or self.label_was_named):
            return False
        fitting = overflowing = 0
        for line in self.lines():
            cells = split_loosely(line, self.separator)
            if len(cells) <= line.count(self.separator) or line.startswith('"'):
                return False
            overflowing += any(cells[self.width :])
            fitting += len(cells) <= self.width
        # If no line fits, the header may just lack a column.
        return overflowing > 0 and (fitting > 0 or self.label_was_named)
