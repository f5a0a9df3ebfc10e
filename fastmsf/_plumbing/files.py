"""Reading a user's text file, and writing so that nothing is lost to a crash, a full disk or a slip."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

StrPath = str | os.PathLike[str]

UNFINISHED = "unfinished-"
"""Starts the name of a large temporary file, which stays in sight if the process is killed outright."""


def read_utf8(path: StrPath, what: str) -> str:
    """The text without its byte-order mark. `what` is the file's role, for the error."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"the {what} {path} is not UTF-8: {error}") from None


@contextmanager
def output_folder(folder: Path, overwrite: bool) -> Iterator[None]:
    """Make `folder` for the block, and remove it again if it is new and stays empty."""
    existed = folder.exists()
    if existed and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; name a folder to write to")
    if existed and not overwrite and any(not item.name.startswith(".") for item in folder.iterdir()):
        raise FileExistsError(f"{folder} already exists; choose another name, or ask to overwrite it")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def replacing(path: StrPath, prefix: str = ".partial-") -> Iterator[Path]:
    """Yield a temporary sibling of `path`, and rename it over `path` once the block succeeds."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file to write")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not an ordinary file, so it cannot be replaced")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f"{prefix}{secrets.token_hex(4)}{target.suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
