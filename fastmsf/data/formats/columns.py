"""Which column of a table, or key of a record, is the image and which is the label."""

import re
from collections.abc import Sequence

from .image_paths import is_image_name
from .layout import Layout

# Surest first: a table with both `filename` and `id` means the former.
_IMAGE_NAMES = (
    *("imagepath", "imgpath", "filepath", "path", "filename", "imagefilename", "imagefile", "imgfile"),
    *("imagename", "imgname", "fname", "file", "image", "img", "images", "imageid", "name", "id"),
)
_LABEL_NAMES = (
    *("label", "labels", "text", "transcription", "transcript", "word", "words"),
    *("groundtruth", "gt", "gttext", "truth", "identity", "annotation"),
)
_NEVER_LABELS = (
    *("", "id", "idx", "index", "unnamed0", "split", "prefix", "prompt", "question"),
    *("width", "height", "score", "confidence"),
)


def choose_columns(names: Sequence[str], rows: Sequence[Sequence[str]], layout: Layout) -> tuple[int, int]:
    """The positions of the image and the label, given the first rows. Raises if either is in doubt."""
    label = _chosen(names, layout.label_column)
    image = image_column(names, rows, layout.image_column, label)
    return image, label_column(names, rows, layout.label_column, image)


def image_column(
    names: Sequence[str], rows: Sequence[Sequence[str]], option: str | None, taken: int | None = None
) -> int:
    if (chosen := _chosen(names, option)) is not None:
        return chosen
    others = [at for at in range(len(names)) if at != taken]
    # What a column holds counts for more than its name.
    files = [at for at in others if 2 * sum(map(is_image_name, _values(rows, at))) > len(_values(rows, at))]
    for known in _IMAGE_NAMES:
        if named := [at for at in files or others if _plain(names[at]) == known]:
            return _only(names, _shallowest(names, named), "image")
    return _only(names, files, "image")


def label_column(
    names: Sequence[str], rows: Sequence[Sequence[str]], option: str | None, taken: int | None = None
) -> int:
    if (chosen := _chosen(names, option)) is not None:
        if chosen == taken:
            raise ValueError(f"{names[chosen]!r} cannot be both the image and the label")
        return chosen
    others = [at for at in range(len(names)) if at != taken]
    if known := [at for at in others if is_label_name(names[at])]:
        return _only(names, _shallowest(names, known), "label")
    possible = [at for at in others if _plain(names[at]) not in _NEVER_LABELS or (not names[at] and at)]
    filled = [at for at in possible if not all(map(is_image_name, _values(rows, at)))]
    return _only(names, filled or [at for at in possible if not _values(rows, at)], "label")


def is_label_name(name: str) -> bool:
    return _plain(name) in _LABEL_NAMES


def names_both(names: Sequence[str], layout: Layout) -> bool:
    """Whether these are the names of an image and a label column, and so surely a header."""
    plain = set(map(_plain, names))
    wanted = ((layout.image_column, _IMAGE_NAMES), (layout.label_column, _LABEL_NAMES))
    return all(
        not plain.isdisjoint(known) or (option and not is_number(option) and _plain(option) in plain)
        for option, known in wanted
    )


def is_number(option: str | None) -> bool:
    return bool(option and re.fullmatch(r"-?[0-9]{1,9}", option))


def _chosen(names: Sequence[str], option: str | None) -> int | None:
    """The column that the user means by a name, by the end of a nested key, or by a number."""
    if option is None:
        return None
    for found in (
        [at for at, name in enumerate(names) if name.strip() == option],
        [at for at, name in enumerate(names) if f".{name.strip()}".lower().endswith(f".{option}".lower())],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"{option!r} could mean {_listed(names, found, 'or')}; give one in full or its number"
            )
    if is_number(option) and 0 < abs(number := int(option)) <= len(names):
        return number - 1 if number > 0 else len(names) + number
    raise ValueError(f"there is no column {option!r}, only {_listed(names, range(len(names)), 'and')}")


def _only(names: Sequence[str], found: Sequence[int], role: str) -> int:
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(
            f"{_listed(names, found, 'and')} could each be the {role}; name one with --{role}-column"
        )
    everything = _listed(names, range(len(names)), "and")
    raise ValueError(f"found no {role} among {everything}; name it with --{role}-column")


def _plain(name: str) -> str:
    """The last part of a nested key, without case, spaces or underscores."""
    return re.sub(r"[\W_]", "", name.strip(" .").rpartition(".")[2].lower())


def _shallowest(names: Sequence[str], found: list[int]) -> list[int]:
    return [at for at in found if "." not in names[at]] or found


def _values(rows: Sequence[Sequence[str]], at: int) -> list[str]:
    return [value for row in rows if at < len(row) and (value := row[at].strip())]


def _listed(names: Sequence[str], chosen: Sequence[int], conjunction: str) -> str:
    *others, last = [f"{names[at]!r:.60}" for at in chosen[:12]] or ["nothing"]
    return f"{', '.join(others)} {conjunction} {last}" if others else last
