"""The `fastmsf` command. Each command imports the library only when it runs."""

import io
import sys
import warnings
from typing import Annotated

import typer

from .. import __version__
from .._plumbing.text import printable
from .data import data
from .doctor import doctor
from .eval import eval
from .export import export
from .help import Command, Group
from .read import read
from .synth import synth
from .train import train

app = typer.Typer(cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command(cls=Command)(read)
app.command(cls=Command)(train)
app.command(cls=Command)(eval)
app.command(cls=Command)(export)
app.command(cls=Command)(synth)
app.command(cls=Command)(doctor)
app.add_typer(data, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fastmsf {__version__}")
        raise typer.Exit


@app.callback()
def describe(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Read, train and score irregular scene text."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        app(prog_name="fastmsf")
    except (ValueError, TypeError, OSError, ImportError) as error:
        print(*map(printable, f"error: {error}".split("\n")), sep="\n", file=sys.stderr)
        sys.exit(2)
