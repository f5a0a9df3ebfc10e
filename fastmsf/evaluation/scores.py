"""Scores that add up, so that shards of a data set can be scored apart."""

import math
import operator
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from ..data.skipped import Skipped, UnusableSample
from .protocols import PROTOCOLS, ModelProtocol, Protocol

_WIDE_GAP = 20  # percentage points
_SYMBOLS_SHOWN = 12


@dataclass(frozen=True)
class Tally:
    """Sums over samples. The figures are NaN when there are none."""

    samples: int = 0
    correct: int = 0
    distance: float = 0.0
    """The sum of each sample's edit distance over the longer of its two lengths."""
    edits: int = 0
    symbols: int = 0
    """The summed length of the labels."""

    @classmethod
    def of(cls, truth: str, guess: str) -> "Tally":
        edits = Levenshtein.distance(truth, guess)
        return cls(1, int(not edits), edits / max(len(truth), len(guess), 1), edits, len(truth))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def accuracy(self) -> float:
        """Samples read exactly, in percent."""
        return 100 * self.correct / self.samples if self.samples else math.nan

    @property
    def one_minus_ned(self) -> float:
        """One minus the mean normalised edit distance, from 0 to 1."""
        return 1 - self.distance / self.samples if self.samples else math.nan

    @property
    def character_error_rate(self) -> float:
        """Edits over the labels' symbols, in percent. 100 less this is the share of characters right."""
        return 100 * self.edits / self.symbols if self.symbols else math.nan


class Outcome(NamedTuple):
    """One scored sample. `truth` and `guess` are `label` and `text` as the protocol compares them."""

    set_name: str
    sample: int
    name: str
    label: str
    text: str
    confidence: float
    truth: str
    guess: str

    @property
    def tally(self) -> Tally:
        return Tally.of(self.truth, self.guess)


@dataclass
class SetScore:
    name: str
    protocol: Protocol
    tally: Tally = Tally()
    skipped: list[Skipped] = field(default_factory=list)
    outside_lexicon: int = 0
    """Scored samples whose label is not in their lexicon, and so cannot be right."""

    tally_36: Tally = Tally()
    """The same readings as protocol 36 scores them."""
    unwritable: set[str] = field(default_factory=set)
    """Under the default protocol, the labels' symbols that the model lacks."""

    def add(self, outcome: Outcome) -> None:
        self.tally += outcome.tally
        papers = PROTOCOLS["36"]
        with suppress(UnusableSample):
            self.tally_36 += Tally.of(papers.truth(outcome.label), papers.normalise(outcome.text))
        if isinstance(self.protocol, ModelProtocol):
            self.unwritable |= self.protocol.unwritable(outcome.label)

    def __add__(self, other: "SetScore") -> "SetScore":
        if (self.name, self.protocol) != (other.name, other.protocol):
            raise ValueError("only scores of the same set under the same protocol can be added")
        return SetScore(
            self.name,
            self.protocol,
            self.tally + other.tally,
            sorted(self.skipped + other.skipped),
            self.outside_lexicon + other.outside_lexicon,
            self.tally_36 + other.tally_36,
            self.unwritable | other.unwritable,
        )


@dataclass
class Evaluation:
    """A score for each set. Add the evaluations of disjoint `indices` to get that of their union."""

    sets: list[SetScore]

    def __add__(self, other: "Evaluation") -> "Evaluation":
        return Evaluation([ours + theirs for ours, theirs in zip(self.sets, other.sets, strict=True)])

    @property
    def total(self) -> Tally:
        """All samples together, which is the mean of the sets weighted by their sizes."""
        return sum((score.tally for score in self.sets), Tally())

    @property
    def total_36(self) -> Tally:
        """All samples together, as protocol 36 scores them."""
        return sum((score.tally_36 for score in self.sets), Tally())

    @property
    def plain_mean(self) -> tuple[float, float]:
        """Accuracy and 1-NED, with equal weight for each set that has a score."""
        tallies = [score.tally for score in self.sets]
        return _mean(tally.accuracy for tally in tallies), _mean(tally.one_minus_ned for tally in tallies)

    @property
    def skipped(self) -> list[Skipped]:
        return [sample for score in self.sets for sample in score.skipped]

    def table(self) -> list[tuple[str, ...]]:
        """The scores as rows of text under a header, with both means if there are several sets."""

        def figures(tallies: list[Tally], tallies_36: list[Tally]) -> tuple[str, ...]:
            return (
                _cell(_mean(tally.accuracy for tally in tallies)),
                _cell(_mean(tally.character_error_rate for tally in tallies)),
                _cell(_mean(tally.one_minus_ned for tally in tallies), 4),
                _cell(_mean(tally.accuracy for tally in tallies_36)),
            )

        def row(name: str, protocol: str, tally: Tally, tally_36: Tally, left_out: int) -> tuple[str, ...]:
            *cells, papers = figures([tally], [tally_36])
            if tally_36.samples not in (0, tally.samples):
                papers += f" of {tally_36.samples:,}"
            return name, protocol, f"{tally.samples:,}", f"{left_out:,}", *cells, papers

        rows: list[tuple[str, ...]] = [
            ("Set", "Protocol", "Samples", "Left out", "Accuracy %", "CER %", "1-NED", "36-symbol %")
        ]
        for score in self.sets:
            rows.append(row(score.name, score.protocol.name, score.tally, score.tally_36, len(score.skipped)))
        if len(self.sets) > 1:
            rows.append(row("Weighted mean", "", self.total, self.total_36, len(self.skipped)))
            means = figures([score.tally for score in self.sets], [score.tally_36 for score in self.sets])
            rows.append(("Plain mean", "", "", "", *means))
        is_36 = all(score.protocol.name == "36" for score in self.sets)
        return [cells[:-1] for cells in rows] if is_36 else rows

    def notes(self) -> list[str]:
        """What a reader of the table must know: the protocol, and labels that could not be read rightly."""
        protocols = dict.fromkeys(score.protocol for score in self.sets)
        notes = [f"Protocol {protocol.name}: {protocol.description}." for protocol in protocols]
        for score in self.sets:
            if lacking := sorted(score.unwritable):
                shown = "".join(lacking[:_SYMBOLS_SHOWN])
                more = f" and {len(lacking) - len(shown):,} more" if len(lacking) > len(shown) else ""
                notes.append(
                    f"{score.name}: the model cannot write {shown!r}{more}. "
                    "Signs and accents that it lacks are ignored; letters and digits are errors."
                )
            if score.protocol.name == "model" and score.tally_36.accuracy > score.tally.accuracy + _WIDE_GAP:
                notes.append(
                    f"{score.name}: many errors are only in case, spaces or signs. "
                    'If the labels leave these out, use the protocol "codes" or "lines".'
                )
            if score.outside_lexicon:
                notes.append(
                    f"{score.name}: the lexicon lacks the label of {score.outside_lexicon:,} of the samples."
                )
        return notes


def _mean(figures: Iterable[float]) -> float:
    return fmean([figure for figure in figures if not math.isnan(figure)] or [math.nan])


def _cell(figure: float, digits: int = 2) -> str:
    return "-" if math.isnan(figure) else f"{figure:.{digits}f}"
