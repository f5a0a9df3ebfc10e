"""Training: one captured step for your own loop, or a whole run."""

from .loop import TrainingStopped, train
from .progress import Status
from .settings import Settings
from .step import TrainStep

__all__ = ["Settings", "Status", "TrainStep", "TrainingStopped", "train"]
