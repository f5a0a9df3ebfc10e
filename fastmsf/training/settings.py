"""Everything that defines a training run, and its TOML form."""

import dataclasses
import difflib
import json
import math
import os
import tomllib
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._plumbing.files import StrPath
from ..pretrained import is_name

SYNTHETIC = "synthetic"
_BOUNDS = ("steps", "epochs", "minutes")
_CHOICES = {"optimizer": ("auto", "adamw", "muon"), "precision": ("auto", "bf16", "fp32")}
_MAY_BE_ZERO = ("seed", "workers", "weight_decay")
_PATHS = ("out", "init", "root", "words", "data", "validation", "fonts")


@dataclass
class Settings:
    """A run's settings. docs/training.md describes each one."""

    data: list[str] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    validation: list[str] = field(default_factory=list)
    root: str | None = None
    encoding: str = "utf-8"
    fonts: list[str] = field(default_factory=list)
    words: str | None = None
    augment: bool = True

    init: str | None = None
    arch: str | None = None
    charset: str = "auto"
    model: dict[str, Any] = field(default_factory=dict)
    freeze: list[str] = field(default_factory=list)

    steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    batch_size: int | None = None
    optimizer: str = "auto"
    learning_rate: float | None = None
    weight_decay: float = 0.05
    clip: float = 2.0
    seed: int = 0

    out: str = "runs/train"
    device: str | None = None
    precision: str = "auto"
    workers: int | None = None
    log_every: int = 20
    validate_every: int = 1000
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for name, kind in typing.get_type_hints(Settings).items():
            setattr(self, name, _checked(name, getattr(self, name), kind))
        self.model = json.loads(json.dumps(self.model))  # as a saved run will read it
        if not self.data:
            raise ValueError(f'no training data: name a data set, or "{SYNTHETIC}"')
        if self.weights and len(self.weights) != len(self.data):
            raise ValueError(f"got {len(self.weights)} weights for {len(self.data)} sources of data")
        # Absolute, so that a run resumes from any folder.
        for name in _PATHS:
            value = getattr(self, name)
            setattr(
                self,
                name,
                list(map(_absolute, value)) if isinstance(value, list) else value and _absolute(value),
            )

    def to_toml(self) -> str:
        def lines(values: dict[str, Any]) -> str:
            # These JSON values are TOML too.
            spelt = {
                name: json.dumps(value, ensure_ascii=False)
                for name, value in values.items()
                if value is not None
            }
            return "".join(f"{name} = {value}\n" for name, value in spelt.items())

        values = dataclasses.asdict(self)
        model = values.pop("model")
        return f"{lines(values)}\n[model]\n{lines(model)}"


def read_settings(recipe: StrPath | None, changes: dict[str, Any]) -> dict[str, Any]:
    """The values in a TOML `recipe`, if any, with `changes` on top."""
    values: dict[str, Any] = {}
    if recipe is not None:
        try:
            values = tomllib.loads(Path(recipe).read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{recipe} is not a UTF-8 TOML file: {error}") from None
    if changes.keys() & _BOUNDS:
        values = {name: value for name, value in values.items() if name not in _BOUNDS}
    if "data" in changes:
        values.pop("weights", None)
    if "model" in changes:
        changes = changes | {"model": {**values.get("model", {}), **changes["model"]}}
    values |= changes
    known = [entry.name for entry in dataclasses.fields(Settings)]
    for name in values.keys() - known:
        near = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {near[0]}?" if near else "arguments of the model go in the model table"
        raise ValueError(f"unknown setting {name!r}; {hint}")
    return values


def _absolute(path: str) -> str:
    return path if path == SYNTHETIC or is_name(path) else str(Path(path).expanduser().absolute())


def _checked(name: str, value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_checked(name, item, typing.get_args(kind)[0]) for item in items]
    if type(None) in typing.get_args(kind):
        return None if value is None else _checked(name, value, typing.get_args(kind)[0])
    kind = typing.get_origin(kind) or kind
    if isinstance(value, os.PathLike) or (name == "charset" and type(value) is int):
        value = str(value)
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise TypeError(f"the setting {name} must be of type {kind.__name__}, but got {value!r}")
    if kind in (int, float) and not (0 < value < math.inf or (value == 0 and name in _MAY_BE_ZERO)):
        raise ValueError(f"the setting {name} must be positive, but got {value!r}")
    if name in _CHOICES and value not in _CHOICES[name]:
        raise ValueError(f"the setting {name} must be one of {', '.join(_CHOICES[name])}, but got {value!r}")
    return value
