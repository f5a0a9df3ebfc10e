"""The trained models in the package, by name."""

from pathlib import Path
from typing import TYPE_CHECKING

from .._plumbing.files import StrPath

if TYPE_CHECKING:
    import torch

    from ..models import Recogniser

DEFAULT = "bundled"
NAMES = (DEFAULT, "msrn")


def is_name(model: object) -> bool:
    """Only a str is a name, so `Path("bundled")` and "./bundled" are files."""
    return isinstance(model, str) and model in NAMES


def checkpoint_path(model: StrPath | None) -> StrPath:
    """The file that a name stands for. A path stands for itself."""
    model = DEFAULT if model is None else model
    return Path(__file__).with_name(f"{model}.safetensors") if is_name(model) else model


def onnx_path(name: StrPath) -> Path:
    """A named model's ONNX file, which `make shipped` writes from its checkpoint."""
    return Path(__file__).with_name(f"{name}.onnx")


def load(
    path: StrPath | None = None,
    device: "torch.device | str" = "cpu",
    *,
    backbone: "torch.nn.Module | None" = None,
) -> "Recogniser":
    """The model of this name, or the one that `save` wrote to this file: in float32 and eval mode.

    A model that was built with a `backbone` needs a like one again, to load its weights into.
    """
    from ..models import load_checkpoint

    return load_checkpoint(checkpoint_path(path), backbone).to(device).eval()
