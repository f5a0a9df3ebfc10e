"""`fastmsf read`: print the text in crops or photos."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._plumbing.outputs import check_outputs
from .._plumbing.text import printable
from .console import progress_bar, remarks
from .options import Allowlist, Capture, Decoder, Device, Model, Pattern, SecondLook, Turn, open_model
from .sources import Overwrite

if TYPE_CHECKING:
    from ..reading import Reader, Reading

_MOST_DRAWN = 100
_FIELDS = (
    "path",
    "text",
    "confidence",
    "word_confidence",
    "character_confidences",
    "truncated",
    "turned",
    "index",
)


def read(
    paths: Annotated[list[str], typer.Argument(help="Crops of words or lines, photos, or folders of them.")],
    model: Model = None,
    detect: Annotated[bool, typer.Option("--detect", help="Find the text in whole photos.")] = False,
    pattern: Pattern = None,
    lexicon: Annotated[
        Path | None, typer.Option(help="A UTF-8 file of the only words that may be read.")
    ] = None,
    allowlist: Allowlist = None,
    top: Annotated[int, typer.Option(help="Give this many texts for each crop, likeliest first.")] = 1,
    min_confidence: Annotated[
        float,
        typer.Option(help="Leave out readings less sure than this, from 0 to 1. Lines count word by word."),
    ] = 0.0,
    decoder: Decoder = None,
    turn: Turn = True,
    second_look: SecondLook = True,
    show: Annotated[
        Path | None,
        typer.Option(help=f"Draw how the first {_MOST_DRAWN} crops were read, or with --detect, the photo."),
    ] = None,
    device: Device = None,
    capture: Capture = True,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each reading.")] = False,
) -> None:
    """Print each text with its path and confidence. Exits with 1 if a file was unreadable."""
    from ..images import each_picture

    if not 0 <= min_confidence <= 1:
        raise ValueError(f"--min-confidence must be from 0 to 1, but got {min_confidence}")
    count = sum(1 for _ in each_picture(paths))
    if show:
        from ..data.sheet import picture_format

        picture_format(show)
        check_outputs("read", [show], each_picture(paths), overwrite=overwrite)
        if detect and count > 1:
            raise ValueError(f"--show draws one photo with --detect, but there are {count:,}")
    failures = 0

    def report(error: Exception) -> None:
        nonlocal failures
        failures += 1
        remarks.print(printable(f"error: {error}"))

    options = {"decoder": decoder, "allowlist": allowlist, "lexicon": lexicon, "pattern": pattern, "top": top}
    reader = open_model(
        model, device, **options, turn=turn, second_look=second_look, capture=capture, on_error=report
    )
    drawn: list[Reading] = []
    # Lines that scroll past in a terminal are their own progress bar.
    with progress_bar(hidden=sys.stdout.isatty()) as bar:
        found = _photos(reader, paths, report) if detect else _crops(reader, paths, remark=not as_json)
        for readings in bar.track(found, count, description="Reading"):
            for reading in readings:
                if reading.word_confidence >= min_confidence:
                    print(json.dumps(_record(reading)) if as_json else _line(reading))
                    if show and (detect or len(drawn) < _MOST_DRAWN):
                        drawn.append(reading)
    if show and (not failures if detect else drawn):
        from ..data.sheet import save_picture
        from ..pictures import draw_photo, draw_readings

        if detect:
            picture = draw_photo(next(each_picture(paths)), drawn)
        else:
            picture = draw_readings(reader, [str(reading.path) for reading in drawn], drawn)
        save_picture(picture, show, "read")
    elif show:
        remarks.print(printable(f"note: {show} was not written, as there is nothing to draw"))
    raise typer.Exit(1 if failures else 0)


def _crops(reader: "Reader", paths: list[str], remark: bool) -> Iterator[list["Reading"]]:
    """With `remark`, it names the crops that were cut short, which the plain lines cannot show."""
    hinted = False
    for reading in reader.stream(paths):
        if not hinted and (hinted := _is_photo(reading)):
            hint = f"hint: {reading.path} looks like a whole photo; add --detect to find the text in it"
            remarks.print(printable(hint))
        if remark and reading.truncated:
            remarks.print(
                printable(f"note: {reading.path} is too long for the model, so text may be missing")
            )
        yield [reading]


def _photos(
    reader: "Reader", paths: list[str], report: Callable[[Exception], None]
) -> Iterator[list["Reading"]]:
    from ..images import UnreadableImage, each_picture

    for path in each_picture(paths):
        try:
            readings = reader.read_photo(path)
        except UnreadableImage as error:
            report(error)
            continue
        if not readings:
            remarks.print(printable(f"note: no text was found in {path}"))
        yield readings


def _is_photo(reading: "Reading") -> bool:
    from ..images import UnreadableImage, open_image
    from ..reading.photos import looks_like_photo

    # The file is opened again only if a photo of any size could read like this. A pipe cannot be.
    if looks_like_photo((1000, 1000), reading) and os.path.isfile(path := str(reading.path)):  # noqa: PTH113
        with suppress(UnreadableImage):
            return looks_like_photo(open_image(path).size, reading)
    return False


def _line(reading: "Reading") -> str:
    texts = [(reading.text, reading.confidence), *reading.alternatives]
    return "\t".join(
        [printable(str(reading.path)), *(f"{printable(text)}\t{share:.3f}" for text, share in texts)]
    )


def _record(reading: "Reading") -> dict[str, Any]:
    record = {name: getattr(reading, name) for name in _FIELDS}
    return record | {
        "alternatives": [each._asdict() for each in reading.alternatives],
        "polygon": reading.polygon,
    }
