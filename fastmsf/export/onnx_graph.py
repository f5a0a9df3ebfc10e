"""Exporting a model's three stages, and joining them into the one graph that `engines.onnx_parts` cuts."""

import copy
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ..engines.interface import ATTENTION_COLUMNS
from ..engines.onnx_parts import DECODER, ENCODER, Part
from ..engines.transcriber import Transcriber
from .program import DYNAMIC, Exported, example_images, keeping_width_free, on_the_cpu

OPSET = 18
_CHOOSER = Part("chooser/", ("columns", "all_ids", "log_probs"), ("ids", "confidences"))


class Stages(NamedTuple):
    """Each is an `onnx.ModelProto`."""

    encoder: Any
    decoder: Any  # None for CTC alone
    chooser: Any


def exported_stages(transcriber: Transcriber) -> Stages:
    frozen = on_the_cpu(transcriber, fold=True)
    model, (images, axes) = frozen.model, example_images(transcriber.model)
    any_width = model.preprocessing.any_width
    with torch.no_grad(), _quietly(), keeping_width_free(model):
        cells, columns, _ = Exported(frozen).encode(images)
        encoder, decoder = _exported(Exported(frozen, "encode"), ENCODER, [images], [axes]), None
        inputs = [columns]
        shapes = [dict.fromkeys((0, 1) if any_width and columns.dim() == 3 else (0,), DYNAMIC)]
        if frozen.directions:
            allowed = torch.ones(model.tokenizer.classes, dtype=torch.bool)
            axes = dict.fromkeys((0, 2) if any_width else (0,), DYNAMIC)
            decoder = _exported(Exported(frozen, "decode"), DECODER, [cells, allowed], [axes, None])
            if any_width:
                _stop_with_the_columns(decoder.graph)
            shape = (frozen.directions, len(images), model.head.steps)
            inputs += [torch.zeros(shape, dtype=torch.long), torch.zeros(shape)]
            shapes += [{1: DYNAMIC}, {1: DYNAMIC}]
        return Stages(encoder, decoder, _exported(Exported(frozen, "choose"), _CHOOSER, inputs, shapes))


def joined(stages: Stages, transcriber: Transcriber) -> Any:
    """One model from `images` to `ids` and `confidences`."""
    graph, model = onnx.GraphProto(name="fastmsf"), transcriber.model

    def add(stage: Any, part: Part, *sources: str) -> list[str]:
        own = _prefixed(stage.graph, part.prefix)
        for source, value in zip(sources, own.input, strict=True):
            graph.node.append(helper.make_node("Identity", [source], [value.name]))
        graph.node.extend(own.node)
        graph.initializer.extend(own.initializer)
        graph.value_info.extend([*own.input, *own.output])
        return [value.name for value in own.output]

    def constant(name: str, value: Any) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    cells, *scores = add(stages.encoder, ENCODER, "images")[:2]
    if transcriber.decoder == "auto":  # a line's attention is thrown away, so it sees only the start
        limits = [constant("start", [0]), constant("end", [ATTENTION_COLUMNS]), constant("axis", [2])]
        graph.node.append(helper.make_node("Slice", [cells, *limits], [cells := "first_cells"]))
    if stages.decoder is not None:
        allowed = transcriber.allowed
        mask = np.ones(model.tokenizer.classes, np.bool_) if allowed is None else allowed.numpy(force=True)
        scores += add(stages.decoder, DECODER, cells, constant("allowed", mask))
    results = add(stages.chooser, _CHOOSER, *scores)
    steps, describe = model.preprocessing, helper.make_tensor_value_info
    shape = ["batch", steps.channels, steps.height, "width" if steps.any_width else steps.widths[0]]
    graph.input.append(describe("images", onnx.TensorProto.FLOAT, shape))
    kinds = onnx.TensorProto.INT64, onnx.TensorProto.FLOAT
    for result, name, kind in zip(results, _CHOOSER.outputs, kinds, strict=True):
        graph.node.append(helper.make_node("Identity", [result], [name]))
        graph.output.append(describe(name, kind, ["batch", model.head.steps]))
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=stages.encoder.ir_version)


def _exported(stage: nn.Module, part: Part, inputs: Sequence[Tensor], axes: Sequence[Any]) -> Any:
    program = torch.onnx.export(
        stage.eval(),
        tuple(inputs),
        input_names=part.inputs[: len(inputs)],
        output_names=part.outputs,
        dynamic_shapes=(tuple(axes),),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    for graph in program.model.graphs():
        for node in graph:
            node.metadata_props.clear()  # stack traces, which hold the user's paths
    proto = program.model_proto
    # Each export numbers its own dimensions, and a runtime takes two of one name to be equal.
    for graph in _graphs(proto.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            for dimension in value.type.tensor_type.shape.dim:
                dimension.ClearField("dim_param")
    _drop_unused_weights(proto.graph)
    return proto


def _stop_with_the_columns(graph: Any) -> None:
    """Bound the decoder's loop. Later steps are thrown away, and one endless word would hold up its batch."""
    for loop in [node for node in graph.node if node.op_type == "Loop"]:
        loop.input[0] = "most_steps"
        graph.node.insert(0, helper.make_node("Shape", ["cells"], ["width"], "width", start=2, end=3))
        graph.node.insert(1, helper.make_node("Squeeze", ["width"], ["most_steps"], "most_steps"))


def _drop_unused_weights(graph: Any) -> None:
    """ONNX Runtime would warn about each on every load."""
    used = {name for each in _graphs(graph) for node in each.node for name in node.input}
    for each in _graphs(graph):
        for place in reversed(range(len(each.initializer))):
            if each.initializer[place].name not in used:
                del each.initializer[place]


def _prefixed(graph: Any, prefix: str) -> Any:
    """A copy with every name prefixed. `onnx.compose` misses the weights that a loop's body reads."""
    graph = copy.deepcopy(graph)
    for each in _graphs(graph):
        for item in (*each.node, *each.input, *each.output, *each.initializer, *each.value_info):
            item.name = prefix + item.name
        for names in (ends for node in each.node for ends in (node.input, node.output)):
            names[:] = [name and prefix + name for name in names]  # an empty name is an absent argument
    return graph


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own internals; `verify` is what decides."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
