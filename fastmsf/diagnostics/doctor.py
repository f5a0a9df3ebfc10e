"""What `fastmsf doctor` finds: versions, the back end in use, and whether the kernels are right."""

import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

import torch
from torch import Tensor

from .. import __version__
from ..ops import current_backend, use_backend
from .op_cases import SHAPES, TOLERANCES, Call, Inputs, relative_error


class Check(NamedTuple):
    op: str
    case: str
    passed: bool
    detail: str


def versions() -> dict[str, str]:
    found = {"fastmsf": __version__, "python": platform.python_version()}
    for package in ("torch", "triton", "numpy", "pillow", "onnxruntime"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = "not installed"
    return found


def describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        return f"{device.type} ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"
    card = torch.cuda.get_device_properties(device)
    return f"{card.name} (sm_{card.major}{card.minor}, CUDA {torch.version.cuda})"


def backend_on(device: torch.device) -> tuple[str, str]:
    """The back end that ops take at the models' shapes, and why."""
    if (chosen := current_backend()) != "auto":
        return chosen, "chosen by name"
    if device.type != "cuda":
        return "reference", "the kernels need a CUDA card"
    from ..ops.probe import triton_obstacle

    obstacle = triton_obstacle(device.index)
    return ("reference", obstacle) if obstacle else ("triton", "the card and Triton support it")


def check_kernels(device: torch.device) -> Iterator[Check]:
    """Each op's outputs and gradients against its reference. Off CUDA, this needs Triton's interpreter."""
    on_card = device.type == "cuda"
    for op, shapes in SHAPES.items():
        for shape in shapes.model if on_card else [shapes.toy]:
            for dtype in TOLERANCES if on_card else [torch.float32]:
                case = f"{'×'.join(map(str, shape))} {str(dtype).removeprefix('torch.')}"
                torch.manual_seed(0)
                inputs = Inputs(19 if on_card else 2, device, dtype)
                call = inputs.call(op, shape)
                try:
                    pairs = zip(
                        _results(call, inputs, "triton"), _results(call, inputs, "reference"), strict=True
                    )
                    errors = [relative_error(*pair) for pair in pairs]
                except Exception as error:  # a kernel that cannot compile must not hide the others
                    yield Check(op, case, False, f"{type(error).__name__}: {str(error)[-300:]}")
                else:
                    passed = all(error <= TOLERANCES[dtype] for error in errors)
                    yield Check(op, case, passed, f"relative error {torch.tensor(errors).max():.1e}")


def _results(call: Call, inputs: Inputs, backend: str) -> list[Tensor]:
    precision = torch.autocast(inputs.device.type, torch.bfloat16, enabled=inputs.dtype == torch.bfloat16)
    with use_backend(backend), precision, torch.set_grad_enabled(bool(call.leaves)):
        out = call.run()
    incoming = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return [out.detach(), *(torch.autograd.grad(out, call.leaves, incoming) if call.leaves else ())]
