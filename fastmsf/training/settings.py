"""Everything that defines a training run, and its TOML form."""

import dataclasses
import difflib
import json
import os
import sys
import tomllib
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w

from .._plumbing.files import StrPath, read_utf8
from ..evaluation.protocols import DEFAULT, named_protocol
from ..pretrained import is_name

SYNTHETIC = "synthetic"
_BOUNDS = ("steps", "epochs", "minutes")
_PATHS = ("out", "init", "root", "validation_root", "words", "data", "validation", "fonts")
_NAMED_BY_NUMBERS = ("charset", "protocol", "image_column", "label_column")

Count = Annotated[int, msgspec.Meta(ge=1)]
CountOrZero = Annotated[int, msgspec.Meta(ge=0)]
Amount = Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)]
AmountOrZero = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


@dataclass
class Settings:
    """A run's settings. docs/training.md describes each one."""

    data: list[str] = field(default_factory=list)
    weights: list[Amount] = field(default_factory=list)
    validation: list[str] = field(default_factory=list)
    protocol: str = DEFAULT
    root: str | None = None
    validation_root: str | None = None
    encoding: str = "utf-8"
    image_column: str | None = None
    label_column: str | None = None
    label_pattern: str | None = None
    fonts: list[str] = field(default_factory=list)
    words: str | None = None
    kinds: dict[str, AmountOrZero] = field(default_factory=dict)
    augment: bool = True

    init: str | None = None
    arch: str | None = None
    charset: str = "auto"
    model: dict[str, Any] = field(default_factory=dict)
    freeze: list[str] = field(default_factory=list)

    steps: Count | None = None
    epochs: Amount | None = None
    minutes: Amount | None = None
    batch_size: Count | None = None
    repeats: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1
    optimizer: Literal["auto", "adamw", "muon"] = "auto"
    learning_rate: Amount | None = None
    decay: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.8
    weight_decay: AmountOrZero = 0.05
    clip: Amount = 2.0
    seed: CountOrZero = 0

    out: str = "runs/train"
    device: str | None = None
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    capture: bool = True
    workers: CountOrZero | None = None
    log_every: Count = 20
    validate_every: Count | None = None
    save_every_minutes: Amount = 2.0
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for name, kind in typing.get_type_hints(Settings, include_extras=True).items():
            value = getattr(self, name)
            if typing.get_origin(kind) is list:
                value = [
                    _plain(name, item) for item in (value if isinstance(value, list | tuple) else [value])
                ]
            value = checked(f"the setting {name}", _plain(name, value), kind)
            if name in _PATHS and value:  # absolute, so that a run resumes from any folder
                value = list(map(_absolute, value)) if isinstance(value, list) else _absolute(value)
            setattr(self, name, value)
        # As a saved run will read it: TOML has neither tuples nor None.
        self.model = {
            name: value for name, value in json.loads(json.dumps(self.model)).items() if value is not None
        }
        named_protocol(self.protocol)
        if not self.data:
            raise ValueError(f'no training data: name a data set, or "{SYNTHETIC}"')
        if self.weights and len(self.weights) != len(self.data):
            raise ValueError(f"got {len(self.weights)} weights for {len(self.data)} sources of data")

    def to_toml(self) -> str:
        return tomli_w.dumps({name: value for name, value in vars(self).items() if value is not None})


def read_settings(recipe: StrPath | None, changes: dict[str, Any]) -> dict[str, Any]:
    """The values in a TOML `recipe`, if any, with `changes` on top."""
    try:
        values = {} if recipe is None else tomllib.loads(read_utf8(recipe, "recipe"))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{recipe} is not a TOML file: {error}") from None
    if changes.keys() & _BOUNDS:
        values = {name: value for name, value in values.items() if name not in _BOUNDS}
    if "data" in changes:
        values.pop("weights", None)
    if "model" in changes:
        tables = [checked("the setting model", each.get("model", {}), dict) for each in (values, changes)]
        changes = changes | {"model": tables[0] | tables[1]}
    values |= changes
    known = [entry.name for entry in dataclasses.fields(Settings)]
    for name in values.keys() - known:
        near = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {near[0]}?" if near else "arguments of the model go in the model table"
        raise ValueError(f"unknown setting {name!r}; {hint}")
    return values


def checked(what: str, value: Any, kind: Any) -> Any:
    """`value` as the type `kind`, or a ValueError about `what`."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        is_choice = typing.get_origin(kind) is Literal
        reason = f"choose one of {', '.join(typing.get_args(kind))}" if is_choice else str(error)
        raise ValueError(f"{what} cannot be {value!r}: {reason[0].lower()}{reason[1:]}") from None


def _plain(name: str, value: Any) -> Any:
    is_text = isinstance(value, os.PathLike) or (name in _NAMED_BY_NUMBERS and type(value) is int)
    return str(value) if is_text else value


def _absolute(path: str) -> str:
    return path if path == SYNTHETIC or is_name(path) else str(Path(path).expanduser().absolute())
