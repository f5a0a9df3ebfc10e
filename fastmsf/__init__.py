"""Irregular scene text recognition in PyTorch, on Triton kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import ops as ops
    from .data import WordDataset as WordDataset
    from .models import MSFARN as MSFARN
    from .models import MSRN as MSRN
    from .nn import ARN as ARN
    from .nn import CBAM as CBAM
    from .nn import MSFN as MSFN
    from .nn import SelfRelation as SelfRelation
    from .ops import use_backend as use_backend
    from .pretrained import load as load
    from .reading import Reader as Reader
    from .reading import Reading as Reading
    from .training import TrainStep as TrainStep
    from .training import train as train

__version__ = "0.1.0"

# Names load on first use, so that `fastmsf --help` does not wait for torch.
_HOMES = {
    "ARN": "nn",
    "CBAM": "nn",
    "MSFARN": "models",
    "MSFN": "nn",
    "MSRN": "models",
    "SelfRelation": "nn",
    "Reader": "reading",
    "Reading": "reading",
    "TrainStep": "training",
    "WordDataset": "data",
    "load": "pretrained",
    "train": "training",
    "use_backend": "ops",
}
_SUBMODULES = (
    "charset",
    "data",
    "evaluation",
    "export",
    "images",
    "models",
    "nn",
    "ops",
    "pictures",
    "training",
)
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBMODULES, "__version__"]
