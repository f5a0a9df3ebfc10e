"""`fastmsf synth`: write synthetic words, or a contact sheet of them."""

import re
import warnings
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from .._plumbing.outputs import check_outputs, tidy_when_stopped
from .._plumbing.text import printable
from ..charset import named_charset
from .console import progress_bar, remarks

_CROPS_A_SHEET = 96


@tidy_when_stopped()
def synth(
    output: Annotated[
        Path | None, typer.Argument(help="The folder for images/ and gt.txt, or for an LMDB.")
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many words to write.")] = 1000,
    fonts: Annotated[
        list[Path] | None, typer.Option("--fonts", help="A font file or a folder of them; repeat for more.")
    ] = None,
    words: Annotated[
        Path | None, typer.Option(help="A UTF-8 list: a word a line, with an optional tab and count.")
    ] = None,
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="Only the listed words: no numbers, codes or other cases.")
    ] = False,
    charset: Annotated[
        str, typer.Option(help="What labels may hold: 36, 62, 94, latin, a .txt file or symbols.")
    ] = "94",
    max_length: Annotated[int, typer.Option(min=1, help="The longest label.")] = 25,
    image_size: Annotated[str, typer.Option(help="Height x width, in pixels.")] = "32x100",
    grey: Annotated[bool, typer.Option("--grey", help="Write grey images, not RGB.")] = False,
    seed: Annotated[int, typer.Option(help="The same seed gives the same words.")] = 0,
    lmdb: Annotated[
        bool, typer.Option("--lmdb", help="Write an LMDB, as a name ending in .lmdb does.")
    ] = False,
    sheet: Annotated[Path | None, typer.Option(help="Draw the first words to this image.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")] = False,
) -> None:
    """Draw labelled pictures of words from fonts and a word list."""
    from ..data import contact_sheet, write_lmdb
    from ..data.sheet import picture_format, save_picture
    from ..data.synth import SyntheticWords
    from ..data.synth.saving import encoded_samples, write_folder

    if not (output or sheet):
        raise ValueError("name a folder to write the words to, or --sheet FILE to look at some")
    if not (sides := re.fullmatch(r"\s*([0-9]+)\s*[xX×]\s*([0-9]+)\s*", image_size)):
        raise ValueError(f"--image-size is height x width, such as 32x100, but got {image_size!r}")
    check_outputs("synth", [output, sheet], [words, *(fonts or [])], overwrite=overwrite)
    if sheet:
        picture_format(sheet)
    with warnings.catch_warnings(record=True, action="always") as caught:
        source = SyntheticWords(
            named_charset(charset),
            fonts=fonts or None,
            words=words,
            max_length=max_length,
            seed=seed,
            verbatim=verbatim,
        )
    for warning in caught or []:
        remarks.print(printable(f"warning: {warning.message}"))
    shape = (int(sides[1]), int(sides[2])), 1 if grey else 3

    if output:
        write = write_lmdb if lmdb or output.suffix.lower() == ".lmdb" else write_folder
        try:
            with progress_bar() as bar:
                samples = encoded_samples(source, count, *shape)
                write(output, bar.track(samples, count, description="Drawing"), overwrite=overwrite)
        except FileExistsError as error:
            raise FileExistsError(f"{error} with --overwrite") from None
        print(f"Wrote {count:,} words to {printable(str(output))}")
    if sheet:
        shown = list(islice(encoded_samples(source, count, *shape), _CROPS_A_SHEET))
        symbols = {symbol for _, label in shown for symbol in label}
        best = max(source.fonts, key=lambda font: len(font.symbols & symbols))
        caption_font = None if all(map(str.isascii, symbols)) else best.path
        save_picture(contact_sheet(shown, font=caption_font), sheet, "synth")
        print(f"Drew {len(shown)} words in {printable(str(sheet))}")
