"""A run's folder: its files, who may write to it, and which settings a resumed run has."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .._plumbing.files import StrPath, replacing
from .._plumbing.outputs import signature
from .settings import SYNTHETIC, Settings, read_settings

_HEADING = f"# {signature('train')}\n"
# Version 0.1.0 wrote no heading, but always wrote these, which a recipe has no reason to hold together.
_FIRST_RELEASE_KEYS = {"weights", "encoding", "freeze", "clip", "out", "log_every", "tensorboard"}
# What may differ when a run resumes: none of it changes what is learnt.
_MAY_CHANGE = (
    *("out", "device", "capture", "workers"),
    *("log_every", "validate_every", "save_every_minutes", "tensorboard"),
)
# These may point elsewhere, since the state knows them by their content.
_MAY_MOVE = ("data", "validation", "root", "validation_root", "fonts", "words")


class RunFolder:
    """The files of one run. Each is replaced atomically, or only appended to."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        self.settings, self.state = self.path / "settings.toml", self.path / "state.safetensors"
        self.last, self.best = self.path / "last.safetensors", self.path / "best.safetensors"
        self.metrics, self.left_out = self.path / "metrics.jsonl", self.path / "left-out.jsonl"
        self.samples, self.tensorboard = self.path / "samples.png", self.path / "tensorboard"

    def files(self) -> list[Path]:
        """Those that exist. The settings come last, as they mark the others as a run's."""
        named = [self.state, self.last, self.best, self.metrics, self.left_out, self.samples, self.settings]
        return sorted(self.tensorboard.glob("events.out.*")) + [path for path in named if path.exists()]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock if the process is killed."""
        is_new, file = not self.path.exists(), self.path / ".lock"
        if not is_new and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file; name a folder for the run")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(file)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise BlockingIOError(f"another run is writing to {self.path}; choose another out") from None
        try:
            yield
        finally:
            lock.release()
            if is_new and not self.files():
                with suppress(OSError):
                    file.unlink(missing_ok=True)
                    self.path.rmdir()

    def will_resume(self, resume: bool, overwrite: bool, init: str | None) -> bool:
        """Whether a run goes on from a saved state. Raises if starting would cost a file."""
        files = self.files()
        if overwrite and init and Path(init).resolve() in map(Path.resolve, files):
            raise ValueError(f"overwriting {self.path} would delete {init}; choose another out")
        if overwrite or not files:
            return False
        if resume and self.state.exists():
            return True
        if not self.holds_a_run:
            raise FileExistsError(f"{files[0]} already exists, and is not part of a run; choose another out")
        if not resume:
            raise FileExistsError(
                f"{self.path} already holds a run; resume it, overwrite it, or choose another out"
            )
        if self.last.exists() or (self.best.exists() and self.is_from_first_release):
            raise FileNotFoundError(f"cannot resume without {self.state}; give its model as init instead")
        return False

    def clear(self) -> list[Path]:
        """Delete an earlier run. Other files in the way are renamed instead, and returned."""
        renamed = []
        for path in self.files():
            if self.holds_a_run:
                path.unlink()
            else:
                names = (path.with_name(f"earlier-{number}-{path.name}") for number in count(1))
                renamed.append(path.rename(next(name for name in names if not name.exists())))
        return renamed

    def write_settings(self, settings: Settings) -> None:
        with replacing(self.settings) as temporary:
            temporary.write_text(_HEADING + settings.to_toml(), encoding="utf-8")

    @property
    def holds_a_run(self) -> bool:
        return _HEADING in self._settings_text or self.is_from_first_release

    @property
    def is_from_first_release(self) -> bool:
        with suppress(ValueError):
            keys = tomllib.loads(self._settings_text).keys()
            return _HEADING not in self._settings_text and keys >= _FIRST_RELEASE_KEYS
        return False

    @cached_property
    def _settings_text(self) -> str:
        """As it was first seen."""
        return self.settings.read_text("utf-8-sig", errors="replace") if self.settings.is_file() else ""


def resumed_settings(recipe: StrPath | None, changes: dict[str, Any]) -> Settings:
    """The settings saved in `out`, which those given must not contradict; or those given, for a new run."""
    given = read_settings(recipe, changes)
    folder = RunFolder(given.get("out", Settings.out))
    if not (folder.holds_a_run or (folder.settings.exists() and folder.state.exists())):
        if "data" not in given:
            raise FileNotFoundError(f"there is no run to resume in {folder.path}")
        return Settings(**given)
    saved = read_settings(folder.settings, {"out": folder.path})
    if folder.is_from_first_release:  # which had one root for both
        saved["validation_root"] = saved.get("root")
    before, after = Settings(**saved), Settings(**saved | given)
    for name in given.keys() - _MAY_CHANGE:
        old, new = getattr(before, name), getattr(after, name)
        if old != new and (folder.is_from_first_release or not _has_only_moved(name, old, new)):
            raise ValueError(
                f"the run in {folder.path} has {name} = {old!r}, not {given[name]!r}; "
                "to train on with other settings, start a new run with its last.safetensors as init"
            )
    return after


def _has_only_moved(name: str, old: Any, new: Any) -> bool:
    if name == "init":  # no longer read
        return bool(old and new) and Path(old).name == Path(new).name
    if name == "data":
        return [source == SYNTHETIC for source in old] == [source == SYNTHETIC for source in new]
    return name in _MAY_MOVE
