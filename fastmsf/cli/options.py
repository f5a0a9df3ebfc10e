"""The options of the commands that run a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..models import Recogniser

Model = Annotated[Path | None, typer.Option(help="A checkpoint. The default is the bundled model.")]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:1, ... The default is a GPU if there is one.")
]
Decoder = Annotated[
    str | None, typer.Option(help="greedy, both or ctc. The default is both, if the model can.")
]
Allowlist = Annotated[str | None, typer.Option(help="The only symbols that may be read.")]
Turn = Annotated[bool, typer.Option(help="Also try tall crops turned both ways.")]


def open_model(path: Path | None, device: str | None) -> "Recogniser":
    from .._plumbing.devices import choose_device
    from ..pretrained import load

    return load(path, choose_device(device))
