"""Writing an LMDB that other tools can read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lmdb

from ..._plumbing.files import UNFINISHED, StrPath, output_folder, replacing
from .lmdb_reader import COUNT_KEY, DATA_FILE, IMAGE_KEY, LABEL_KEY

_BYTES_A_TRANSACTION = 16 << 20
_FIRST_MAP_SIZE = 1 << 20
# py-lmdb 3 can also write LMDB 1.0's format, which older readers refuse.
_OLD_FORMAT: dict[str, Any] = {"lib_version": 0} if hasattr(lmdb.Environment, "lib_version") else {}


def write_lmdb(path: StrPath, samples: Iterable[tuple[bytes, str]], *, overwrite: bool = False) -> int:
    """Write (encoded image, label) pairs to the folder `path`, and return how many there were.

    The database appears whole or not at all. `overwrite` replaces `data.mdb` and touches nothing else.
    """
    folder = Path(path).parent if Path(path).name == DATA_FILE else Path(path)
    try:
        with output_folder(folder, overwrite), replacing(folder / DATA_FILE, UNFINISHED) as temporary:
            count = _fill(temporary, samples)
            if not count:
                raise ValueError(f"there are no samples to write to {folder}")
            if not overwrite and (folder / DATA_FILE).exists():
                raise FileExistsError(
                    f"another program has just written {folder}; to replace it, ask to overwrite it"
                )
    except lmdb.Error as error:
        raise OSError(f"cannot write {folder}: {error}") from None
    return count


def _fill(path: Path, samples: Iterable[tuple[bytes, str]]) -> int:
    count = pending_bytes = 0
    pending: list[tuple[bytes, bytes]] = []
    options = {"subdir": False, "lock": False, "sync": False, "map_size": _FIRST_MAP_SIZE, **_OLD_FORMAT}
    with lmdb.open(str(path), **options) as environment:
        for count, (image, label) in enumerate(samples, start=1):
            if not isinstance(image, bytes) or not isinstance(label, str):
                kinds = f"({type(image).__name__}, {type(label).__name__})"
                raise TypeError(f"sample {count} must be (bytes, str), but is {kinds}")
            pending += (IMAGE_KEY % count, image), (LABEL_KEY % count, label.encode())
            pending_bytes += len(image) + 256
            if pending_bytes >= _BYTES_A_TRANSACTION:
                _commit(environment, pending)
                pending, pending_bytes = [], 0
        _commit(environment, [*pending, (COUNT_KEY, b"%d" % count)])
    return count


def _commit(environment: lmdb.Environment, records: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(records)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
