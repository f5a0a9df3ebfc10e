"""From the looks at a crop to its reading: under a lexicon or a pattern, and with alternatives."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._plumbing.files import StrPath
from . import ctc
from .looks import Looker
from .result import Alternative, Reading
from .turning import Case

MAX_TOP = 100
# No other text can be likelier than one that has over half of the probability.
_DECISIVE = 0.5
# A model of one size has no room for a crop that is wider than this many heights for each of its columns.
_LONGEST = 0.4
# CTC needs blanks between symbols, so text with this many symbols a column fills them.
_FULL = 0.8
_PIXELS_A_COLUMN = 4

_Candidates = list[tuple[str, str]]  # each text as it is shown, and as the model spells it


class Chooser:
    """`Reader` describes the arguments."""

    def __init__(
        self,
        looker: Looker,
        allowlist: str | None,
        lexicon: StrPath | Iterable[str] | None,
        pattern: Any,
        top: int,
    ) -> None:
        if not isinstance(top, int) or not 1 <= top <= MAX_TOP:
            raise ValueError(f"top must be a whole number from 1 to {MAX_TOP}, but got {top!r}")
        if lexicon is not None and pattern is not None:
            raise ValueError("give a lexicon or a pattern, not both")
        self.looker, self.engine, self.tokenizer, self.top = looker, looker.engine, looker.tokenizer, top
        self.lexicon = self.pattern = None
        if lexicon is not None:
            from .lexicon import prepared_lexicon

            if not self.engine.has_score:
                self.engine.check_can_score("a lexicon")
            self.lexicon = prepared_lexicon(lexicon, self.tokenizer, allowlist)

    def readings(self, cases: list[Case]) -> list[Reading]:
        free = [
            self.tokenizer.decode(case.verdict.spelling.ids[: self.tokenizer.max_length]) for case in cases
        ]
        kept = [self._kept(case, text) for case, text in zip(cases, free, strict=True)]
        searched = [place for place, text in enumerate(kept) if text is None or self.top > 1]
        found = self._candidates([cases[place] for place in searched], [free[place] for place in searched])
        candidates = dict(zip(searched, found, strict=True))
        return [
            self._reading(case, kept[place], candidates.get(place, [])) for place, case in enumerate(cases)
        ]

    def _kept(self, case: Case, text: str) -> str | None:
        """The free reading as it is to be shown, unless a search might find a better text."""
        if self.lexicon is None:
            return text
        return self.lexicon.listed(text) if case.verdict.confidence > _DECISIVE else None

    def _candidates(self, cases: list[Case], free: list[str]) -> Iterator[_Candidates]:
        if self.lexicon is not None:
            yield from self.lexicon.candidates(free)

    def _reading(self, case: Case, text: str | None, candidates: _Candidates) -> Reading:
        ranked = self._ranked(case, candidates) if candidates else []
        if text is not None:
            confidence, log_probs = case.verdict.confidence, case.verdict.spelling.log_probs
        elif ranked:
            text, ids, confidence = ranked[0]
            log_probs = self._symbol_scores(case, ids)
        else:
            text, confidence, log_probs = "", 0.0, []
        others = {other: share for other, _, share in reversed(ranked) if other != text}
        alternatives = sorted(others.items(), key=lambda item: -item[1])[: self.top - 1]
        return Reading(
            text,
            confidence,
            tuple(map(math.exp, log_probs[: len(text)])),
            self._is_truncated(case),
            case.turned,
            case.crop.path,
            case.crop.index,
            tuple(Alternative(other, min(share, confidence)) for other, share in alternatives),
        )

    def _ranked(self, case: Case, candidates: _Candidates) -> list[tuple[str, list[int], float]]:
        """The candidates with their ids and their mean probability over the looks, likeliest first."""
        texts = [[self.tokenizer.ids[symbol] for symbol in spelt] for _, spelt in candidates]
        if self.engine.has_ctc:
            drawn = [self._drawn(ids) for ids in texts]
            totals = np.array([ctc.log_likelihoods(look.columns[None], drawn) for look in case.looks])
        else:
            scored = (
                self.engine.score(look.encoded.cells, [look.row] * len(texts), texts) for look in case.looks
            )
            totals = np.array([[spelling.total for spelling in each] for each in scored])
        means = np.logaddexp.reduce(totals) - math.log(len(totals))
        order = np.argsort(-means, kind="stable").tolist()
        return [(candidates[place][0], texts[place], math.exp(means[place])) for place in order]

    def _symbol_scores(self, case: Case, ids: list[int]) -> list[float]:
        """Each symbol's log-probability, in the look that likes the text best."""
        if not self.engine.has_ctc:
            scores = [
                self.engine.score(look.encoded.cells, [look.row], [ids])[0].log_probs for look in case.looks
            ]
            return max(scores, key=sum)
        drawn = self._drawn(ids)
        best = max((ctc.aligned(look.columns, drawn) for look in case.looks), key=sum)
        return [best[place] for place in self.looker.order(drawn) or range(len(ids))]

    def _drawn(self, ids: list[int]) -> list[int]:
        order = self.looker.order(ids)
        return ids if order is None else [ids[place] for place in order]

    def _is_truncated(self, case: Case) -> bool:
        crop, steps, length = case.crop, self.engine.preprocessing, len(case.verdict.spelling.ids)
        if crop.cut_short or length >= self.tokenizer.max_length:
            return True
        size = (steps.widths[0], steps.height) if crop.picture is None else crop.picture.size
        size = (size[1], size[0]) if case.turned % 180 else size
        if steps.any_width:
            return steps.overflows(size)
        columns = steps.widths[0] / _PIXELS_A_COLUMN
        # Blank ground and lone dashes can be of any length.
        return length > 1 and (length >= _FULL * columns or size[0] / size[1] > _LONGEST * columns)
