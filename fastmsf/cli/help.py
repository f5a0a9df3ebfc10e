"""Help pages that say in plain words what each option takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from typer.core import TyperCommand, TyperGroup

_WORDS = {"bool": None, "int": "N", "float": "NUMBER", "path": "PATH", "file": "FILE", "dir": "FOLDER"}


class _PlainHelp:
    """New releases of typer show a parameter's Python type, even for a flag. Old ones ignore this."""

    def get_params(self, ctx: Any) -> Any:
        params = super().get_params(ctx)  # type: ignore[misc]
        for param in params:
            if shown := getattr(type(param), "display_type_rich", None):
                param.display_type_rich = partial(_in_words, shown, param)
        return params


class Command(_PlainHelp, TyperCommand):
    pass


class Group(_PlainHelp, TyperGroup):
    pass


def _in_words(shown: Callable[..., str], param: Any, ctx: Any) -> str | None:
    if param.param_type_name == "argument":
        return None
    if not (kind := shown(param, ctx)).startswith("<") or "|" in kind:
        return kind
    return next((word for name, word in _WORDS.items() if name in kind.lower()), "TEXT")
