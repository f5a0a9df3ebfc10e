"""Where commands print: results to standard output, progress and remarks to standard error."""

from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

from .._plumbing.text import printable


class PlainConsole(Console):
    """Labels and file names pass through it, so it obeys neither markup nor control characters."""

    def print(self, *objects: Any, **options: Any) -> None:
        shown = [
            "\n".join(map(printable, each.split("\n"))) if isinstance(each, str) else each for each in objects
        ]
        super().print(*shown, **options)


results = PlainConsole(markup=False, emoji=False, highlight=False)
remarks = PlainConsole(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)


def progress_bar(*, counts: bool = True, hidden: bool = False) -> Progress:
    """A bar on standard error that shows only in a terminal and leaves nothing behind."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *([MofNCompleteColumn(), TimeRemainingColumn()] if counts else []),
        console=remarks,
        transient=True,
        redirect_stdout=False,
        disable=hidden or not remarks.is_terminal,
    )
