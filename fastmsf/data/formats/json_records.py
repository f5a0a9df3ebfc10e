"""Labels in JSON: a list of records, JSON Lines, MMOCR's `data_list` and docTR's mapping."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .annotated_photos import region_rows, regions_key
from .columns import choose_columns, image_column, is_label_name
from .image_paths import is_image_name
from .layout import FIRST_ROWS, Layout, Row

_DEEPEST = 16


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears more than once")
    return mapping


# A label saved as a number keeps the digits that were written.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_without_repeats).decode


def decode_line(line: str) -> Any:
    try:
        return _decode(line)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({getattr(error, 'msg', error)})") from None


def is_record(line: str, more_follow: bool) -> bool:
    """Whether a file's first line is one of JSON Lines, and not a whole document or a part of one."""
    try:
        value = decode_line(line)
    except ValueError:
        return False
    return isinstance(value, dict) and (more_follow or not _holds_records(value))


def _holds_records(document: dict[str, Any]) -> bool:
    if isinstance(document.get("data_list"), list) or any(map(is_image_name, document)):
        return True
    names_an_image = any(is_image_name(each) for values in _fields(document).values() for each in values)
    return not names_an_image and not any(map(is_label_name, document))


def document_rows(path: Path, text: str, layout: Layout) -> Iterator[Row]:
    """The rows of a whole JSON document."""
    try:
        document = _decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    if not isinstance(document, dict | list):
        raise ValueError(f"{path}: expected an object or a list of samples")
    records: Iterable[Any] = document
    if isinstance(document, dict):
        if not _holds_records(document):
            records = [document]
        elif isinstance(document.get("data_list"), list):
            records = document["data_list"]
        else:
            records = (
                {"path": name, **(value if isinstance(value, dict) else {"label": value})}
                for name, value in document.items()
            )
    return record_rows(enumerate(records, start=1), lambda record: record, layout, f"{path}, entry")


def record_rows(
    entries: Iterable[tuple[int, Any]], decode: Callable[[Any], Any], layout: Layout, place: str
) -> Iterator[Row]:
    """The rows of numbered entries. `place` and the number start each error."""
    number, entries = 0, iter(entries)
    try:
        first = []
        for number, entry in islice(entries, FIRST_ROWS):
            first.append((number, entry, _record(decode(entry))))
        if first:
            number = first[0][0]
            keys = Keys([record for *_, record in first], layout)
            for number, entry in chain((each[:2] for each in first), entries):  # noqa: B007 (for the error)
                yield from keys.rows(decode(entry))
    except ValueError as error:
        raise ValueError(f"{place} {number}: {error}") from None


class Keys:
    """Where records like `first` keep the image, and the label or the regions. Nested keys join with dots."""

    def __init__(self, first: list[Any], layout: Layout) -> None:
        fields = [_fields(_record(record)) for record in first]
        names = max((list(each) for each in fields), key=len)
        if any(name.endswith("original_width") for name in names):
            raise ValueError("Label Studio's boxes, in percent, are not read; give polygons in pixels")
        rows = [[each.get(name, [""])[0] for name in names] for each in fields]
        self._option = layout.label_column
        self._regions = next(filter(None, map(regions_key, first)), None)
        if self._regions:
            self._image, self._label = names[image_column(names, rows, layout.image_column)], ""
        else:
            self._image, self._label = (names[at] for at in choose_columns(names, rows, layout))

    def rows(self, record: Any) -> Iterable[Row]:
        name, label = _record(record).get(self._image), record.get(self._label)
        if isinstance(name, str) and isinstance(label, str):
            return [(name, label)]
        fields = _fields(record)
        image = self._image
        if image not in fields:  # such as in two files that were joined
            names = list(fields)
            image = names[image_column(names, [[values[0] for values in fields.values()]], None)]
        if self._regions:
            return region_rows(fields[image][0], record.get(self._regions) or [], self._option)
        known = (values for key, values in fields.items() if "." not in key and is_label_name(key))
        # An entry that nobody has labelled yet has an empty label, which is reported.
        labels = fields.get(self._label) or (
            self._label not in record and not self._option and next(known, None)
        )
        labels = list(dict.fromkeys(labels or [""]))
        if len(labels) > 1:
            raise ValueError(
                f"{self._label!r} must hold one label, but has {labels[0]!r:.40} and {labels[1]!r:.40}"
            )
        return [(name, labels[0]) for name in fields[image]]


def _record(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("expected an object with an image path and a label")
    return value


def _fields(record: dict[str, Any]) -> dict[str, list[str]]:
    """Every text in the record under its dotted key. The items of a list share the list's key."""
    fields = defaultdict(list)

    def gather(value: Any, key: str, depth: int) -> None:
        if isinstance(value, str):
            fields[key].append(value)
        elif isinstance(value, dict | list) and depth < _DEEPEST:
            for part, item in value.items() if isinstance(value, dict) else (("", item) for item in value):
                gather(item, f"{key}.{part}" if key and part else key or part, depth + 1)

    gather(record, "", 0)
    return dict(fields)
