"""Running a model over labelled sets."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from PIL import Image

from .._plumbing.files import StrPath
from ..data.dataset import WordDataset
from ..data.skipped import SAMPLE_FAULTS, Skipped
from ..images import open_image
from ..reading import Reader, Reading
from .lexicons import Lexicons, WordList
from .protocols import Protocol, named_protocol
from .scores import Evaluation, Outcome, SetScore

_SAMPLES_AT_ONCE = 1024
_PIXELS_AT_ONCE = 64_000_000


class _Crop(NamedTuple):
    sample: int
    label: str
    truth: str
    image: Image.Image
    lexicon: WordList | None


def evaluate(
    model: Any,
    data: WordDataset | StrPath | Iterable[StrPath],
    *,
    protocol: str | int | None = None,
    lexicon: StrPath | Iterable[str] | None = None,
    indices: Iterable[int] | None = None,
    on_sample: Callable[[Outcome | Skipped], None] | None = None,
    **read_options: Any,
) -> Evaluation:
    """Score `model` on each set in `data`.

    Args:
        model: a module, a `Reader`, or anything else with their `charset` and `read`; or what a `Reader`
            opens, which is a name, a checkpoint or an ONNX file.
        protocol: a name in `PROTOCOLS`. The default counts every symbol that the model can write.
        lexicon: "full", a list of words, or a file of words or of a list for each image.
        indices: the only samples to score.
        on_sample: is given every sample, scored or left out, in order.
        read_options: those of `Reader`, such as `pattern` and `second_look`.
    """
    dataset = data if isinstance(data, WordDataset) else WordDataset(data)
    if isinstance(model, str | os.PathLike):
        model, read_options = Reader(model, **read_options), {}
    rules = named_protocol(protocol, model.charset)
    chosen = None if indices is None else [range(len(dataset))[index] for index in indices]
    lexicons = None if lexicon is None else Lexicons(lexicon, dataset)
    scores = []
    for part in dataset.sets:
        scores.append(score := SetScore(part.name, rules))
        wanted = part.indices if chosen is None else [index for index in chosen if index in part.indices]
        words_for = lexicons.for_set(part, rules, model.charset) if lexicons else None
        for chunk in _chunks(dataset, wanted, rules, words_for):
            readings = _read(model, [crop for crop in chunk if isinstance(crop, _Crop)], read_options)
            for crop in chunk:
                sample: Outcome | Skipped
                if isinstance(crop, Skipped):
                    score.skipped.append(sample := crop)
                else:
                    score.add(sample := _outcome(score, dataset.name(crop.sample), crop, next(readings)))
                    score.outside_lexicon += bool(crop.lexicon and crop.truth not in crop.lexicon.truths)
                if on_sample:
                    on_sample(sample)
    return Evaluation(scores)


def _outcome(score: SetScore, name: str, crop: _Crop, reading: Reading) -> Outcome:
    compared = crop.truth, score.protocol.normalise(reading.text)
    return Outcome(score.name, crop.sample, name, crop.label, reading.text, reading.confidence, *compared)


def _chunks(
    dataset: WordDataset,
    indices: Iterable[int],
    protocol: Protocol,
    words_for: Callable[[int], WordList] | None,
) -> Iterator[list[_Crop | Skipped]]:
    """Decoded samples in order, few enough at a time that large photos do not fill the memory."""
    chunk: list[_Crop | Skipped] = []
    pixels = 0
    for index in indices:
        try:
            label = dataset.label(index)
            truth = protocol.truth(label)
            image = open_image(dataset.image(index))
        except SAMPLE_FAULTS as fault:
            chunk.append(Skipped.because(fault, index, dataset.name(index)))
        else:
            chunk.append(_Crop(index, label, truth, image, words_for(index) if words_for else None))
            pixels += image.width * image.height
        if len(chunk) >= _SAMPLES_AT_ONCE or pixels >= _PIXELS_AT_ONCE:
            yield chunk
            chunk, pixels = [], 0
    yield chunk


def _read(model: Any, crops: list[_Crop], options: dict[str, Any]) -> Iterator[Any]:
    for lexicon, run in groupby(crops, key=lambda crop: crop.lexicon):
        words = {"lexicon": lexicon.words} if lexicon else {}
        yield from model.read([crop.image for crop in run], **options, **words)
