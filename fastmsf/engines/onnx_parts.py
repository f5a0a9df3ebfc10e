"""Cutting an exported ONNX graph into the parts that the engine runs one at a time.

The file is one graph from `images` to `ids` and `confidences`, and ONNX Runtime can only run all of it.
But the names inside each part begin with the part's own, so a part can be taken out and run alone.
"""

from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError


class Part(NamedTuple):
    prefix: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


ENCODER = Part("encoder/", ("images",), ("cells", "columns", "upside_down"))
DECODER = Part("decoder/", ("cells", "allowed"), ("ids", "log_probs"))

# The few fields of onnx.proto that cutting needs, as (number, message or None for a string, repeated).
# protobuf keeps all other fields as they are. Importing the onnx package would double the start-up time.
_FIELDS: dict[str, dict[str, tuple[int, str | None, bool]]] = {
    "Model": {"graph": (7, "Graph", False), "metadata_props": (14, "Entry", True)},
    "Graph": {
        "node": (1, "Node", True),
        "initializer": (5, "Tensor", True),
        "input": (11, "Value", True),
        "output": (12, "Value", True),
        "value_info": (13, "Value", True),
    },
    "Entry": {"key": (1, None, False), "value": (2, None, False)},
    "Node": {"name": (3, None, False)},
    "Tensor": {"name": (8, None, False)},
    "Value": {"name": (1, None, False)},
}


class OnnxFile:
    """Raises ValueError if `data` is not ONNX."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.metadata = {entry.key: entry.value for entry in self._parsed().metadata_props}

    def cut(self, part: Part) -> bytes | None:
        """A model of this part alone, or None if the file has no such part."""
        model = self._parsed()
        graph, values = model.graph, {value.name: value for value in model.graph.value_info}
        ends = [[part.prefix + name for name in names] for names in (part.inputs, part.outputs)]
        if not values.keys() >= {*ends[0], *ends[1]}:
            return None
        for field, names in zip((graph.input, graph.output), ends, strict=True):
            del field[:]
            field.extend(values[name] for name in names)
        for field in (graph.node, graph.initializer, graph.value_info):
            for index in reversed(range(len(field))):
                if not field[index].name.startswith(part.prefix):
                    del field[index]
        return bytes(model.SerializeToString())

    def _parsed(self) -> Any:
        try:
            return _model_class().FromString(self.data)
        except DecodeError:
            raise ValueError("it is not an ONNX file") from None


@cache
def _model_class() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="onnx_parts.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for message, fields in _FIELDS.items():
        described = schema.message_type.add(name=message)
        for name, (number, kind, repeated) in fields.items():
            described.field.add(
                name=name,
                number=number,
                type=kinds.TYPE_MESSAGE if kind else kinds.TYPE_STRING,
                type_name=kind,
                label=kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
