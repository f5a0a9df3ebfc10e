"""A run's folder, and the state in it that resumes the run exactly."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._plumbing.files import StrPath, replacing
from ..models import Recogniser, checkpoint, rebuild
from .settings import Settings, read_settings

_KIND = "training state"
# What may differ when a run resumes: none of it changes what is learnt.
_MAY_CHANGE = ("out", "device", "workers", "log_every", "validate_every", "tensorboard")


@dataclass
class Position:
    """How far a run has come."""

    images_a_step: int  # over all ranks; the data order and the number of steps depend on it
    peak_rate: float
    step: int = 0
    seconds: float = 0.0
    best: list[float] | None = None  # accuracy and 1-NED
    skipped_steps: int = 0
    left_out: dict[str, int] = field(default_factory=dict)  # samples, by reason
    finished: bool = False


class State(NamedTuple):
    model: Recogniser
    optimizer: dict[int, dict[str, Tensor]]
    position: Position


class RunFolder:
    """The files of one run. Each is replaced atomically, or only appended to."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        self.settings, self.state = self.path / "settings.toml", self.path / "state.safetensors"
        self.last, self.best = self.path / "last.safetensors", self.path / "best.safetensors"
        self.metrics, self.left_out = self.path / "metrics.jsonl", self.path / "left-out.jsonl"
        self.samples = self.path / "samples.png"

    def files(self) -> list[Path]:
        """Those that exist."""
        named = [self.settings, self.state, self.last, self.best, self.metrics, self.left_out, self.samples]
        return [path for path in named if path.exists()] + sorted(self.path.glob("tensorboard/events.out.*"))

    def write_settings(self, settings: Settings) -> None:
        with replacing(self.settings) as temporary:
            temporary.write_text(settings.to_toml(), encoding="utf-8")

    def write_state(self, model: Recogniser, optimizer: torch.optim.Optimizer, position: Position) -> None:
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for index, entries in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in entries.items()}
        metadata = {
            "architecture": model.architecture,
            "config": json.dumps(model.config),
            "position": json.dumps(asdict(position)),
        }
        checkpoint.write_tensors(self.state, _KIND, tensors, metadata)

    def read_state(self) -> State:
        tensors, metadata = checkpoint.read_tensors(self.state, _KIND)
        weights = {}
        optimizer: dict[int, dict[str, Any]] = defaultdict(dict)
        for key, tensor in tensors.items():
            owner, *path = key.split("/")
            if owner == "model":
                weights[path[0]] = tensor
            else:
                optimizer[int(path[0])][path[1]] = tensor
        stored = checkpoint.Checkpoint(metadata["architecture"], json.loads(metadata["config"]), weights)
        model = rebuild(stored, self.state)
        return State(model, dict(optimizer), Position(**json.loads(metadata["position"])))


def resumed_settings(recipe: StrPath | None, changes: dict[str, Any]) -> Settings:
    """The settings saved in `out`, which those given must not contradict; or those given, for a new run."""
    given = read_settings(recipe, changes)
    folder = RunFolder(given.get("out", Settings.out))
    if not folder.settings.exists():
        if "data" not in given:
            raise FileNotFoundError(f"there is no run to resume in {folder.path}")
        return Settings(**given)
    saved = read_settings(folder.settings, {"out": folder.path})
    before, after = Settings(**saved), Settings(**saved | given)
    for name in given:
        if name not in _MAY_CHANGE and getattr(before, name) != getattr(after, name):
            raise ValueError(
                f"the run in {folder.path} has {name} = {getattr(before, name)!r}, not {given[name]!r}; "
                "to train on with other settings, start a new run with its last.safetensors as init"
            )
    return after
