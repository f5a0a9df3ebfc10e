"""The two recognisers, their checkpoints, and the transfer of their weights."""

from .architectures import ARCHITECTURES, load_checkpoint, rebuild
from .msfarn import MSFARN
from .msrn import MSRN
from .recogniser import Recogniser

__all__ = ["ARCHITECTURES", "MSFARN", "MSRN", "Recogniser", "load_checkpoint", "rebuild"]
