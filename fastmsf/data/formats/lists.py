"""Lines of an image and then its label: PaddleOCR's, ICDAR's and MJSynth's."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from .image_paths import IMAGE_NAME
from .layout import Layout, Row
from .tables import split_line

ICDAR_START = re.compile(rf'{IMAGE_NAME},(?:\s+"|".*\\".)')

RESAVED_ICDAR_START = re.compile(rf'{IMAGE_NAME}," ""')

_SPACED = re.compile(rf"({IMAGE_NAME})(?:\s+(.*))?")
_ICDAR = re.compile(rf'({IMAGE_NAME})\s*,\s*"(.*)"')
_ICDAR_ESCAPE = re.compile(r'\\(["\\])')
_MJSYNTH = re.compile(r"((?:.*[/\\])?\d+_([^/\\]+)_(\d+)\.\w+)\s+(\d+)")
_MJSYNTH_FOLDERS = re.compile(r"\.[/\\]\d+[/\\]\d+[/\\][^/\\]+$")
_LINES_THAT_SHOW_AN_ORDER = 4


def plain_row(by_spreadsheet: Callable[[], bool], line: str) -> Row:
    """`path<TAB>label` or `path label`."""
    name, tab, label = line.partition("\t")
    if not tab or not label:
        if found := _SPACED.fullmatch(line.strip()):
            return found[1], found[2] or ""
        if not tab:
            raise ValueError(
                f"expected an image path and its label, but found {line!r:.80}; "
                "if the line has other columns, number them with --image-column and --label-column"
            )
    if "\t" in label or '"' in line or not name:
        name, label, *others = [*filter(None, split_line(line, "\t", by_spreadsheet)), "", ""]
        if any(map(str.strip, others)):
            raise ValueError("found more than two columns; number the label's with --label-column")
    return name.strip(), label.strip()


def icdar_row(line: str) -> Row:
    if not (found := _ICDAR.fullmatch(line.strip())):
        raise ValueError(f'expected image, "label" as on the first line, but found {line!r:.80}')
    return found[1], _ICDAR_ESCAPE.sub(r"\1", found[2])


def resaved_icdar_row(line: str) -> Row:
    """A spreadsheet splits ICDAR's line at every comma, and saves the quotes as part of its cells."""
    return icdar_row(",".join(split_line(line, ",")).rstrip(","))


def row_by_pattern(layout: Layout, line: str) -> Row:
    """An image whose label is in its name, and perhaps an index after it."""
    name = found[1] if (found := _SPACED.fullmatch(line.strip())) else line
    if (label := layout.label_in(name)) is None:
        raise ValueError(f"the label pattern does not match {name!r:.80}")
    return name, label


def mjsynth_row(line: str) -> Row:
    if not (found := _mjsynth_match(line)):
        raise ValueError(f"expected MJSynth's number_WORD_index.jpg and the index, but found {line!r:.80}")
    return found[1], found[2]


def has_mjsynth_shape(lines: Sequence[str]) -> bool:
    return all(map(_mjsynth_match, lines))


def is_mjsynth(lines: Sequence[str]) -> bool:
    """Whether the second column of lines in MJSynth's shape is an index, not the label. Raises in doubt."""
    matches = [*filter(None, map(_mjsynth_match, lines))]
    lexicon = sorted({(int(found[4][:18]), found[2].lower()) for found in matches})
    words = [word for _, word in lexicon]
    has_tabs = "\t" in lines[0]
    if not has_tabs and all(_MJSYNTH_FOLDERS.match(found[1]) for found in matches):
        return True
    if len(set(words)) < len(words):  # in a lexicon, a word has one index
        return False
    is_alphabetical = (
        len(words) >= _LINES_THAT_SHOW_AN_ORDER
        and 2 * sum(map(str.isalpha, words)) > len(words)
        and all(earlier < later for earlier, later in pairwise(words))
    )
    if is_alphabetical != has_tabs:
        return is_alphabetical
    raise ValueError(
        f"the label could be {matches[0][4]!r} or, as in MJSynth, {matches[0][2]!r}; give --label-column 2 "
        "for the first, or --label-pattern '[0-9]+_(.+)_[0-9]+' for the second"
    )


def _mjsynth_match(line: str) -> re.Match[str] | None:
    """MJSynth's second column is the word's index in its lexicon, which also ends the file name."""
    found = _MJSYNTH.fullmatch(line.strip())
    return found if found and found[3].lstrip("0") == found[4].lstrip("0") else None
