"""From the paths that a label file holds to the pictures on this machine."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ...images import IMAGE_SUFFIXES

_SUFFIXES = tuple(sorted(IMAGE_SUFFIXES))
IMAGE_NAME = rf".{{0,4096}}?\.(?i:{'|'.join(suffix[1:] for suffix in _SUFFIXES)})"
"""A regular expression for a path with a picture's suffix."""
_IN_A_LINE = re.compile(rf'{IMAGE_NAME}"{{0,2}}(?:([,;])|[\s\]}}]|$)')
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]|[a-z][a-z0-9]*://")
_IMAGE_FOLDERS = ("", "images", "imgs")
_is_file = os.path.isfile  # Path is slow


def is_image_name(text: str) -> bool:
    return text.lower().endswith(_SUFFIXES)


def image_in(line: str) -> re.Match[str] | None:
    """The line up to its first image's name. Group 1 is a comma or semicolon that follows it."""
    return _IN_A_LINE.match(line)


def locate(root: Path, name: str) -> str:
    """The file that a row names."""
    return os.path.join(root, name.replace("\\", "/").removeprefix("./"))  # noqa: PTH118


def count_found(root: Path, names: Iterable[str]) -> int:
    return sum(_is_file(locate(root, name)) for name in names)


def find_root(labels: Path, names: Sequence[str]) -> Path:
    """Where images are when no root is given: beside `labels`, or in a folder there with a usual name."""
    roots = [labels.parent / name for name in (*_IMAGE_FOLDERS, labels.stem)]
    return max(roots, key=lambda root: count_found(root, names))


def relocate(names: Iterable[str], some: Sequence[str], folder: Path, is_root: bool) -> dict[str, str]:
    """Paths below `folder` for names that lead to no file as they are. `some` of them are tried first.

    A name without a suffix matches the picture with that stem. Any other matches by its longest ending.
    """
    by_stem = not any(map(is_image_name, some))
    find = _by_stem(folder) if by_stem else lambda name: _by_ending(name, folder, is_root)
    if not any(map(find, some)):
        return {}
    moved: dict[str, str] = {}
    owners: dict[str, str] = {}
    for name in names:
        if name not in moved and (found := find(name)):
            if _parts(owner := owners.setdefault(found, name)) != _parts(name):
                raise ValueError(
                    f"{owner!r} and {name!r} would both be {folder / found}; "
                    "name a --root that holds the folders which tell them apart"
                )
            moved[name] = found
    return moved


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]


def _by_ending(name: str, folder: Path, is_root: bool) -> str | None:
    parts = _parts(name)
    for start in range(len(parts)):
        # Unasked, val/1.jpg must not become the 1.jpg of another set, so it loses only this folder's name.
        may_drop = is_root or _ABSOLUTE.match(name) or list(folder.parts[-start:]) == parts[:start]
        if may_drop and _is_file(locate(folder, ending := "/".join(parts[start:]))):
            return ending
    return None


def _by_stem(folder: Path) -> Callable[[str], str | None]:
    pictures = defaultdict(list)
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        above = Path(parent).relative_to(folder).parts
        for file in filter(is_image_name, files):
            pictures[file.rpartition(".")[0]].append([*above, file])

    def find(name: str) -> str | None:
        *above, stem = _parts(name) or [""]
        found = ["/".join(parts) for parts in pictures.get(stem, ()) if parts[-len(above) - 1 : -1] == above]
        if len(found) > 1:
            raise ValueError(f"{name!r} could be {folder / found[0]} or {folder / found[1]}; name a --root")
        return found[0] if found else None

    return find
