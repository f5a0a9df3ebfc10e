"""One data set over any mix of formats."""

import io
import operator
import os
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from .._plumbing.files import StrPath
from ..images import UnreadableImage, open_image
from .formats.discovery import find_sets, is_parquet
from .formats.label_files import read_rows
from .formats.layout import Layout, Source
from .formats.lmdb_integrity import is_lmdb
from .formats.lmdb_reader import LmdbReader
from .formats.packed_rows import PackedRows
from .formats.parquet import open_parquet
from .formats.picture_folders import folder_rows
from .skipped import UnusableSample


class WordSet(NamedTuple):
    """One database, label file or folder, and the indices that its samples have in a `WordDataset`."""

    name: str
    path: Path
    indices: range


class WordDataset:
    """Word crops and their labels: `dataset[i]` is a PIL image and a str in NFC.

    It suits any DataLoader, with forked or spawned workers. No sample is dropped: one that cannot be read
    raises a ValueError that names it when it is asked for.

    Args:
        source: an LMDB, a label file, a Parquet file, a folder, a tree of folders, or a list of these.
        root: the folder that image paths start from. Another machine's paths are matched by their ends.
        encoding: that of the labels.
        image_column: the name of a column or JSON key, or a column's number from 1, if it is in doubt.
        label_column: likewise.
        label_pattern: for pictures with no other label, a regular expression for the file name without its
            suffix. Its first group, or the one named `label`, is the label.
        transform: is applied to each image.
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
        image, label = (None if column is None else str(column) for column in (image_column, label_column))
        layout = Layout(None if root is None else _absolute(root), encoding, image, label, label_pattern)
        self.encoding, self.transform = encoding, transform
        self.notes: list[str] = []
        """Anything in the sources that was passed over, for commands to print."""
        given = [source] if isinstance(source, str | os.PathLike) else source
        found = [named for path in given for named in find_sets(_absolute(path), layout, self.notes)]
        if not found:
            raise ValueError("no data source was given")
        self._paths = [path for _, path in found]
        self._sources = [_open_source(path, layout, self.notes) for path in self._paths]
        self._starts = [0, *accumulate(map(len, self._sources))]
        self.sets = _name_sets(found, self._starts)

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
        """The image's path. For a database or a photo, `#` and the sample's number in it follow."""
        source, at = self._find(index)
        return source.name(at)

    def label(self, index: int) -> str:
        """The label alone, without touching the image."""
        source, at = self._find(index)
        return unicodedata.normalize("NFC", source.label(at).strip())

    def labels(self, indices: Iterable[int] | None = None) -> Iterator[str]:
        """Every label that can be read, for surveys such as finding the charset."""
        for index in range(len(self)) if indices is None else indices:
            with suppress(UnusableSample):
                yield self.label(index)

    def picture(self, index: int) -> bytes | str:
        """The image as it is stored: its bytes or its path. A region of a photo comes as a PNG's bytes."""
        source, at = self._find(index)
        if not isinstance(picture := source.picture(at), Image.Image):
            return picture
        picture.save(encoded := io.BytesIO(), "PNG")
        return encoded.getvalue()

    def files(self) -> Iterator[StrPath]:
        """Every file that the samples are read from."""
        for path, source in zip(self._paths, self._sources, strict=True):
            yield path
            yield from source.files()

    def image(self, index: int) -> Any:
        """The decoded image, after `transform`."""
        source, at = self._find(index)
        try:
            image = open_image(source.picture(at))
        except UnreadableImage as error:
            name = self.name(index)
            raise type(error)(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
        return self.transform(image) if self.transform else image

    def _find(self, index: int) -> tuple[Source, int]:
        index, count = operator.index(index), self._starts[-1]
        if not -count <= index < count:
            raise IndexError(f"sample {index} is out of range for {count} samples")
        index %= count
        at = bisect_right(self._starts, index) - 1
        return self._sources[at], index - self._starts[at]


def spread(count: int, most: int) -> range:
    """Up to `most` of `count` indices, evenly apart."""
    return range(0, count, max(-(-count // most), 1))


def _absolute(path: StrPath) -> Path:
    """Links are left as they are, since images lie beside the link and a set is named after it."""
    given = Path(path).expanduser()
    return given.resolve() if given.name == ".." else given.absolute()


def _open_source(path: Path, layout: Layout, notes: list[str]) -> Source:
    source: Source
    if path.is_dir():
        root, rows = folder_rows(path, layout, notes)
        source = PackedRows(path, rows, root, notes)
    elif not path.is_file():
        raise ValueError(f"{path} is not an ordinary file")
    elif is_parquet(path):
        source = open_parquet(path, layout, notes)
    elif path.suffix in (".mdb", ".lmdb") or is_lmdb(path):
        source = LmdbReader(path, layout, notes)
    else:
        source = PackedRows(path, read_rows(path, layout), layout.root, notes)
    if not len(source):
        raise ValueError(f"{path} holds no samples")
    return source


def _name_sets(found: list[tuple[str, Path]], starts: list[int]) -> list[WordSet]:
    """A set for each file, but one for all the shards of a Parquet set. No two have the same name."""
    sets: list[WordSet] = []
    for (name, path), (start, stop) in zip(found, pairwise(starts), strict=True):
        last = sets[-1] if sets and is_parquet(path) else None
        if last and (last.name, last.path.parent) == (name, path.parent) and last.path != path:
            sets[-1] = last._replace(indices=range(last.indices.start, stop))
        else:
            sets.append(WordSet(name, path, range(start, stop)))
    uses = Counter(part.name for part in sets)
    return [part if uses[part.name] == 1 else part._replace(name=str(part.path)) for part in sets]
