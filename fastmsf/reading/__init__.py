"""From pictures to text, above either engine. Nothing here imports torch."""

from .reader import Reader
from .result import Alternative, Reading

__all__ = ["Alternative", "Reader", "Reading"]
