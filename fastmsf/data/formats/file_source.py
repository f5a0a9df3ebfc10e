"""Samples that a label file lists."""

from array import array
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import Arena
from pathlib import Path
from typing import Any

from .label_files import read_rows
from .rows import find_root, locate


class FileSource:
    """Packs the rows into two flat buffers that all workers share.

    A list of strings would not do: reading it writes reference counts, so forked workers each copy it.
    """

    def __init__(self, path: Path, root: Path | None, encoding: str) -> None:
        self.path = path
        self.notes: list[str] = []
        text, ends = bytearray(), array("q", [0])
        for name, label in read_rows(path, encoding):
            try:
                text += f"{name}\0{label}".encode()
            except UnicodeEncodeError:
                raise ValueError(
                    f"{path}, entry {len(ends)}: {label!r} holds half a surrogate pair"
                ) from None
            ends.append(len(text))
        self._text: Any = text
        self._ends: Any = ends
        self._arenas: list[Arena] = []
        spread = range(0, len(self), max(1, len(self) // 16))
        self._root = root or find_root(path.parent, [self._row(index)[0] for index in spread])

    def __len__(self) -> int:
        return len(self._ends) - 1

    def name(self, index: int) -> str:
        return locate(self._root, self._row(index)[0])

    def label(self, index: int) -> str:
        return self._row(index)[2]

    def picture(self, index: int) -> bytes | str:
        return self.name(index)

    def files(self) -> Iterator[str]:
        return map(self.name, range(len(self)))

    def _row(self, index: int) -> tuple[str, str, str]:
        row: str = self._text[self._ends[index] : self._ends[index + 1]].decode()
        return row.partition("\0")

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
