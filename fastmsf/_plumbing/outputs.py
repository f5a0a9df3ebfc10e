"""The guard that keeps a command's output from replacing a user's file."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from .files import StrPath

_BYTES_SEARCHED = 4096


def signature(command: str) -> str:
    """The words by which `command` knows its own files. It puts them in their first or last 4 kB."""
    return f"Written by fastmsf {command}."


def check_outputs(
    command: str,
    outputs: Iterable[Path | None],
    inputs: Iterable[StrPath | None] = (),
    *,
    overwrite: bool,
    marks: Iterable[str] = (),
) -> None:
    """Refuse, before any work, a file that `command` did not write, unless `overwrite` is set.

    An input is always refused. `inputs` is only gone through if an output exists. `marks` are other texts
    that identify the command's files, for formats that have no place for its `signature`.
    """
    named = [output for output in outputs if output]
    for at, output in enumerate(named):
        if any(output.resolve() == other.resolve() for other in named[:at]):
            raise ValueError(f"{output} is named for two outputs; write one to another file")
    if not (existing := [output for output in named if output.is_file()]):
        return
    identities = {_identity(output): output for output in existing}
    for source in filter(None, inputs):
        if used := identities.get(_identity(source)):
            raise ValueError(f"{used} is in use by this command; write to another file")
    wanted = [mark.encode() for mark in (signature(command), *marks)]
    for output in [] if overwrite else existing:
        if (ends := _ends(output)) and not any(mark in ends for mark in wanted):
            raise FileExistsError(
                f"{output} already exists, and is not an earlier output of fastmsf {command}; "
                "choose another name, or replace it with --overwrite"
            )


def _identity(path: StrPath) -> tuple[int, int] | None:
    """The same for every link to a file, and for every spelling of its name."""
    try:
        status = os.stat(path)  # noqa: PTH116 (faster, and there can be millions)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _ends(path: Path) -> bytes:
    with path.open("rb") as stream:
        start = stream.read(_BYTES_SEARCHED)
        stream.seek(max(len(start), path.stat().st_size - _BYTES_SEARCHED))
        return start + stream.read()


@contextmanager
def tidy_when_stopped() -> Iterator[None]:
    """Let `kill` and a closed terminal unwind as Ctrl-C does, so that unfinished files are removed."""

    def stop(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # nohup stands
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
