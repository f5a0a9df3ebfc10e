"""One self-contained HTML page about an evaluation. `report.html` is its template."""

import base64
import heapq
import io
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

from rapidfuzz.distance import Levenshtein

from .._plumbing.outputs import signature
from .._plumbing.text import printable
from ..data.dataset import WordDataset
from ..data.sheet import fit_within
from ..data.skipped import Skipped, describe_skipped
from ..images import open_image
from .scores import Evaluation, Outcome, Tally

_WORST_ERRORS = 60
_CONFUSIONS = 15
_LENGTH_EDGES = (*range(16), 25, 50)
_CONFIDENCE_EDGES = (0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3, 0.1, 0.0)
_WORD_CROP, _LINE_CROP = (220, 72), (580, 72)
_LINE_ASPECT = 8


class Report:
    """Pass `add` to `evaluate` as `on_sample`, then call `html`. Memory does not grow with the samples."""

    def __init__(self, dataset: WordDataset) -> None:
        self._dataset = dataset
        self._by_length: defaultdict[int, Tally] = defaultdict(Tally)
        self._by_confidence: defaultdict[float, Tally] = defaultdict(Tally)
        self._confusions: Counter[tuple[str, str]] = Counter()
        self._worst: list[tuple[float, int, Outcome]] = []

    def add(self, sample: Outcome | Skipped) -> None:
        if isinstance(sample, Skipped):
            return
        tally = sample.tally
        confidence = next((edge for edge in _CONFIDENCE_EDGES if sample.confidence >= edge), 0.0)
        self._by_confidence[confidence] += tally
        self._by_length[_LENGTH_EDGES[bisect_right(_LENGTH_EDGES, len(sample.truth)) - 1]] += tally
        if tally.correct:
            return
        for edit in Levenshtein.editops(sample.truth, sample.guess):
            meant = "" if edit.tag == "insert" else sample.truth[edit.src_pos]
            read = "" if edit.tag == "delete" else sample.guess[edit.dest_pos]
            self._confusions[meant, read] += 1
        heapq.heappush(self._worst, (sample.confidence * tally.distance, -sample.sample, sample))
        if len(self._worst) > _WORST_ERRORS:
            heapq.heappop(self._worst)

    def html(self, evaluation: Evaluation, subtitle: str = "") -> str:
        from jinja2 import Environment, StrictUndefined

        environment = Environment(
            autoescape=True,
            trim_blocks=True,
            undefined=StrictUndefined,
            finalize=lambda value: printable(value) if type(value) is str else value,  # a macro gives Markup
        )
        template = environment.from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
        return template.render(
            signature=signature("eval"),
            subtitle=subtitle,
            scores=evaluation.table(),
            notes=evaluation.notes(),
            lengths=list(self._lengths()),
            confidences=list(self._confidences()),
            confusions=self._confusions.most_common(_CONFUSIONS),
            errors=[self._error(sample) for *_, sample in sorted(self._worst, reverse=True)],
            left_out=describe_skipped(evaluation.skipped, examples=50),
        )

    def _lengths(self) -> Iterator[tuple[str, Tally]]:
        for edge, following in zip(_LENGTH_EDGES, (*_LENGTH_EDGES[1:], None), strict=True):
            if tally := self._by_length.get(edge):
                rest = "+" if following is None else f" to {following - 1}" * (following > edge + 1)
                yield f"{edge}{rest}", tally

    def _confidences(self) -> Iterator[tuple[str, Tally, Tally]]:
        """Each band from the surest, with its own samples and all those at or above it."""
        kept = Tally()
        for upper, edge in zip((1.0, *_CONFIDENCE_EDGES), _CONFIDENCE_EDGES, strict=False):
            if tally := self._by_confidence.get(edge):
                kept += tally
                yield f"{edge:.2f} to {upper:.2f}", tally, kept

    def _error(self, sample: Outcome) -> tuple[Outcome, str, int, str]:
        image = open_image(self._dataset.image(sample.sample))
        size = _LINE_CROP if image.width > _LINE_ASPECT * image.height else _WORD_CROP
        fit_within(image, size).save(stream := io.BytesIO(), "JPEG", quality=90)
        return sample, PurePath(sample.name).name, size[0], base64.b64encode(stream.getvalue()).decode()
