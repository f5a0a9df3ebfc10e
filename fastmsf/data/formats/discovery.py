"""Finding the data sets under a path."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from .image_paths import image_in, is_image_name
from .layout import Layout
from .lmdb_reader import DATA_FILE
from .picture_folders import opening_text, pair_texts

_TEXT_SUFFIXES = (".txt", ".tsv", ".csv", ".json", ".jsonl")
_USUAL_STEMS = ("gt", "labels", "label", "annotation", "annotations")
_HUGGING_FACE_STEM = "metadata"
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+(-[0-9a-f]+)?$")
# Below a label file lie its images, perhaps millions, so the search for other sets there is bounded.
_FOLDERS_SEARCHED, _ENTRIES_SEARCHED = 200, 2000
_TEXTS_A_FOLDER = _MOST_NOTES = 20


def find_sets(path: Path, layout: Layout, notes: list[str]) -> list[tuple[str, Path]]:
    """The name and the file or folder of each set at or under `path`. What is passed over goes to `notes`.

    The shards of a Parquet set share a name.
    """
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [(path.parent.name if _names_its_folder(path) else path.stem, path)]
    search = _Search(layout)
    found = list(search.walk(path, frozenset()))
    if not found and len(search.passed_over) == 1:
        return find_sets(search.passed_over[0], layout, notes)
    if not found:
        raise ValueError(
            f"{path} holds no LMDB and no label file called gt, labels or annotation{search.advice()}"
        )
    notes += [f"passed over {file}; name it if it is a data set" for file in search.passed_over[:_MOST_NOTES]]
    if more := search.passed_over[_MOST_NOTES:]:
        notes.append(f"passed over {len(more):,} more such files under {path}")
    return [(_name(file, path), file) for file in found]


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() == ".parquet"


def _name(file: Path, top: Path) -> str:
    named = file.parent if _names_its_folder(file) else file
    if is_parquet(named):
        named = named.with_name(_SHARD.sub("", named.stem) or named.stem)
    return top.name if named == top else named.relative_to(top).as_posix()


def _names_its_folder(file: Path) -> bool:
    return (
        file.name == DATA_FILE or _is_usual(file.name) or (file.stem == _HUGGING_FACE_STEM and file.is_file())
    )


def _is_usual(name: str) -> bool:
    stem, dot, suffix = name.lower().rpartition(".")
    return stem in _USUAL_STEMS and dot + suffix in _TEXT_SUFFIXES


def _is_database(name: str) -> bool:
    return name == DATA_FILE or name.lower().endswith((".lmdb", ".parquet"))


def _listing(folder: Path, most: int | None = None) -> tuple[list[Path], list[str]]:
    """The folders in a folder, and the names of its files."""
    folders, names = [], []
    with os.scandir(folder) as entries:
        for entry in islice(entries, most):
            if entry.name.startswith((".", "__MACOSX")):
                continue
            if entry.is_dir():
                folders.append(Path(entry))
            else:
                names.append(entry.name)
    return sorted(folders), names


class _Search:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.passed_over: list[Path] = []
        self._text: Path | None = None
        self._picture: str | None = None

    def walk(self, folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (real := folder.resolve()) in above:  # a link back up the tree
            return
        folders, names = _listing(folder)
        usual = sorted(filter(_is_usual, names))
        if usual and DATA_FILE not in names:
            if len(usual) > 1:
                raise ValueError(f"{folder} holds both {usual[0]} and {usual[1]}; name the one to read")
            yield from self._claim(folder / usual[0], folders, names)
            return
        databases = [folder / name for name in sorted(filter(_is_database, names))]
        yield from databases
        if not databases and self._labels_its_pictures(folder, names):
            yield folder
            names = [name for name in names if not name.lower().endswith(".txt")]
        lists = self._likely_labels(folder, names)
        below = [found for child in folders for found in self.walk(child, above | {real})]
        metadata = [file for file in lists if file.stem == _HUGGING_FACE_STEM]
        if len(metadata) == 1 and not databases and not below:
            lists.remove(metadata[0])
            yield metadata[0]
        self.passed_over += lists
        yield from below

    def advice(self) -> str:
        files = self.passed_over or [*filter(None, [self._text])]
        advice = f"; name a label file, such as {' or '.join(map(str, files[:3]))}" if files else ""
        if self._picture and self.layout.label_pattern:
            advice += f"; the label pattern matches no name such as {self._picture.rpartition('.')[0]!r}"
        elif self._picture and not self.passed_over:
            advice += "; if the pictures' names hold their labels, give --label-pattern"
        return advice

    def _claim(self, labels: Path, folders: list[Path], names: list[str]) -> Iterator[Path]:
        """Yield a folder's label file. Other sets there may repeat its samples, so they are only named."""
        yield labels
        self._pass_over(labels.parent, [name for name in names if name != labels.name])
        waiting = deque(folders)
        for _ in range(_FOLDERS_SEARCHED):
            if not waiting:
                break
            folder = waiting.popleft()
            try:
                folders, names = _listing(folder, _ENTRIES_SEARCHED)
            except OSError:
                continue
            if len(names) > _ENTRIES_SEARCHED / 2:  # the listing may have stopped before the labels
                stems = (*_USUAL_STEMS, _HUGGING_FACE_STEM)
                wanted = (DATA_FILE, *(stem + suffix for stem in stems for suffix in _TEXT_SUFFIXES))
                names = list({*names, *(name for name in wanted if (folder / name).is_file())})
            self._pass_over(folder, names)
            waiting.extend(child for child in folders if not child.is_symlink())

    def _pass_over(self, folder: Path, names: list[str]) -> None:
        sure = sorted(name for name in names if _is_usual(name) or _is_database(name))
        self.passed_over += [folder / name for name in sure]
        self.passed_over += self._likely_labels(folder, [name for name in names if not _is_usual(name)])

    def _labels_its_pictures(self, folder: Path, names: list[str]) -> bool:
        self._picture = self._picture or next(filter(is_image_name, names), None)
        if pair_texts(folder, names, self.layout)[1]:
            return True
        pictures = filter(is_image_name, names if self.layout.label_pattern else ())
        return any(self.layout.label_in(name) is not None for name in pictures)

    def _likely_labels(self, folder: Path, names: Iterable[str]) -> list[Path]:
        """The text files that start with an image's name or with columns, unlike a README or a charset."""
        texts = [name for name in names if name.lower().endswith(_TEXT_SUFFIXES)]
        likely = []
        for name in sorted(texts, key=lambda name: (len(name), name))[:_TEXTS_A_FOLDER]:
            if name.lower().startswith(("readme", "licen")) or not (file := folder / name).is_file():
                continue
            self._text = self._text or file
            lines = opening_text(file, self.layout.encoding).splitlines()
            if name.lower().endswith((".csv", ".tsv")) or any(
                "\t" in line or image_in(line) for line in lines
            ):
                likely.append(file)
        return sorted(likely)
