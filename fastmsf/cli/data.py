"""`fastmsf data`: check a data set, or convert it to an LMDB."""

import json
import random
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .._plumbing.outputs import check_outputs, tidy_when_stopped
from .._plumbing.text import printable
from .console import progress_bar, remarks
from .help import Command, Group
from .sources import Encoding, ImageColumn, LabelColumn, LabelPattern, Overwrite, Root, Sources, open_sources

if TYPE_CHECKING:
    from ..data.survey import Survey

data = typer.Typer(cls=Group, no_args_is_help=True, help="Check a data set, or convert it to an LMDB.")

_CROPS_A_SHEET = 96


@data.command(cls=Command)
def check(
    sources: Sources,
    root: Root = None,
    encoding: Encoding = "utf-8",
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    label_pattern: LabelPattern = None,
    charset: Annotated[
        str | None,
        typer.Option(help="Also find labels outside it: 36, 62, 94, latin, a .txt file or symbols."),
    ] = None,
    max_length: Annotated[int | None, typer.Option(min=1, help="Also find labels longer than this.")] = None,
    sheet: Annotated[Path | None, typer.Option(help="Draw a random sample of crops to this image.")] = None,
    font: Annotated[Path | None, typer.Option(help="A font for the sheet's captions beyond ASCII.")] = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON a set.")] = False,
) -> None:
    """Decode every sample, describe each set, and name what cannot be used (exit status 1)."""
    from ..charset import MAX_LENGTH, Tokenizer, named_charset
    from ..data.sheet import contact_sheet, picture_format, save_picture
    from ..data.survey import Survey

    dataset = open_sources(sources, root, encoding, image_column, label_column, label_pattern)
    check_outputs("data check", [sheet], chain([font], dataset.files()), overwrite=overwrite)
    if sheet:
        picture_format(sheet)
    tokenizer = None
    if charset is not None or max_length:
        symbols = (
            sorted({symbol for label in dataset.labels() for symbol in label})
            if charset is None
            else named_charset(charset)
        )
        tokenizer = Tokenizer(symbols, max_length or MAX_LENGTH)
    unusable: set[int] = set()
    for part in dataset.sets:
        survey = Survey()
        with progress_bar() as bar:
            for index in bar.track(part.indices, description="Checking"):
                survey.add(dataset, index, tokenizer)
        unusable.update(sample.sample for sample in survey.skipped)
        if as_json:
            skipped = [sample._asdict() for sample in survey.skipped]
            print(json.dumps({"name": part.name, **survey.summary(), "unusable": skipped}))
        else:
            print("\n".join(_describe(part.name, survey)))
    if sheet:
        drawn = random.Random(0).sample(
            range(len(dataset)), min(len(dataset), _CROPS_A_SHEET + len(unusable))
        )
        shown = sorted([index for index in drawn if index not in unusable][:_CROPS_A_SHEET])
        if not font and not "".join(dataset.labels(shown)).isascii():
            remarks.print("The built-in font draws ASCII captions only; name another with --font.")
        save_picture(contact_sheet((dataset[index] for index in shown), font=font), sheet, "data check")
    raise typer.Exit(1 if unusable else 0)


def _describe(name: str, survey: "Survey") -> Iterator[str]:
    from ..data.skipped import describe_skipped

    summary = survey.summary()
    yield from describe_skipped(survey.skipped, examples=None)
    yield f"{printable(name)}: {summary['samples']:,} samples, {survey.usable:,} usable"
    for reason, count in Counter(sample.reason for sample in survey.skipped).items():
        yield f"  unusable      {count:,} ({reason})"
    yield f"  charset       {len(survey.symbols):,} symbols: {printable(summary['charset'])}"
    for title, key in (("label length", "length"), ("image width", "width"), ("image height", "height")):
        if spread := summary[key]:
            yield f"  {title:<14}{spread['min']} to {spread['max']}, median {spread['median']}"
    if not survey.usable and any(sample.reason == "missing image" for sample in survey.skipped):
        yield "  No image was found. If they are in another folder, name it with --root."


@data.command(cls=Command)
@tidy_when_stopped()
def convert(
    sources: Sources,
    output: Annotated[Path, typer.Argument(help="The folder to write the LMDB to.")],
    root: Root = None,
    encoding: Encoding = "utf-8",
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    label_pattern: LabelPattern = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an LMDB that is there.")] = False,
) -> None:
    """Copy every usable sample, image bytes unchanged, into one LMDB that other tools can read."""
    from ..data import describe_skipped, write_lmdb
    from ..data.survey import Survey

    dataset = open_sources(sources, root, encoding, image_column, label_column, label_pattern)
    survey = Survey()

    def usable(indices: Iterator[int]) -> Iterator[tuple[bytes, str]]:
        for index in indices:
            if survey.add(dataset, index):
                stored = dataset.picture(index)
                yield stored if isinstance(stored, bytes) else Path(stored).read_bytes(), dataset.label(index)

    try:
        with progress_bar() as bar:
            indices = iter(bar.track(range(len(dataset)), description="Converting"))
            count = write_lmdb(output, usable(indices), overwrite=overwrite)
    except FileExistsError as error:
        raise FileExistsError(f"{error} with --overwrite") from None
    finally:
        for line in describe_skipped(survey.skipped, examples=20):
            remarks.print(line)
    print(f"Wrote {count:,} of {len(dataset):,} samples to {printable(str(output))}")
