"""Rebuilding a model from what a file stores about it."""

import textwrap
from typing import Any

import torch

from .._plumbing.files import StrPath
from . import checkpoint
from .msfarn import MSFARN
from .msrn import MSRN
from .recogniser import Recogniser

ARCHITECTURES: dict[str, type[Recogniser]] = {model.architecture: model for model in (MSFARN, MSRN)}


def load_checkpoint(path: StrPath, backbone: torch.nn.Module | None = None) -> Recogniser:
    return rebuild(checkpoint.read(path), path, backbone)


def rebuild(
    stored: checkpoint.Checkpoint, path: StrPath, backbone: torch.nn.Module | None = None
) -> Recogniser:
    """The model in float32 on the CPU. `path` is where it came from, for errors."""
    if stored.architecture not in ARCHITECTURES:
        raise ValueError(f"{path} holds an unknown architecture, {stored.architecture!r}; upgrade fastmsf")
    # The symbols are stored spelt out, so a charset of "9" and "4" is not the name "94".
    config: dict[str, Any] = stored.config | {"charset": list(stored.config["charset"]), "backbone": backbone}
    if (name := stored.config.get("backbone")) and backbone is None:
        raise ValueError(
            f"{path} holds the weights of a backbone of its own, a {name}, but not its code; "
            "build that network again, and call fastmsf.load(path, backbone=network). "
            "For the commands, export that model with fastmsf.export.export_onnx"
        )
    if not name and backbone is not None:
        raise ValueError(f"{path} was saved with the built-in backbone, so it takes no other")
    try:
        # The initial weights are thrown away, so drawing them must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            model = ARCHITECTURES[stored.architecture](**config)
        model.load_state_dict(stored.weights)
    except (TypeError, ValueError, RuntimeError) as error:
        fault = "is damaged" if backbone is None else f"does not fit this backbone (its own was a {name})"
        raise ValueError(f"{path} {fault}: {textwrap.shorten(str(error), 300)}") from error
    return model
