"""`fastmsf read`: print the text in word crops."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._plumbing.outputs import check_outputs
from .console import progress_bar, remarks
from .options import Allowlist, Decoder, Device, Model, Turn, open_model
from .sources import Overwrite

if TYPE_CHECKING:
    from ..reading import Reading

_MOST_DRAWN = 100


def read(
    paths: Annotated[list[str], typer.Argument(help="Word crops, or folders of them.")],
    model: Model = None,
    decoder: Decoder = None,
    allowlist: Allowlist = None,
    lexicon: Annotated[
        Path | None, typer.Option(help="A UTF-8 file of the only words that may be read.")
    ] = None,
    turn: Turn = True,
    show: Annotated[
        Path | None, typer.Option(help=f"Draw how the first {_MOST_DRAWN} crops were read.")
    ] = None,
    device: Device = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON an image.")] = False,
) -> None:
    """Print each crop's path, text and confidence. Exits with 1 if a file was unreadable."""
    from .._plumbing.text import printable
    from ..images import each_picture

    failures = 0

    def report(error: Exception) -> None:
        nonlocal failures
        failures += 1
        remarks.print(printable(f"error: {error}"))

    count = sum(1 for _ in each_picture(paths))
    if show:
        from ..data.sheet import picture_format

        picture_format(show)
        check_outputs("read", [show], each_picture(paths), overwrite=overwrite)
    options = {"decoder": decoder, "allowlist": allowlist, "lexicon": lexicon, "turn": turn}
    reader = open_model(model, device, **options, on_error=report)
    drawn: list[Reading] = []
    # Lines that scroll past in a terminal are their own progress bar.
    with progress_bar(hidden=sys.stdout.isatty()) as bar:
        for reading in bar.track(reader.stream(paths), count, description="Reading"):
            if as_json:
                print(json.dumps(_record(reading)))
            else:
                print(
                    printable(str(reading.path)),
                    printable(reading.text),
                    f"{reading.confidence:.3f}",
                    sep="\t",
                )
            if show and len(drawn) < _MOST_DRAWN:
                drawn.append(reading)
    if show and drawn:
        from ..data.sheet import save_picture
        from ..pictures import draw_readings

        save_picture(draw_readings(reader, [str(reading.path) for reading in drawn], drawn), show, "read")
    raise typer.Exit(1 if failures else 0)


def _record(reading: "Reading") -> dict[str, object]:
    fields = ("path", "text", "confidence", "character_confidences", "truncated", "turned")
    return {name: getattr(reading, name) for name in fields}
