"""Parquet files, such as Hugging Face's, whose rows hold the pictures or their paths."""

import json
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from ...images import MissingImage, UnreadableImage
from .columns import choose_columns
from .image_paths import locate
from .layout import FIRST_ROWS, Layout, Source
from .packed_rows import PackedRows

_BYTES_CACHED = 256 << 20
_groups: OrderedDict[tuple[Path, int, str, int], Any] = OrderedDict()
"""The row groups that this process read last, since Parquet cannot give one row alone."""
_lock = threading.Lock()


def open_parquet(path: Path, layout: Layout, notes: list[str]) -> Source:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise ImportError(f'reading {path} needs pyarrow: install the "parquet" extra') from None
    try:
        with ParquetFile(path) as file:
            schema = file.schema_arrow
            stored = [field.name for field in schema if _holds_bytes(field.type)]
            plain = [field.name for field in schema if not field.type.num_fields and field.name not in stored]
            first = next(file.iter_batches(FIRST_ROWS, columns=plain, use_threads=False), None)
            rows = [
                [_shown(name, row, stored) for name in schema.names]
                for row in (first.to_pylist() if first else [])
            ]
            image, label = (schema.names[at] for at in choose_columns(schema.names, rows, layout))
            labels = _labels(file, label)
            if image in stored:
                return _StoredPictures(path, file.metadata, image, labels, layout.root or path.parent)
            names = _texts(file, image)
    except (pyarrow.ArrowException, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    return PackedRows(path, zip(names.to_pylist(), labels.to_pylist(), strict=True), layout.root, notes)


def _holds_bytes(kind: Any) -> bool:
    """Binary, or Hugging Face's image: a structure of `bytes` and `path`."""
    return "binary" in str(kind) and (not kind.num_fields or str(kind).startswith("struct<bytes"))


def _shown(name: str, row: dict[str, Any], stored: list[str]) -> str:
    """A cell as `choose_columns` should see it. Stored pictures win over a column of their old names."""
    value = row.get(name)
    if name in stored or value is None:
        return "stored.png" * (name in stored)
    return f"{value}." if stored else str(value)


def _texts(file: Any, name: str) -> Any:
    from pyarrow import large_string, types

    column = file.read([name], use_threads=False).column(0)
    if types.is_floating(column.type) or column.type.num_fields:
        raise ValueError(f"the column {name!r} must hold text, but holds {column.type}")
    return column.cast(large_string()).fill_null("").combine_chunks()


def _labels(file: Any, name: str) -> Any:
    from pyarrow import array

    labels = _texts(file, name)
    about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    feature = about.get("info", {}).get("features", {}).get(name)
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":  # numbers that stand for names
        names = {str(number): text for number, text in enumerate(feature.get("names", []))}
        return array([names.get(number, "") for number in labels.to_pylist()])
    return labels


class _StoredPictures:
    """Holds the labels, and reads the pictures a row group at a time."""

    def __init__(self, path: Path, metadata: Any, column: str, labels: Any, root: Path) -> None:
        self._path, self._metadata, self._column, self._labels, self._root = (
            path,
            metadata,
            column,
            labels,
            root,
        )
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        self._starts = [0, *accumulate(sizes)]
        self._version = path.stat().st_mtime_ns

    def __len__(self) -> int:
        return len(self._labels)

    def name(self, index: int) -> str:
        return f"{self._path}#{index + 1}"

    def label(self, index: int) -> str:
        return str(self._labels[index].as_py())

    def files(self) -> Iterator[str]:
        return iter(())

    def picture(self, index: int) -> bytes | str:
        group = bisect_right(self._starts, index) - 1
        with _lock:
            value = self._group(group)[index - self._starts[group]].as_py()
        if isinstance(value, dict):
            value = value["bytes"] or (value.get("path") and locate(self._root, value["path"]))
        if not isinstance(value, bytes | str):
            raise MissingImage("the row has no image")
        return value

    def _group(self, group: int) -> Any:
        from pyarrow import ArrowException
        from pyarrow.parquet import ParquetFile

        key = (self._path, self._version, self._column, group)
        if key not in _groups:
            try:
                # No thread of pyarrow's is used, since a forked worker has none.
                with ParquetFile(self._path, metadata=self._metadata, pre_buffer=False) as file:
                    _groups[key] = file.read_row_group(group, [self._column], use_threads=False).column(0)
            except (ArrowException, OSError) as error:
                raise UnreadableImage(f"its row group is damaged ({error})") from None
            held = sum(column.nbytes for column in _groups.values())
            while held > _BYTES_CACHED and len(_groups) > 1:
                held -= _groups.popitem(last=False)[1].nbytes
        _groups.move_to_end(key)
        return _groups[key]
