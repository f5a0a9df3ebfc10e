"""Telling from its bytes whether an LMDB file is whole.

LMDB maps the file, so reading a page that is not there kills the process with SIGBUS. Size alone does not
tell: LMDB never writes a page that was freed in the transaction that took it, so a sound file can end early.
A file is whole if every page past its end is on its free list.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_MAGIC = struct.pack("=I", 0xBEEFC0DE)
# After the magic: the page size, the free list's root page, the last page and the transaction.
_META = struct.Struct("=24xI36xQ48xQQ")
_NO_PAGE = 2**64 - 1
_BRANCH_PAGE = 1
_VALUE_ELSEWHERE = 1


def is_lmdb(path: Path) -> bool:
    with path.open("rb") as stream:
        return _header_size(stream) is not None


def check_whole(path: Path) -> None:
    """Raise ValueError unless `path` is an LMDB data file that holds every page it uses."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        if (header := _header_size(stream)) is None:
            raise ValueError(f"{path} is not an LMDB data file ({size:,} bytes)")
        try:
            page_size = _META.unpack(_read(stream, header, _META.size))[0]
            metas = [_META.unpack(_read(stream, at + header, _META.size)) for at in (0, page_size)]
            _, free_root, last_page, _ = max(metas, key=lambda meta: meta[3])
            absent = range(size // page_size, last_page + 1)
            free = _free_pages(stream, free_root, page_size, header)
            whole = not absent or sum(page in absent for page in free) == len(absent)
        except (EOFError, struct.error, ArithmeticError, RecursionError):
            whole = False
    if not whole:
        raise ValueError(f"{path} is truncated: it ends after {size:,} bytes; copy or download it again")


def _header_size(stream: BinaryIO) -> int | None:
    """The length of a page header: 16 in the format of LMDB 0.9, and 24 in that of 1.0."""
    start = stream.read(28)
    return next((size for size in (16, 24) if start[size : size + 4] == _MAGIC), None)


def _read(stream: BinaryIO, offset: int, size: int) -> bytes:
    stream.seek(offset)
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


def _free_pages(stream: BinaryIO, root: int, page_size: int, header: int) -> Iterator[int]:
    """Walk the free list, a B-tree whose values are a count and then that many page numbers."""
    if root == _NO_PAGE:
        return
    page = _read(stream, root * page_size, page_size)
    kind, pointers_end = struct.unpack_from("=HH", page, header - 6)
    origin = 0 if header == 16 else header  # where a page's offsets count from
    for (pointer,) in struct.iter_unpack("=H", page[header : origin + pointers_end]):
        node = origin + pointer
        number, flags, key_size = struct.unpack_from("=IHH", page, node)
        if kind & _BRANCH_PAGE:
            yield from _free_pages(stream, number | flags << 32, page_size, header)
            continue
        value = page[node + 8 + key_size :]
        if flags & _VALUE_ELSEWHERE:
            value = _read(stream, struct.unpack_from("=Q", value)[0] * page_size + header, number)
        (count,) = struct.unpack_from("=Q", value)
        yield from struct.unpack_from(f"={count}Q", value, 8)
