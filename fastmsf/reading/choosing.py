"""From the looks at a crop to its reading: under a lexicon or a pattern, and with alternatives."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._plumbing.files import StrPath
from ..engines.interface import PIXELS_A_COLUMN
from . import ctc
from .looks import Case, Looker
from .patterns import Match, likeliest_texts, prepared_pattern
from .result import Alternative, Reading

MAX_TOP = 100
# No other text can be likelier than one that has over half of the probability.
_DECISIVE = 0.5
# A model of one size has no room for a crop that is wider than this many heights for each of its columns.
_LONGEST = 0.4
# CTC needs blanks between symbols, so text with this many symbols a column fills them.
_FULL = 0.8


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
        if pattern is not None:
            self.engine.check_can_score("a pattern")
            self.pattern = prepared_pattern(pattern, self.tokenizer, looker.allowed)
        elif top > 1 and lexicon is None:
            self.engine.check_can_score("top")

    def readings(self, cases: list[Case]) -> list[Reading]:
        free = [
            self.tokenizer.decode(case.verdict.spelling.ids[: self.tokenizer.max_length]) for case in cases
        ]
        kept = [self._kept(case, text) for case, text in zip(cases, free, strict=True)]
        searched = [place for place, text in enumerate(kept) if text is None or self.top > 1]
        if self.lexicon is None:
            found = [self._searched(cases[place], free[place]) for place in searched]
        else:
            nearest = self.lexicon.candidates([free[place] for place in searched])
            found = [[_plain(word, self.tokenizer.encode(spelt)) for word, spelt in each] for each in nearest]
        candidates = dict(zip(searched, found, strict=True))
        return [self._reading(case, kept[place], candidates.get(place)) for place, case in enumerate(cases)]

    def _kept(self, case: Case, text: str) -> str | None:
        """The free reading as it is to be shown, unless a search might find a better text."""
        is_decisive = case.verdict.confidence > _DECISIVE
        if self.lexicon is not None:
            return self.lexicon.listed(text) if is_decisive else None
        return text if self.pattern is None or (is_decisive and self.pattern.matches(text)) else None

    def _searched(self, case: Case, free: str) -> list[Match]:
        """The likeliest texts in each look's columns."""
        found: list[Match] = []
        for look in case.looks:
            if self.pattern is not None:
                found += self.pattern.search(look.columns, self.top)
            else:
                # Twice as many as are wanted, since some differ only in their stray spaces.
                for drawn in likeliest_texts(look.columns, 2 * self.top, self.looker.allowed):
                    ids = self._reordered(
                        [drawn[at] for at in ctc.without_stray_spaces(drawn, self.looker.space)]
                    )
                    found.append(_plain(self.tokenizer.decode(ids), ids))
        if self.pattern is not None and (fitted := self.pattern.fitted(self.tokenizer.encode(free))):
            found.append(fitted)
        return list({tuple(match.drawn): match for match in found}.values())

    def _reading(self, case: Case, text: str | None, candidates: list[Match] | None) -> Reading:
        ranked = self._ranked(case, candidates) if candidates else []
        spelling, confidence = case.verdict
        log_probs, ceiling = spelling.log_probs, 1.0
        if text is not None:
            # The alternatives are scored by CTC alone, and must fit beside the verdict of all decoders.
            ceiling = min(confidence, 1 - confidence)
        elif ranked:
            (text, ids, _, _), confidence = ranked[0]
            log_probs = log_probs if ids == spelling.ids else self._symbol_scores(case, ids)
        else:
            text, confidence = "", 0.0
        others: dict[str, Alternative] = {}
        for match, share in ranked:
            if match.text != text and len(others) < self.top - 1:
                others.setdefault(match.text, Alternative(match.text, min(share, ceiling) * case.upright))
        return Reading(
            text,
            confidence * case.upright,
            # CTC can share a symbol between two columns, but no symbol is less likely than the whole text.
            tuple(max(math.exp(each), confidence) for each in log_probs[: len(text)]),
            self._is_truncated(case),
            case.turned,
            case.crop.path,
            case.crop.index,
            tuple(others.values()),
        )

    def _ranked(self, case: Case, candidates: list[Match]) -> list[tuple[Match, float]]:
        """The candidates with their confidences, likeliest first."""
        merits = totals = self._log_probs(case, [match.drawn for match in candidates])
        if any(match.ids != match.drawn for match in candidates):
            totals = self._log_probs(case, [match.ids for match in candidates])
        order = np.argsort([match.cost for match in candidates] - merits, kind="stable").tolist()
        return [(candidates[place], math.exp(totals[place])) for place in order]

    def _log_probs(self, case: Case, texts: list[list[int]]) -> NDArray[np.float64]:
        """The log of each text's mean probability over the looks."""
        if self.engine.has_ctc:
            drawn = [self._reordered(ids) for ids in texts]
            totals = np.array([ctc.log_likelihoods(look.columns[None], drawn) for look in case.looks])
        else:
            scored = (
                self.engine.score(look.encoded.cells, [look.row] * len(texts), texts) for look in case.looks
            )
            totals = np.array([[spelling.total for spelling in each] for each in scored])
        means = np.asarray(np.logaddexp.reduce(totals) - math.log(len(totals)))
        if case.verdict.confidence > 0:  # attention reads some crops that CTC cannot, such as two rows
            is_free = np.array([ids == case.verdict.spelling.ids for ids in texts])
            means[is_free] = np.maximum(means[is_free], math.log(case.verdict.confidence))
        return means

    def _symbol_scores(self, case: Case, ids: list[int]) -> list[float]:
        """Each symbol's log-probability, in the look that likes the text best."""
        if not self.engine.has_ctc:
            scores = [
                self.engine.score(look.encoded.cells, [look.row], [ids])[0].log_probs for look in case.looks
            ]
            return max(scores, key=sum)
        drawn = self._reordered(ids)
        best = max((ctc.aligned(look.columns, drawn) for look in case.looks), key=sum)
        return [best[place] for place in self.looker.order(drawn) or range(len(ids))]

    def _reordered(self, ids: list[int]) -> list[int]:
        """From the order typed to the order drawn, or back."""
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
        columns = steps.widths[0] / PIXELS_A_COLUMN
        # Blank ground and lone dashes can be of any length.
        return length > 1 and (length >= _FULL * columns or size[0] / size[1] > _LONGEST * columns)


def _plain(text: str, ids: list[int]) -> Match:
    return Match(text, ids, ids, 0.0)
