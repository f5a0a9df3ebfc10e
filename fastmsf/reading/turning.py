"""Finding which way up a crop is."""

import math
from dataclasses import dataclass

from PIL import Image

from .crops import Crop, turned
from .looks import Look, Looker, Verdict, vote

# A turned "1" reads as a very sure "-", so a tall crop's turned view must hold a word.
_SHORTEST_TURNED_WORD = 3
# The log odds of being upside down above which a crop is also read turned over.
_SUSPECT = 0.0
# The evidence, in log odds, that turning over needs. Most crops are upright.
_PRIOR = 3.0
_TINY = 1e-9


@dataclass(slots=True)
class Case:
    """A crop while it is read: the turn that was chosen for it, and every look at it in that turn."""

    crop: Crop
    looks: list[Look]
    verdict: Verdict
    turned: int = 0

    def image(self) -> Image.Image:
        return turned(self.crop.image(), self.turned)


def turn_upright(looker: Looker, cases: list[Case]) -> None:
    """Also read tall crops turned both ways, and suspect ones turned over, and keep the best turn."""
    steps = looker.engine.preprocessing
    height, width = steps.image_size
    trials: list[tuple[Case, tuple[int, ...]]] = []
    for case in cases:
        picture, odds = case.crop.picture, case.looks[0].upside_down
        is_tall = picture is not None and picture.height > picture.width and height < width
        is_suspect = odds is not None and odds > _SUSPECT
        if turns := (180,) * is_suspect + (90, 270) * is_tall:
            trials.append((case, turns))
    views = [
        steps.resize(turned(case.crop.image(), turn), case.crop.width_when(turn))
        for case, turns in trials
        for turn in turns
    ]
    looks = iter(looker.look(views))
    for case, turns in trials:
        others = {turn: Case(case.crop, [look := next(looks)], vote([look]), turn) for turn in turns}
        best = case
        if 180 in others and _evidence(others[180], case) > _PRIOR:
            best = others[180]
        words = [
            others[turn]
            for turn in (90, 270)
            if turn in others and len(others[turn].verdict.spelling.ids) >= _SHORTEST_TURNED_WORD
        ]
        if words:
            sideways = words[-1] if _evidence(words[-1], words[0]) > 0 else words[0]
            if (
                not best.verdict.spelling.ids
                or sideways.verdict.word_confidence > best.verdict.word_confidence
            ):
                best = sideways
        case.looks, case.verdict, case.turned = best.looks, best.verdict, best.turned


def _evidence(one: Case, opposite: Case) -> float:
    """The log odds that `one` is the right way up, and not the same crop turned by 180 degrees."""
    surer = math.log((one.verdict.word_confidence + _TINY) / (opposite.verdict.word_confidence + _TINY))
    return surer + ((opposite.looks[0].upside_down or 0) - (one.looks[0].upside_down or 0)) / 2
