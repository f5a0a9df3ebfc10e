"""One look at some crops: batches by width, and the choice of decoder."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from PIL import Image

from ..engines.interface import ATTENTION_COLUMNS, Encoded, Engine, Floats, Spelling
from . import ctc
from .crops import Crop, turned
from .result import word_share

# Above this, the attention decoders almost never correct CTC.
_CTC_IS_SURE = 0.7
# A crop whose levels differ by no more than this is blank, whatever a model makes of it.
_FLAT = 3


@dataclass(slots=True)
class Look:
    """What the model saw in one view of a crop."""

    opinions: list[Spelling]  # of each decoder that was asked
    encoded: Encoded
    row: int

    @property
    def upside_down(self) -> float | None:
        odds = self.encoded.upside_down
        return None if odds is None else float(odds[self.row])

    @property
    def columns(self) -> Floats:
        assert self.encoded.columns is not None
        columns: Floats = self.encoded.columns[self.row]
        return columns


class Verdict(NamedTuple):
    spelling: Spelling
    confidence: float

    @property
    def word_confidence(self) -> float:
        return float(self.confidence ** word_share(len(self.spelling.ids)))


@dataclass(slots=True)
class Case:
    """A crop while it is read: the turn that was chosen for it, and every look at it in that turn."""

    crop: Crop
    looks: list[Look]
    verdict: Verdict
    turned: int = 0
    upright: float = 1.0  # the probability that this turn is the right one

    def image(self) -> Image.Image:
        return turned(self.crop.image(), self.turned)


def vote(looks: Sequence[Look]) -> Verdict:
    """The text with the most probability."""
    if len(looks) == 1 and len(looks[0].opinions) == 1:
        return Verdict(only := looks[0].opinions[0], math.exp(only.total))
    return max(tally(looks), key=lambda verdict: verdict.confidence)


def tally(looks: Sequence[Look]) -> list[Verdict]:
    """Each text that was proposed, with its probability on average over the looks and their decoders."""
    votes: dict[tuple[int, ...], Verdict] = {}
    for look in looks:
        for opinion in look.opinions:
            surest, so_far = votes.get(key := tuple(opinion.ids), (opinion, 0.0))
            share = math.exp(opinion.total) / (len(looks) * len(look.opinions))
            votes[key] = Verdict(surest if surest.total >= opinion.total else opinion, so_far + share)
    return list(votes.values())


class Looker:
    """Runs an engine with one way of decoding. `columns` asks for CTC's scores whatever that is."""

    def __init__(
        self,
        engine: Engine,
        decoder: str | None,
        allowlist: str | None,
        batch_size: int | None,
        columns: bool,
    ) -> None:
        self.engine, self.batch_size, self.tokenizer = engine, batch_size, engine.tokenizer
        self.decoder, self.allowed = engine.chosen_decoder(decoder), engine.allowed_ids(allowlist)
        self.columns = engine.has_ctc and (columns or self.decoder in ("auto", "ctc"))
        self.directions = 1 if self.decoder == "greedy" else engine.directions
        self.space = self.tokenizer.ids.get(" ")
        self._may_reorder = ctc.has_right_to_left(self.tokenizer.charset)

    def first_look(self, crops: Sequence[Crop]) -> list[Case]:
        looks = self.look([crop.pixels for crop in crops])
        cases = [Case(crop, [look], vote([look])) for crop, look in zip(crops, looks, strict=True)]
        for case in cases:
            if case.verdict.confidence < _CTC_IS_SURE and _is_flat(case.crop.image()):
                case.verdict = Verdict(Spelling([], [], 0.0), 1.0)
        return cases

    def look(self, views: Sequence[Any]) -> list[Look]:
        """Only views of one width share a batch."""
        groups: dict[tuple[int, Any], list[int]] = defaultdict(list)
        for place, view in enumerate(views):
            groups[view.shape[1], view.dtype].append(place)
        looks: dict[int, Look] = {}
        size = self.batch_size or self.engine.batch_size
        for places in groups.values():
            for start in range(0, len(places), size):
                some = places[start : start + size]
                looks.update(zip(some, self._batch([views[place] for place in some]), strict=True))
        return [looks[place] for place in range(len(views))]

    def _batch(self, views: list[Any]) -> list[Look]:
        encoded = self.engine.encode(views, self.columns)
        if self.decoder in ("greedy", "both"):
            found = self.engine.attend(encoded.cells, range(len(views)), self.directions, self.allowed)
            return [
                Look([max(each, key=lambda one: one.total)], encoded, row) for row, each in enumerate(found)
            ]
        assert encoded.columns is not None
        paths = ctc.best_paths(encoded.columns, self.allowed, self.space)
        looks = [Look([self.reordered(path)], encoded, row) for row, path in enumerate(paths)]
        if self.decoder == "auto" and encoded.columns.shape[1] <= ATTENTION_COLUMNS:
            unsure = [
                row
                for row, path in enumerate(paths)
                if path.total * word_share(len(path.ids)) < math.log(_CTC_IS_SURE)
            ]
            if unsure:
                found = self.engine.attend(encoded.cells, unsure, self.directions, self.allowed)
                for row, each in zip(unsure, found, strict=True):
                    looks[row].opinions += each
        return looks

    def order(self, ids: list[int]) -> list[int] | None:
        """Indices between the order drawn and the order typed, or None where the two are the same."""
        return ctc.drawn_order(self.tokenizer.decode(ids)) if self._may_reorder else None

    def reordered(self, spelling: Spelling) -> Spelling:
        if (order := self.order(spelling.ids)) is None:
            return spelling
        ids, log_probs, total = spelling
        return Spelling([ids[place] for place in order], [log_probs[place] for place in order], total)


def _is_flat(image: Image.Image) -> bool:
    extremes: Any = image.getextrema()
    return all(high - low <= _FLAT for low, high in (extremes if image.mode == "RGB" else [extremes]))
