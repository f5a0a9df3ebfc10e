"""From pictures to text."""

from .reader import Reader, Reading

__all__ = ["Reader", "Reading"]
