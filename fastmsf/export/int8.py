"""Quantising an exported encoder's convolutions, which is where a CPU spends its time."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

# Narrower layers hold little of the arithmetic.
_NARROWEST = 64


def quantised(encoder: Any, crops: Sequence[NDArray[np.uint8]]) -> Any:
    """The encoder with int8 convolutions, whose ranges are measured on these results of `resize`."""
    feeds = ({"images": crop.transpose(2, 0, 1)[None].astype(np.float32) / 127.5 - 1} for crop in crops)
    with TemporaryDirectory() as folder:
        path = Path(folder, "encoder.onnx")
        onnx.save(encoder, path)
        logging.disable(logging.WARNING)  # it advises a preparation that the exporter has done
        try:
            quantization.quantize_static(
                path,
                path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                nodes_to_quantize=_wide_layers(encoder.graph),
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # full-range products overflow on CPUs without VNNI
                # A typical crop's range, so that one outlier does not make the steps coarse for all.
                extra_options={"CalibMovingAverage": True},
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(path)


def _wide_layers(graph: Any) -> list[str]:
    """The names of the wide convolutions, and of the residual sums and ReLUs that follow them."""
    wide = {weight.name for weight in graph.initializer if weight.dims and weight.dims[0] >= _NARROWEST}
    names: list[str] = []
    outputs: set[str] = set()
    for node in graph.node:
        follows = node.op_type in ("Add", "Relu") and outputs.issuperset(node.input)
        if follows or (node.op_type == "Conv" and node.input[1] in wide):
            names.append(node.name)
            outputs.add(node.output[0])
    return names
