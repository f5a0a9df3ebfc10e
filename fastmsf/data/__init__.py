"""Labelled crops in the formats that other tools write. Importing this does not import torch."""

from importlib import import_module
from types import ModuleType

from .dataset import WordDataset
from .formats.lmdb_writer import write_lmdb
from .sheet import contact_sheet
from .skipped import Skipped, describe_skipped

__all__ = ["Skipped", "WordDataset", "contact_sheet", "describe_skipped", "write_lmdb"]

_NEEDING_TORCH = ("augment", "loading", "synth")


def __getattr__(name: str) -> ModuleType:
    if name in _NEEDING_TORCH:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
