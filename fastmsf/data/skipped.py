"""Samples that cannot be used, and how they are reported."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .._plumbing.text import printable
from ..charset import Tokenizer
from ..images import MissingImage, UnreadableImage


class UnusableSample(ValueError):
    """One sample is at fault, and the rest of its set may be fine."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


SAMPLE_FAULTS = (UnusableSample, UnreadableImage)
"""What to catch around one sample."""

MISSING_IMAGE = "missing image"
UNREADABLE_IMAGE = "unreadable image"
UNREADABLE_LABEL = "unreadable label"
DAMAGED = (MISSING_IMAGE, UNREADABLE_IMAGE, UNREADABLE_LABEL)
"""The reasons that mean a broken file, as opposed to a label that does not suit."""


class Skipped(NamedTuple):
    """A sample that was left out: its index in the data set, its name, and why."""

    sample: int
    name: str
    reason: str
    detail: str = ""

    @classmethod
    def because(cls, fault: UnusableSample | UnreadableImage, sample: int, name: str) -> "Skipped":
        if isinstance(fault, UnusableSample):
            return cls(sample, name, fault.reason, fault.detail)
        reason = MISSING_IMAGE if isinstance(fault, MissingImage) else UNREADABLE_IMAGE
        return cls(sample, name, reason, str(fault).removeprefix(f"{name}: "))


def check_label(label: str, tokenizer: Tokenizer | None = None) -> None:
    """Raise UnusableSample if the label is empty, or if `tokenizer` cannot spell it."""
    if not label.strip():
        raise UnusableSample("empty label")
    if tokenizer is not None:
        try:
            tokenizer.encode(label)
        except ValueError as error:
            too_long = len(tokenizer.normalise(label)) > tokenizer.max_length
            reason = "label too long" if too_long else "symbol outside the charset"
            raise UnusableSample(reason, str(error)) from None


def describe_skipped(skipped: Iterable[Skipped], examples: int | None = 5) -> list[str]:
    """Lines that count the samples by reason and name the first `examples` of each (None for all)."""
    by_reason = defaultdict(list)
    for sample in skipped:
        by_reason[sample.reason].append(sample)
    lines = []
    for reason, samples in by_reason.items():
        lines.append(f"{len(samples):,} left out: {reason}")
        shown = samples[:examples]
        lines += [printable(f"  {name}: {detail}" if detail else f"  {name}") for _, name, _, detail in shown]
        if len(shown) < len(samples):
            lines.append(f"  and {len(samples) - len(shown):,} more")
    return lines
