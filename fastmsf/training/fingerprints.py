"""Knowing a run's data by its content, wherever it lies."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..data import WordDataset
from ..data.dataset import spread
from ..data.skipped import SAMPLE_FAULTS
from ..data.synth.fonts import FONT_SUFFIXES
from ..data.synth.texts import read_words
from .settings import SYNTHETIC, Settings

# Larger sets are sampled evenly, so that a run starts within seconds on any set.
_LABELS, _PICTURES = 200_000, 5_000
_BYTES_OF_A_FILE = 1 << 16


def fingerprints(
    settings: Settings, datasets: dict[str, WordDataset], validation: WordDataset | None
) -> dict[str, str]:
    """A digest of each input, under the name by which an error can call it."""
    digests = {
        f"data source {number}": _digest(_samples(datasets[name]))
        for number, name in enumerate(settings.data, 1)
        if name != SYNTHETIC
    }
    if validation is not None:
        digests["the validation data"] = _digest(_samples(validation))
    if SYNTHETIC in settings.data and settings.fonts:
        digests["the set of fonts"] = _digest(map(_file_start, _font_files(settings.fonts)))
    if SYNTHETIC in settings.data and settings.words:
        digests["the word list"] = _digest([repr(read_words(settings.words)).encode()])
    return digests


def check_unchanged(before: dict[str, str], now: dict[str, str], folder: str) -> None:
    for name in before | now:
        if before.get(name) != now.get(name):
            raise ValueError(
                f"{name} is not what the run in {folder} began with; "
                "to train on with other data, start a new run with its last.safetensors as init"
            )


def _samples(dataset: WordDataset) -> Iterator[bytes]:
    yield str(len(dataset)).encode()
    for label in dataset.labels(spread(len(dataset), _LABELS)):
        yield label.encode(errors="backslashreplace")
    for index in spread(len(dataset), _PICTURES):
        try:
            picture = dataset.picture(index)
            yield _file_start(Path(picture)) if isinstance(picture, str) else picture
        except SAMPLE_FAULTS:
            yield b""


def _font_files(given: list[str]) -> Iterator[Path]:
    for path in map(Path, given):
        inside = (file for file in path.rglob("[!.]*") if file.suffix.lower() in FONT_SUFFIXES)
        yield from sorted(inside) if path.is_dir() else [path]


def _file_start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(_BYTES_OF_A_FILE) + str(path.stat().st_size).encode()
    except OSError:  # training reports it
        return b""


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8) + part)
    return digest.hexdigest()[:16]
