"""Finding the data sets under a path."""

import os
from collections.abc import Iterator
from pathlib import Path

from .lmdb_source import DATA_FILE

_LABEL_SUFFIXES = (".txt", ".tsv", ".csv", ".json", ".jsonl")
_USUAL_STEMS = ("gt", "labels", "label", "annotation", "annotations")


def find_sets(path: Path, notes: list[str]) -> list[tuple[str, Path]]:
    """The name and file of each set at or under `path`. What is passed over is added to `notes`."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [(path.parent.name if path.name == DATA_FILE or _is_usual(path) else path.stem, path)]
    unusual: list[Path] = []
    files = list(_walk(path, frozenset(), unusual))
    if not files:
        advice = f"; name a label file, such as {unusual[0]}" if unusual else ""
        raise ValueError(f"{path} holds no LMDB and no label file called gt, labels or annotation{advice}")
    notes += [f"passed over {file}; name it if it is a data set" for file in unusual if file.parent != path]
    folders = [file.parent if file.name == DATA_FILE or _is_usual(file) else file for file in files]
    names = [path.name if folder == path else folder.relative_to(path).as_posix() for folder in folders]
    return list(zip(names, files, strict=True))


def _is_usual(file: Path) -> bool:
    return file.suffix.lower() in _LABEL_SUFFIXES and file.stem.lower() in _USUAL_STEMS


def _walk(folder: Path, above: frozenset[Path], unusual: list[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back up the tree
        return
    folders, databases, texts = [], [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.lower()
            if name.startswith((".", "__macosx")):
                continue
            if entry.is_dir():
                folders.append(Path(entry))
            elif name == DATA_FILE or name.endswith(".lmdb"):
                databases.append(Path(entry))
            elif name.endswith(_LABEL_SUFFIXES):
                texts.append(Path(entry))
    usual = sorted(filter(_is_usual, texts))
    if usual and folder / DATA_FILE not in databases:
        if len(usual) > 1:
            raise ValueError(f"{folder} holds both {usual[0].name} and {usual[1].name}; name the one to read")
        unusual += databases + [child / DATA_FILE for child in folders if (child / DATA_FILE).exists()]
        yield usual[0]  # the folders below hold its images, perhaps millions
        return
    yield from sorted(databases)
    if not databases:
        unusual += sorted(texts)[:1]
    for child in sorted(folders):
        yield from _walk(child, above | {real}, unusual)
