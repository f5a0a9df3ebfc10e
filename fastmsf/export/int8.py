"""Quantising an exported model's convolutions, which is where a CPU spends its time."""

import logging
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from ..data import WordDataset
from ..data.loading import load_batch
from ..evaluation import Tally, evaluate
from ..images import to_unit_range
from ..models import Recogniser
from ..reading import Reading

_CALIBRATION_CROPS, _SCORED_CROPS = 256, 2000
# Narrower layers hold little of the arithmetic.
_NARROWEST = 64
_MOST_POINTS_LOST = 2.0


class Int8Cost(NamedTuple):
    """Word accuracy, in percent of `samples`."""

    samples: int
    float_accuracy: float
    int8_accuracy: float


def quantise(path: Path, model: Recogniser, crops: WordDataset) -> Int8Cost:
    """Rewrite the ONNX file of `model` in place. Raises if it then reads `crops` much worse."""
    import onnx
    from onnxruntime import quantization

    before = _score(path, model, crops)
    if not before.samples:
        raise ValueError(f"int8 needs crops that can be read and scored, but {crops!r} has none")
    chosen = load_batch(crops, _spread(crops, _CALIBRATION_CROPS), model.preprocessing)
    feeds = iter([{"images": to_unit_range(pixels).numpy()} for pixels in chosen.pixels.split(16)])
    logging.disable(logging.WARNING)  # it advises a preparation that the exporter has done
    try:
        quantization.quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            nodes_to_quantize=_wide_layers(onnx.load(path).graph),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # full-range products overflow on CPUs without VNNI
        )
    finally:
        logging.disable(logging.NOTSET)
    after = _score(path, model, crops)
    if after.accuracy < before.accuracy - _MOST_POINTS_LOST:
        raise ValueError(
            f"the exported model was not kept: int8 reads {after.accuracy:.1f}% of {after.samples:,} crops, "
            f"and float32 {before.accuracy:.1f}%"
        )
    return Int8Cost(after.samples, before.accuracy, after.accuracy)


def _wide_layers(graph: Any) -> list[str]:
    """The names of the wide convolutions, and of the ReLUs that fuse with them."""
    wide = {weight.name for weight in graph.initializer if weight.dims and weight.dims[0] >= _NARROWEST}
    layers = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in wide]
    outputs = {node.output[0] for node in layers}
    layers += [node for node in graph.node if node.op_type == "Relu" and node.input[0] in outputs]
    return [node.name for node in layers]


def _spread(crops: WordDataset, count: int) -> range:
    return range(0, len(crops), -(-len(crops) // count))


def _score(path: Path, model: Recogniser, crops: WordDataset) -> Tally:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])

    def read(pictures: list[Any]) -> list[Reading]:
        batches = model.preprocess(pictures).cpu().split(32)
        ids = torch.cat(
            [torch.from_numpy(session.run(None, {"images": each.numpy()})[0]) for each in batches]
        )
        return [Reading(text, 1.0) for text in model.decode(ids)]

    reader = SimpleNamespace(charset=model.charset, read=read)
    return evaluate(reader, crops, indices=_spread(crops, _SCORED_CROPS)).total
