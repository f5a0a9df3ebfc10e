"""What the commands that take data sets share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._plumbing.text import printable
from .console import remarks

if TYPE_CHECKING:
    from ..data import WordDataset

Sources = Annotated[
    list[Path], typer.Argument(help="LMDBs, label files, Parquet files, or folders or trees of them.")
]
Root = Annotated[Path | None, typer.Option(help="The folder that image paths start from.")]
Encoding = Annotated[str, typer.Option(help="The encoding of the labels, such as cp1252 or utf-16.")]
ImageColumn = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column or key of the images: a name, or a number from 1."),
]
LabelColumn = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column or key of the labels: a name, or a number from 1."),
]
LabelPattern = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="Take labels from file names: '(.+)_[0-9]+' for hotel_7.jpg."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file that this command did not write.")
]


def open_sources(
    sources: Sequence[Path],
    root: Path | None,
    encoding: str,
    image_column: str | None = None,
    label_column: str | None = None,
    label_pattern: str | None = None,
) -> "WordDataset":
    """Open the data, and say what was passed over."""
    from ..data import WordDataset

    dataset = WordDataset(
        sources,
        root=root,
        encoding=encoding,
        image_column=image_column,
        label_column=label_column,
        label_pattern=label_pattern,
    )
    for note in dataset.notes:
        remarks.print(printable(note))
    return dataset
