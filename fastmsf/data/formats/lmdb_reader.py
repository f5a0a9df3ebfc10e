"""Samples from an LMDB in the field's layout: `num-samples`, `image-000000001`, `label-000000001`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import lmdb

from ...images import MissingImage
from ..skipped import UNREADABLE_LABEL, UnusableSample
from .image_paths import find_root, locate
from .json_records import Keys, decode_line
from .layout import Layout, Row
from .lmdb_integrity import check_whole

DATA_FILE = "data.mdb"
COUNT_KEY = b"num-samples"
IMAGE_KEY = b"image-%09d"
LABEL_KEY = b"label-%09d"


class _Database:
    """A process's one handle on a file, since py-lmdb refuses a second. It survives fork and pickle."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open()

    def _open(self) -> None:
        try:
            # With locking on, a reader writes a lock file beside the data and at most 126 can read.
            self._environment = lmdb.open(
                str(self.path), subdir=False, readonly=True, lock=False, readahead=False
            )
        except lmdb.Error as error:
            raise ValueError(f"cannot open {self.path}: {error}") from None
        self._process = os.getpid()

    def get(self, key: bytes) -> bytes | None:
        if self._process != os.getpid():
            self._environment.close()  # inherited from the parent, and in the way until it is closed
            self._open()
        try:
            with self._environment.begin() as transaction:
                return transaction.get(key)
        except lmdb.Error as error:
            raise ValueError(f"{self.path} is damaged: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_database, (self.path,)


_databases: WeakValueDictionary[tuple[int, int], _Database] = WeakValueDictionary()


def _shared_database(path: Path) -> _Database:
    check_whole(path)
    status = path.stat()
    identity = (status.st_dev, status.st_ino)
    if (database := _databases.get(identity)) is None:
        database = _databases[identity] = _Database(path)
    return database


class LmdbReader:
    """Reads nothing ahead, so opening takes the same time and memory at any size."""

    def __init__(self, path: Path, layout: Layout, notes: list[str]) -> None:
        self.path = path
        self._encoding = layout.encoding
        self._database = database = _shared_database(path)
        count = database.get(COUNT_KEY)
        if count is None or not count.strip().isdigit():
            raise ValueError(f"{path} has no valid 'num-samples' key: it is unfinished, or not word crops")
        self._count = int(count)
        self._first = 1 if database.get(LABEL_KEY % 0) is None else 0
        if database.get(LABEL_KEY % (self._first + self._count)) is not None:
            notes.append(f"{path} holds more samples than its 'num-samples' ({self._count:,}) admits")
        # MMOCR can store a line of JSON as each label and leave the images on disk.
        self._root: Path | None = None
        first_label = database.get(LABEL_KEY % self._first) or b""
        if first_label.startswith(b"{") and database.get(IMAGE_KEY % self._first) is None:
            try:
                self._keys = Keys([decode_line(self._text(0))], layout)
            except ValueError as error:
                raise ValueError(f"{self.name(0)}: {error}") from None
            whole = path.parent if path.name == DATA_FILE else path
            self._root = layout.root or find_root(whole, [self._row(0)[0]])

    def __len__(self) -> int:
        return self._count

    def name(self, index: int) -> str:
        return f"{self.path.parent if self.path.name == DATA_FILE else self.path}#{self._first + index}"

    def label(self, index: int) -> str:
        return self._row(index)[1] if self._root else self._text(index)

    def picture(self, index: int) -> bytes | str:
        if self._root:
            return locate(self._root, self._row(index)[0])
        if (data := self._database.get(IMAGE_KEY % (self._first + index))) is None:
            raise MissingImage("no image record")
        return data

    def files(self) -> Iterator[str]:
        for index in range(len(self) if self._root else 0):
            with suppress(UnusableSample):
                yield str(self.picture(index))

    def _text(self, index: int) -> str:
        if (data := self._database.get(LABEL_KEY % (self._first + index))) is None:
            raise UnusableSample(UNREADABLE_LABEL, "no label record")
        try:
            return data.decode(self._encoding).removeprefix("\ufeff").rstrip("\r\n")
        except UnicodeDecodeError:
            detail = f"{data[:40]!r} is not {self._encoding}; name its encoding"
            raise UnusableSample(UNREADABLE_LABEL, detail) from None

    def _row(self, index: int) -> Row:
        text = self._text(index)
        try:
            rows = list(self._keys.rows(decode_line(text)))
        except ValueError as error:
            raise UnusableSample(UNREADABLE_LABEL, str(error)) from None
        if len(rows) != 1 or len(rows[0]) > 2:
            raise UnusableSample(UNREADABLE_LABEL, "expected one image and its label")
        return rows[0]
