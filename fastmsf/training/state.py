"""The state that resumes a run exactly, and its file."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..models import Recogniser, checkpoint, rebuild

_KIND = "training state"


@dataclass
class Position:
    """How far a run has come. A score is the validation accuracy and 1-NED."""

    images_a_step: int  # over all ranks; the data order and the number of steps depend on it
    peak_rate: float
    step: int = 0
    seconds: float = 0.0
    first: list[float] | None = None  # the score before the first step
    latest: list[float] | None = None
    best: list[float] | None = None
    best_step: int | None = None
    validation_due: bool = False  # so that a kill during validation does not skip it
    skipped_steps: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # samples, by reason
    finished: bool = False
    fingerprints: dict[str, str] | None = None  # of the data; version 0.1.0 kept none


class State(NamedTuple):
    model: Recogniser
    optimizer: dict[int, dict[str, Tensor]]
    position: Position


def write_state(path: Path, model: Recogniser, optimizer: torch.optim.Optimizer, position: Position) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for index, entries in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in entries.items()}
    metadata = {
        "architecture": model.architecture,
        "config": json.dumps(model.config),
        "position": json.dumps(asdict(position)),
    }
    checkpoint.write_tensors(path, _KIND, tensors, metadata)


def read_state(path: Path) -> State:
    tensors, metadata = checkpoint.read_tensors(path, _KIND)
    weights = {}
    optimizer: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, tensor in tensors.items():
        owner, *names = key.split("/")
        if owner == "model":
            weights[names[0]] = tensor
        else:
            optimizer[int(names[0])][names[1]] = tensor
    stored = checkpoint.Checkpoint(metadata["architecture"], json.loads(metadata["config"]), weights)
    return State(rebuild(stored, path), dict(optimizer), Position(**json.loads(metadata["position"])))
