"""Finding which way up a crop is."""

import math

from .crops import turned
from .looks import Case, Looker, vote

# A turned "1" reads as a very sure "-", so a tall crop's turned view must hold a word.
_SHORTEST_TURNED_WORD = 3
# How sure that word must be if the crop showed no text as it was.
_BEATS_NOTHING = 0.3
# The log odds of being upside down above which a crop is also read turned over.
_SUSPECT = 0.5
# The evidence, in log odds, that turning over needs. Most crops are upright.
_PRIOR = 3.0
_TINY = 1e-9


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
        best = _right_way_up(case, others[180], _PRIOR) if 180 in others else case
        words = [
            other
            for turn, other in others.items()
            if turn != 180 and len(other.verdict.spelling.ids) >= _SHORTEST_TURNED_WORD
        ]
        if words:
            sideways = _right_way_up(words[0], words[1], 0) if len(words) == 2 else words[0]
            to_beat = best.verdict.word_confidence if best.verdict.spelling.ids else _BEATS_NOTHING
            if sideways.verdict.word_confidence > to_beat:
                best = sideways
        case.looks, case.verdict, case.turned, case.upright = (
            best.looks,
            best.verdict,
            best.turned,
            best.upright,
        )


def _right_way_up(usual: Case, opposite: Case, prior: float) -> Case:
    """The likelier of two views that differ by 180 degrees. `prior` is the log odds for the usual one."""
    odds = prior + math.log(
        (usual.verdict.word_confidence + _TINY) / (opposite.verdict.word_confidence + _TINY)
    )
    odds += ((opposite.looks[0].upside_down or 0) - (usual.looks[0].upside_down or 0)) / 2
    best = usual if odds >= 0 else opposite
    if usual.verdict.spelling.ids != opposite.verdict.spelling.ids:
        best.upright = 1 / (1 + math.exp(-abs(odds)))
    return best
