"""Accuracy, the character error rate and 1-NED. Importing this does not import torch."""

from .protocols import PROTOCOLS, Protocol
from .report import Report
from .run import evaluate
from .sample_file import sample_file
from .scores import Evaluation, Outcome, SetScore, Tally

__all__ = [
    "PROTOCOLS",
    "Evaluation",
    "Outcome",
    "Protocol",
    "Report",
    "SetScore",
    "Tally",
    "evaluate",
    "sample_file",
]
