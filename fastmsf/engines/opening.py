"""Choosing the engine for a model."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import pretrained
from .interface import Engine

if TYPE_CHECKING:
    import torch


def open_engine(
    model: Any,
    device: "torch.device | str | None" = None,
    autocast: "torch.dtype | None" = None,
    capture: bool = True,
    snapshot: bool = True,
) -> Engine:
    """ONNX Runtime for an .onnx file and for a named model on a CPU, and PyTorch for all else."""
    if isinstance(model, Engine):
        return model
    if isinstance(model, str | os.PathLike):
        plain_cpu = str(device or "cpu") == "cpu" and autocast is None
        is_onnx = Path(model).suffix.lower() == ".onnx"
        if is_onnx and not plain_cpu:
            raise ValueError(f"{model} runs on the CPU as it was exported, so it takes no device or autocast")
        if is_onnx or (plain_cpu and pretrained.is_name(model) and pretrained.onnx_path(model).exists()):
            from .onnx_runtime import OnnxEngine

            return OnnxEngine(model)
        model = pretrained.load(model, device or "cpu")
    elif "torch" not in sys.modules or not hasattr(model, "preprocessing"):
        raise TypeError(
            f"a model is a module, a name, or a .safetensors or .onnx file, not {type(model).__name__}"
        )
    elif device is not None:
        raise ValueError("a module reads on the device that it is on; move it with model.to(device)")
    from .pytorch import TorchEngine

    return TorchEngine(model, autocast, capture, snapshot)
