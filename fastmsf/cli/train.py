"""`fastmsf train`: train or fine-tune a model."""

import json
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from .._plumbing.memory import keep_freed_memory
from ..charset import NAMED
from .console import progress_bar, remarks
from .options import Device
from .sources import ImageColumn, LabelColumn, LabelPattern

_DATA, _MODEL, _COURSE, _RUN = "Data", "Model", "Length and optimiser", "Run"
_REMARK_EVERY = 0.05  # of the run, where no bar can be shown
_SWITCHES = {"on": True, "yes": True, "off": False, "no": False}


def _option(panel: str, value: str | None, text: str, *names: str) -> Any:
    """`value` is what the help calls the option's value."""
    return Option(*names, metavar=value, help=text, rich_help_panel=panel, show_default=False)


def train(
    context: typer.Context,
    data: Annotated[
        list[str] | None, typer.Argument(metavar="DATA", help="Data sets, or the word 'synthetic'.")
    ] = None,
    recipe: Annotated[
        Path | None, Option(metavar="FILE", help="A TOML file of settings, which flags override.")
    ] = None,
    weights: Annotated[
        list[float] | None, _option(_DATA, "SHARE", "Each source's share, in order.", "--weight")
    ] = None,
    validation: Annotated[
        list[str] | None, _option(_DATA, "DATA", "A data set that chooses the best model.")
    ] = None,
    protocol: Annotated[str | None, _option(_DATA, "NAME", "How validation is scored, as in eval.")] = None,
    root: Annotated[str | None, _option(_DATA, "FOLDER", "Where the training images' paths start.")] = None,
    validation_root: Annotated[
        str | None, _option(_DATA, "FOLDER", "Where the validation images' paths start.")
    ] = None,
    encoding: Annotated[str | None, _option(_DATA, "NAME", "The labels' encoding; UTF-8 by default.")] = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    label_pattern: LabelPattern = None,
    fonts: Annotated[
        list[str] | None, _option(_DATA, "PATH", "A font, or a folder, for synthetic words.")
    ] = None,
    words: Annotated[str | None, _option(_DATA, "FILE", "A word list for synthetic words.")] = None,
    augment: Annotated[bool | None, _option(_DATA, None, "Augment real crops; on by default.")] = None,
    init: Annotated[
        str | None, _option(_MODEL, "MODEL", "A model's name or checkpoint to fine-tune.")
    ] = None,
    arch: Annotated[str | None, _option(_MODEL, "NAME", "msfarn (the default) or msrn.")] = None,
    size: Annotated[
        str | None, _option(_MODEL, "NAME", "base (the default), mini, tiny, or for MSFARN small.")
    ] = None,
    charset: Annotated[
        str | None,
        _option(_MODEL, "SYMBOLS", f"auto, data, {', '.join(NAMED)}, a .txt file, or the symbols."),
    ] = None,
    model: Annotated[
        list[str] | None, _option(_MODEL, "NAME=VALUE", "A model option, as in max_length=40.", "--set")
    ] = None,
    freeze: Annotated[
        list[str] | None, _option(_MODEL, "PART", "rectifier, backbone, encoder or head.")
    ] = None,
    steps: Annotated[
        int | None,
        _option(
            _COURSE,
            "N",
            "Stop after this many steps. The default for real crops is 10 epochs, and at least 500.",
        ),
    ] = None,
    epochs: Annotated[
        float | None, _option(_COURSE, "N", "Stop after this many passes over the data.")
    ] = None,
    minutes: Annotated[
        float | None, _option(_COURSE, "N", "Stop after this many minutes of training.")
    ] = None,
    batch_size: Annotated[
        int | None, _option(_COURSE, "N", "For each process: 256 on a GPU, else 32.")
    ] = None,
    optimizer: Annotated[
        str | None, _option(_COURSE, "NAME", "adamw, or muon (the default for a new model on a CPU).")
    ] = None,
    learning_rate: Annotated[float | None, _option(_COURSE, "RATE", "The peak learning rate.")] = None,
    seed: Annotated[
        int | None, _option(_COURSE, "N", "Sets the weights, data order and augmentation.")
    ] = None,
    out: Annotated[str | None, _option(_RUN, "FOLDER", "The run's folder; runs/train by default.")] = None,
    device: Device = None,
    precision: Annotated[str | None, _option(_RUN, "NAME", "auto (bf16 on a GPU), bf16 or fp32.")] = None,
    capture: Annotated[bool | None, _option(_RUN, None, "Replay CUDA graphs; on by default.")] = None,
    workers: Annotated[int | None, _option(_RUN, "N", "Processes that load data.")] = None,
    validate_every: Annotated[int | None, _option(_RUN, "STEPS", "By default, five times a run.")] = None,
    save_every_minutes: Annotated[float | None, _option(_RUN, "N", "2 by default.")] = None,
    tensorboard: Annotated[bool | None, _option(_RUN, None, "Also log to TensorBoard.")] = None,
    resume: Annotated[bool, _option(_RUN, None, "Go on with the run in --out.", "--resume")] = False,
    overwrite: Annotated[bool, _option(_RUN, None, "Replace the run in --out.", "--overwrite")] = False,
    pause_after_minutes: Annotated[
        float | None, _option(_RUN, "N", "Save and stop early, to resume later.")
    ] = None,
) -> None:
    """Train a model, or fine-tune one with --init. Ctrl-C saves the run first."""
    from .. import training

    keep_freed_memory()
    given = {name: value for name, value in context.params.items() if value is not None and value != ()}
    arguments = dict(map(_model_argument, given.pop("model", ())))
    if "size" in given:
        arguments["size"] = given.pop("size")
    if arguments:
        given["model"] = arguments
    remarked = 0

    with progress_bar(counts=False) as bar:
        task = bar.add_task("Starting", total=1)

        def show(status: training.Status) -> None:
            nonlocal remarked
            left = timedelta(seconds=round(status.seconds_left))
            line = (
                f"step {status.step:,}  loss {status.loss:.3f}  accuracy {status.accuracy:.0f}%  "
                f"{status.images_a_second:,.0f} images/s  {left} left"
            )
            bar.update(task, completed=status.progress, description=line)
            if bar.disable and status.progress >= remarked * _REMARK_EVERY:
                remarks.print(line)
                remarked = int(status.progress / _REMARK_EVERY) + 1

        training.train(given.pop("recipe", None), on_progress=show, say=remarks.print, **given)


def _model_argument(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes name=value, such as image_size=[64,256], but got {text!r}")
    with suppress(ValueError):
        return name, json.loads(value.lower())
    return name, _SWITCHES.get(value.lower(), value)
