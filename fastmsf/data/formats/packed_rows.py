"""Samples from rows of paths and labels, held compactly."""

from array import array
from collections.abc import Iterable, Iterator
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import Arena
from pathlib import Path
from typing import Any

from PIL import Image

from .annotated_photos import ILLEGIBLE, cut, region_name
from .image_paths import count_found, find_root, locate, relocate
from .layout import Row

_ROWS_TRIED = 16


class PackedRows:
    """Packs the rows of the file or folder `path` into two flat buffers that all workers share.

    A list of strings would not do: reading it writes reference counts, so forked workers each copy it.
    """

    def __init__(self, path: Path, rows: Iterable[Row], root: Path | None, notes: list[str]) -> None:
        self._arenas: list[Arena] = []
        if illegible := self._pack(path, rows):
            notes.append(f"passed over regions that are marked as unreadable: {illegible:,} in {path}")
        everything = range(len(self))
        some = [self._row(index)[0] for index in everything[:: max(1, len(self) // _ROWS_TRIED)]]
        self._root = root or find_root(path, some)
        if not some or count_found(self._root, some):
            return
        if moved := relocate((self._row(index)[0] for index in everything), some, self._root, bool(root)):
            written, found = next(iter(moved.items()))
            notes.append(f"{path}: found {written} at {self._root / found}, and the other images likewise")
            self._pack(path, ((moved.get(name, name), *rest) for name, *rest in map(self._row, everything)))

    def _pack(self, path: Path, rows: Iterable[Row]) -> int:
        """Store the rows, and return how many illegible regions were left out."""
        text, ends, illegible, outlines = bytearray(), array("q", [0]), 0, 0
        for row in rows:
            if len(row) > 2:
                if row[1] == ILLEGIBLE:
                    illegible += 1
                    continue
                outlines += 1
            try:
                text += "\0".join(row).encode()
            except UnicodeEncodeError:
                raise ValueError(f"{path}, entry {len(ends)}: {row[:2]!r:.80} is not valid Unicode") from None
            ends.append(len(text))
        if text.count(0) != len(ends) - 1 + outlines:
            raise ValueError(f"{path}: a path or a label holds a null character")
        self._text: Any = text
        self._ends: Any = ends
        return illegible

    def __len__(self) -> int:
        return len(self._ends) - 1

    def name(self, index: int) -> str:
        name, _, *outline = self._row(index)
        return region_name(locate(self._root, name), *outline) if outline else locate(self._root, name)

    def label(self, index: int) -> str:
        return self._row(index)[1]

    def picture(self, index: int) -> str | Image.Image:
        name, _, *outline = self._row(index)
        return cut(locate(self._root, name), *outline) if outline else locate(self._root, name)

    def files(self) -> Iterator[str]:
        return (locate(self._root, self._row(index)[0]) for index in range(len(self)))

    def _row(self, index: int) -> list[str]:
        row: str = self._text[self._ends[index] : self._ends[index + 1]].decode()
        return row.split("\0")

    def __getstate__(self) -> dict[str, Any]:
        """Hand a spawned worker shared memory, and any other pickle a copy."""
        buffers: list[Any] = [self._text, self._ends]
        if get_spawning_popen() is None:
            buffers = [bytes(buffer) for buffer in buffers]
        else:
            buffers = self._arenas = self._arenas or [_shared_copy(buffer) for buffer in buffers]
        return {**vars(self), "_text": buffers[0], "_ends": buffers[1], "_arenas": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._text, Arena):
            self._arenas = [self._text, self._ends]
            self._text, self._ends = (arena.buffer for arena in self._arenas)
        self._ends = memoryview(self._ends).cast("q")


def _shared_copy(buffer: Any) -> Arena:
    data = memoryview(buffer).cast("B")
    arena = Arena(len(data))
    arena.buffer[:] = data
    return arena
