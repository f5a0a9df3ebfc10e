"""One self-contained HTML page about an evaluation."""

import base64
import heapq
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import PurePath

from rapidfuzz.distance import Levenshtein

from .._plumbing.text import printable
from ..data.dataset import WordDataset
from ..data.sheet import fit_within
from ..data.skipped import Skipped, describe_skipped
from ..images import open_image
from .scores import Evaluation, Outcome, Tally

_WORST_ERRORS = 60
_CONFUSIONS = 15
_LONG_WORD = 15
_CONFIDENCE_EDGES = (0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3, 0.1, 0.0)
_CROP = (220, 72)

_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="generator" content="Written by fastmsf eval.">
<title>fastmsf evaluation</title>
<style>
:root { color-scheme: light dark; --faint: #8883; --bar: #3b82c4 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 } h2 { font-size: 1.15em; margin: 1.8em 0 .2em }
p, small { opacity: .75; overflow-wrap: anywhere } p { margin: .3em 0 .7em }
section, pre { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; text-align: right; border-bottom: 1px solid var(--faint); white-space: nowrap }
tr > :first-child { text-align: left; padding-left: 0 }
.panels { display: flex; flex-wrap: wrap; gap: 0 2.5em } .panels p { max-width: 24em }
.bar { display: inline-block; width: 70px; height: .7em; margin-left: .5em; background: var(--faint) }
.bar > span { display: block; height: 100%; background: var(--bar) }
.errors { display: grid; grid-template-columns: repeat(auto-fill, minmax(220px, 1fr)); gap: 1.4em 1em }
figure { margin: 0 } figure > div { height: 72px; margin-bottom: .3em; display: flex; align-items: end }
figcaption { display: grid; grid-template-columns: auto 1fr; gap: 0 .6em; align-items: baseline }
figcaption > :last-child { grid-column: span 2 }
code { font-size: 1.05em; white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: isolate }
</style></head><body>
"""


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
        self._by_length[min(len(sample.truth), _LONG_WORD)] += tally
        self._by_confidence[next((edge for edge in _CONFIDENCE_EDGES if sample.confidence >= edge), 0.0)] += (
            tally
        )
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
        header, *rows = ([_text(cell) for cell in row] for row in evaluation.table())
        left_out = "\n".join(describe_skipped(evaluation.skipped, examples=50))
        parts = [
            _HEAD,
            f"<h1>Evaluation</h1><p>{_text(subtitle)}</p>",
            _section("Scores", " ".join(evaluation.notes()), _table(header, rows)),
            f'<div class="panels">{self._lengths()}{self._confidences()}{self._commonest_confusions()}</div>',
            self._worst_errors(),
            _section("Left out", "These are in none of the figures.", f"<pre>{escape(left_out)}</pre>")
            if left_out
            else "",
            "</body></html>\n",
        ]
        return "\n".join(parts)

    def _lengths(self) -> str:
        rows = [
            (f"{length}{'+' * (length == _LONG_WORD)}", f"{tally.samples:,}", _accuracy(tally))
            for length, tally in sorted(self._by_length.items())
        ]
        table = _table(("Length", "Samples", "Accuracy %"), rows)
        return _section("Accuracy by length", "Symbols in the label, as compared.", table)

    def _confidences(self) -> str:
        total = sum(tally.samples for tally in self._by_confidence.values())
        rows, kept = [], Tally()
        for upper, edge in zip((1.0, *_CONFIDENCE_EDGES), _CONFIDENCE_EDGES, strict=False):
            if tally := self._by_confidence.get(edge):
                kept += tally
                above = f"{100 * kept.samples / total:.1f}", f"{kept.accuracy:.1f}"
                rows.append((f"{edge:.2f} to {upper:.2f}", f"{tally.samples:,}", _accuracy(tally), *above))
        table = _table(("Confidence", "Samples", "Accuracy %", "Kept %", "Right %"), rows)
        note = "Kept and Right: with a threshold at the row's lower edge, what remains and its accuracy."
        return _section("Accuracy by confidence", note, table)

    def _commonest_confusions(self) -> str:
        def symbol(text: str) -> str:
            return f"<code>{_text(text.replace(' ', '␣'))}</code>" if text else "<small>nothing</small>"

        commonest = self._confusions.most_common(_CONFUSIONS)
        rows = [(symbol(meant), symbol(read), f"{count:,}") for (meant, read), count in commonest]
        table = _table(("Label", "Read as", "Times"), rows)
        return _section("Commonest confusions", "Edits from label to reading." if rows else "None.", table)

    def _worst_errors(self) -> str:
        figures = "\n".join(self._figure(sample) for *_, sample in sorted(self._worst, reverse=True))
        note = "Furthest from the label with most confidence first. Wrong labels gather here too."
        return _section("Worst errors", note if figures else "None.", f'<div class="errors">{figures}</div>')

    def _figure(self, sample: Outcome) -> str:
        stream = io.BytesIO()
        fit_within(open_image(self._dataset.image(sample.sample)), _CROP).save(stream, "JPEG", quality=90)
        crop = base64.b64encode(stream.getvalue()).decode()
        return (
            f'<figure><div><img alt="crop" src="data:image/jpeg;base64,{crop}"></div><figcaption>'
            f"<small>label</small><code>{_text(sample.label)}</code>"
            f"<small>read</small><code>{_text(sample.text)}</code>"
            f'<small title="{_text(sample.name)}">confidence {sample.confidence:.2f} · '
            f"{_text(sample.set_name)} · {_text(PurePath(sample.name).name)}</small></figcaption></figure>"
        )


def _text(text: str) -> str:
    return escape(printable(text))


def _accuracy(tally: Tally) -> str:
    return f'{tally.accuracy:.1f}<span class="bar"><span style="width:{tally.accuracy:.1f}%"></span></span>'


def _section(title: str, note: str, body: str) -> str:
    return f"<section><h2>{title}</h2><p>{_text(note)}</p>{body}</section>"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Every cell is HTML already."""
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{cell}</th>' for cell in header)}</tr>\n{body}</table>" if body else ""
