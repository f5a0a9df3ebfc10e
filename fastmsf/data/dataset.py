"""One data set over any mix of LMDBs and label files."""

import operator
import os
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from .._plumbing.files import StrPath
from ..images import UnreadableImage, open_image
from .formats.discovery import find_sets
from .formats.file_source import FileSource
from .formats.lmdb_file import is_lmdb
from .formats.lmdb_source import LmdbSource
from .skipped import UnusableSample


class WordSet(NamedTuple):
    """One LMDB or label file, and the indices that its samples have in a `WordDataset`."""

    name: str
    path: Path
    indices: range


class WordDataset:
    """Word crops and their labels: `dataset[i]` is a PIL image and a str in NFC.

    `source` is an LMDB, a label file, a folder that holds one, a tree of such folders, or a list of these.
    `root` is the folder that image paths start from, `encoding` is that of the labels, and `transform` is
    applied to each image. It suits any DataLoader, with forked or spawned workers.

    No sample is dropped: one that cannot be read raises a ValueError that names it when it is asked for.
    """

    def __init__(
        self,
        source: StrPath | Iterable[StrPath],
        *,
        root: StrPath | None = None,
        encoding: str = "utf-8",
        image_column: str | int | None = None,
        label_column: str | int | None = None,
        label_pattern: str | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
    ) -> None:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a known text encoding") from None
        folder = None if root is None else _absolute(root)
        if folder and not folder.is_dir():
            raise NotADirectoryError(f"the image root {root} is not a folder")
        self.encoding, self.transform = encoding, transform
        self.notes: list[str] = []
        """Anything in the sources that was passed over, for commands to print."""
        given = [source] if isinstance(source, str | os.PathLike) else source
        found = [named for path in given for named in find_sets(_absolute(path), self.notes)]
        if not found:
            raise ValueError("no data source was given")
        self._sources = [_open_source(path, folder, encoding) for _, path in found]
        self._starts = [0, *accumulate(map(len, self._sources))]
        self.notes += [note for opened in self._sources for note in opened.notes]
        uses = Counter(name for name, _ in found)
        self.sets = [
            WordSet(name if uses[name] == 1 else str(path), path, range(*self._starts[at : at + 2]))
            for at, (name, path) in enumerate(found)
        ]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> tuple[Any, str]:
        try:
            return self.image(index), self.label(index)
        except UnusableSample as fault:
            raise UnusableSample(fault.reason, f"{self.name(index)}: {fault.detail}") from None

    def __repr__(self) -> str:
        return f"WordDataset({len(self):,} samples from {', '.join(part.name for part in self.sets)})"

    def name(self, index: int) -> str:
        """The image's path, or the LMDB's with `#` and the sample's number."""
        source, at = self._find(index)
        return source.name(at)

    def label(self, index: int) -> str:
        """The label alone, without touching the image."""
        source, at = self._find(index)
        return unicodedata.normalize("NFC", source.label(at))

    def labels(self, indices: Iterable[int] | None = None) -> Iterator[str]:
        """Every label that can be read, for surveys such as finding the charset."""
        for index in range(len(self)) if indices is None else indices:
            with suppress(UnusableSample):
                yield self.label(index)

    def picture(self, index: int) -> bytes | str:
        """The image as it is stored: its bytes or its path."""
        source, at = self._find(index)
        return source.picture(at)

    def files(self) -> Iterator[StrPath]:
        """Every file that the samples are read from."""
        for part, source in zip(self.sets, self._sources, strict=True):
            yield part.path
            yield from source.files()

    def image(self, index: int) -> Any:
        """The decoded image, after `transform`."""
        try:
            image = open_image(self.picture(index))
        except UnreadableImage as error:
            name = self.name(index)
            raise type(error)(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
        return self.transform(image) if self.transform else image

    def _find(self, index: int) -> tuple[LmdbSource | FileSource, int]:
        index, count = operator.index(index), self._starts[-1]
        if not -count <= index < count:
            raise IndexError(f"sample {index} is out of range for {count} samples")
        index %= count
        at = bisect_right(self._starts, index) - 1
        return self._sources[at], index - self._starts[at]


def _absolute(path: StrPath) -> Path:
    """Links are left as they are, since images lie beside the link and a set is named after it."""
    given = Path(path).expanduser()
    return given.resolve() if given.name == ".." else given.absolute()


def _open_source(path: Path, root: Path | None, encoding: str) -> LmdbSource | FileSource:
    if not path.is_file():
        raise ValueError(f"{path} is not an ordinary file")
    kind = LmdbSource if path.suffix in (".mdb", ".lmdb") or is_lmdb(path) else FileSource
    if not len(source := kind(path, root, encoding)):
        raise ValueError(f"{path} holds no samples")
    return source
