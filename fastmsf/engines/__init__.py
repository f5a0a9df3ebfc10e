"""What runs a network: pixels in, symbols and scores out. Only the PyTorch engine imports torch."""

from .interface import Encoded, Engine, Spelling
from .opening import open_engine

__all__ = ["Encoded", "Engine", "Spelling", "open_engine"]
