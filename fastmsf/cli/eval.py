"""`fastmsf eval`: score a model on labelled sets."""

import json
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len

from .._plumbing.outputs import check_outputs, tidy_when_stopped
from .._plumbing.text import printable
from .console import progress_bar, remarks
from .options import Allowlist, Capture, Decoder, Device, Model, Pattern, SecondLook, Turn, open_model
from .sources import Encoding, ImageColumn, LabelColumn, LabelPattern, Overwrite, Root, Sources, open_sources

if TYPE_CHECKING:
    from ..evaluation import Evaluation


@tidy_when_stopped()
def eval(
    sources: Sources,
    model: Model = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            help="36, 62, 94, exact, exact-caseless, lines, codes, or model: all that it can write."
        ),
    ] = None,
    lexicon: Annotated[
        str | None,
        typer.Option(help="'full', a file with a word a line, or a file with a list for each image."),
    ] = None,
    decoder: Decoder = None,
    allowlist: Allowlist = None,
    pattern: Pattern = None,
    turn: Turn = True,
    second_look: SecondLook = True,
    device: Device = None,
    capture: Capture = True,
    root: Root = None,
    encoding: Encoding = "utf-8",
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    label_pattern: LabelPattern = None,
    per_sample: Annotated[
        Path | None, typer.Option(help="Write every result to a .csv, .tsv or .jsonl.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a self-contained HTML report.")] = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON a set.")] = False,
) -> None:
    """Score a model on labelled sets. Exits with 1 if a sample was unreadable or a set has no score."""
    from .._plumbing.files import replacing
    from ..data.skipped import DAMAGED, MISSING_IMAGE, Skipped, describe_skipped
    from ..evaluation import Outcome, Report, evaluate, sample_file
    from ..evaluation.sample_file import MARKS

    dataset = open_sources(sources, root, encoding, image_column, label_column, label_pattern)
    inputs = chain([model, lexicon], dataset.files())
    check_outputs("eval", [per_sample, report], inputs, overwrite=overwrite, marks=MARKS)
    with ExitStack() as stack:
        # Both files are claimed first, so that a bad path does not cost a whole run.
        write_sample = stack.enter_context(sample_file(per_sample)) if per_sample else None
        page = stack.enter_context(replacing(report)) if report else None
        findings = Report(dataset)
        reader = open_model(
            model,
            device,
            decoder=decoder,
            allowlist=allowlist,
            pattern=pattern,
            turn=turn,
            second_look=second_look,
            capture=capture,
        )
        with progress_bar() as bar:
            task = bar.add_task("Scoring", total=len(dataset))

            def on_sample(sample: Outcome | Skipped) -> None:
                bar.advance(task)
                if page:
                    findings.add(sample)
                if write_sample:
                    write_sample(sample)

            evaluation = evaluate(reader, dataset, protocol=protocol, lexicon=lexicon, on_sample=on_sample)
        if page:
            about = f"Model: {Path(model or 'bundled').name}. Lexicon: {Path(lexicon or 'none').name}."
            page.write_text(findings.html(evaluation, about), encoding="utf-8")

    damaged = [sample for sample in evaluation.skipped if sample.reason in DAMAGED]
    unsuited = [sample for sample in evaluation.skipped if sample.reason not in DAMAGED]
    for line in describe_skipped(unsuited) + describe_skipped(damaged, examples=None):
        remarks.print(line)
    if not root and damaged and sum(sample.reason == MISSING_IMAGE for sample in damaged) == len(dataset):
        remarks.print("No picture was found. If they are in another folder, give --root.")
    if as_json:
        _print_json(evaluation)
    else:
        _print_table([[printable(cell) for cell in row] for row in evaluation.table()])
    for note in map(printable, evaluation.notes()):
        (remarks.print if as_json else print)(note)
    raise typer.Exit(1 if damaged or not all(score.tally.samples for score in evaluation.sets) else 0)


def _print_json(evaluation: "Evaluation") -> None:
    for score in evaluation.sets:
        tally = score.tally
        record = {
            "name": score.name,
            "samples": tally.samples,
            "accuracy": tally.accuracy if tally.samples else None,
            "one_minus_ned": tally.one_minus_ned if tally.samples else None,
            "character_error_rate": tally.character_error_rate if tally.samples else None,
            "accuracy_36": score.tally_36.accuracy if score.tally_36.samples else None,
            "protocol": score.protocol.name,
            "left_out": len(score.skipped),
        }
        print(json.dumps(record))


def _print_table(rows: list[list[str]]) -> None:
    """Padded by hand, since a rich table cuts figures short to fit a narrow terminal or a pipe."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print(row[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)), sep="  ")
