"""Label files in JSON: MMOCR's, docTR's, a list of records, and JSON Lines."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from .rows import Row, find_columns


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears more than once")
    return mapping


# A label saved as a number keeps the digits that were written.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_without_repeats).decode
_find_columns = lru_cache(maxsize=16)(find_columns)


def json_rows(path: Path, text: str) -> Iterator[Row]:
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
        if isinstance(document.get("data_list"), list):
            records = document["data_list"]
        else:
            records = ({"path": name, "label": label} for name, label in document.items())
    for number, record in enumerate(records, start=1):
        try:
            yield _row(record)
        except ValueError as error:
            raise ValueError(f"{path}, entry {number}: {error}") from None


def json_line(line: str) -> Row:
    """The row in one line of JSON Lines."""
    try:
        return _row(_decode(line))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({getattr(error, 'msg', error)})") from None


def is_json_line(line: str) -> bool:
    try:
        json_line(line)
    except ValueError:
        return False
    return True


def _row(record: Any) -> Row:
    if not isinstance(record, dict):
        raise ValueError("expected an object with an image path and a label")
    if "instances" in record:
        words = record["instances"]
        if not isinstance(words, list) or len(words) != 1 or not isinstance(words[0], dict):
            raise ValueError("'instances' must hold exactly one word; these may be detection labels")
        record = {**record, "text": words[0].get("text")}
    keys = tuple(record)
    if (columns := _find_columns(keys)) is None:
        raise ValueError(f"expected keys such as 'filename' and 'text', but found {list(keys[:8])}")
    name, label = record[keys[columns[0]]], record[keys[columns[1]]]
    if not isinstance(name, str) or not isinstance(label, str):
        raise ValueError(f"a path and a label must be text, but got {name!r:.60} and {label!r:.60}")
    return name, label
