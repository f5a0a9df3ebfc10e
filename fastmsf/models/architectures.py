"""Rebuilding a model from what a file stores about it."""

import torch

from .._plumbing.files import StrPath
from . import checkpoint
from .msfarn import MSFARN
from .msrn import MSRN
from .recogniser import Recogniser

ARCHITECTURES: dict[str, type[Recogniser]] = {model.architecture: model for model in (MSFARN, MSRN)}


def load_checkpoint(path: StrPath) -> Recogniser:
    return rebuild(checkpoint.read(path), path)


def rebuild(stored: checkpoint.Checkpoint, path: StrPath) -> Recogniser:
    """The model in float32 on the CPU. `path` is where it came from, for errors."""
    if stored.architecture not in ARCHITECTURES:
        raise ValueError(f"{path} holds an unknown architecture, {stored.architecture!r}; upgrade fastmsf")
    # The symbols are stored spelt out, so a charset of "9" and "4" is not the name "94".
    config = stored.config | {"charset": list(stored.config["charset"])}
    try:
        # The initial weights are thrown away, so drawing them must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            model = ARCHITECTURES[stored.architecture](**config)
        model.load_state_dict(stored.weights)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    return model
