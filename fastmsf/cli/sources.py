"""What the commands that take data sets share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._plumbing.text import printable
from .console import remarks

if TYPE_CHECKING:
    from ..data import WordDataset

Sources = Annotated[list[Path], typer.Argument(help="LMDBs, label files, or folders or trees of them.")]
Root = Annotated[Path | None, typer.Option(help="The folder that image paths start from.")]
Encoding = Annotated[str, typer.Option(help="The encoding of the labels, such as cp1252 or utf-16.")]


def open_sources(sources: Sequence[Path], root: Path | None, encoding: str) -> "WordDataset":
    """Open the data, and say what was passed over."""
    from ..data import WordDataset

    dataset = WordDataset(sources, root=root, encoding=encoding)
    for note in dataset.notes:
        remarks.print(printable(note))
    return dataset


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, to write over something that is being read or written already."""
    taken = {path.resolve() for path in inputs if path}
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise ValueError(f"{output} is in use by this command; write to another file")
        taken.add(output.resolve())
