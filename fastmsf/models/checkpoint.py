"""The checkpoint format: one safetensors file whose metadata is enough to rebuild the model."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from .._plumbing.files import StrPath, replacing
from ..images import Preprocessing

FORMAT_VERSION = 2
"""Version 1 differs only in its checksum, which covers the tensors' bytes and nothing else."""


class Checkpoint(NamedTuple):
    architecture: str
    config: dict[str, Any]
    weights: dict[str, Tensor]


def write(path: StrPath, checkpoint: Checkpoint, half: bool = False) -> None:
    weights = dict(checkpoint.weights)
    if half:
        # Running variances can pass fp16's range, so vectors stay as they are.
        weights |= {name: weight.half() for name, weight in weights.items() if weight.dim() > 1}
    config = dict(checkpoint.config)
    preprocessing = Preprocessing(
        config.pop("image_size"), config.pop("channels"), config.pop("any_width", False)
    )
    metadata = {
        "architecture": checkpoint.architecture,
        "charset": config.pop("charset"),
        "preprocessing": preprocessing.to_json(),
        "options": json.dumps(config),
    }
    write_tensors(path, "model", weights, metadata)


def read(path: StrPath) -> Checkpoint:
    weights, metadata = read_tensors(path, "model")
    try:
        steps = Preprocessing.from_json(metadata["preprocessing"])
        config = {"charset": metadata["charset"], "image_size": steps.image_size, "channels": steps.channels}
        if steps.any_width:
            config["any_width"] = True
        return Checkpoint(metadata["architecture"], config | json.loads(metadata["options"]), weights)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged or needs a newer fastmsf: {error}") from error


def write_tensors(
    path: StrPath, kind: str, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]
) -> None:
    """Atomically write a versioned, checksummed file of one `kind`."""
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"format": f"fastmsf {kind}", "format_version": str(FORMAT_VERSION), **metadata}
    header["crc32"] = _checksum(packed, header)
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(packed, header))


def read_tensors(path: StrPath, kind: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    if not Path(path).is_file():
        raise FileNotFoundError(
            f"{path} is a folder, not a {kind} file"
            if Path(path).is_dir()
            else f"no such {kind} file: {path}"
        )
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Copies, as the mapped file may be overwritten while the tensors are in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged or is not a safetensors checkpoint: {error}") from error
    if metadata.get("format") != f"fastmsf {kind}":
        raise ValueError(
            f"{path} is not a fastmsf {kind} checkpoint: its format is {metadata.get('format')!r}"
        )
    if metadata.get("format_version") not in ("1", str(FORMAT_VERSION)):
        raise ValueError(
            f"{path} has format version {metadata.get('format_version')}, "
            f"but this fastmsf reads up to version {FORMAT_VERSION}; upgrade fastmsf"
        )
    if metadata.get("crc32") != _checksum(tensors, metadata):
        raise ValueError(f"{path} is damaged: its tensors or metadata do not match their checksum")
    return tensors, metadata


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    checksum = 0
    if metadata["format_version"] != "1":
        entries = {name: value for name, value in metadata.items() if name != "crc32"}
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        checksum = zlib.crc32(json.dumps([entries, shapes], sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
