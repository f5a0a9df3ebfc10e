"""The options of the commands that run a model."""

import ctypes
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ..reading import Reader

Model = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="A model's name, checkpoint or .onnx file. The default is bundled."),
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:1, ... The default is a GPU if there is one.")
]
Decoder = Annotated[
    str | None,
    typer.Option(help="auto, greedy, both or ctc. The default, auto, suits the model and the crop."),
]
Allowlist = Annotated[str | None, typer.Option(help="The only symbols that may be read.")]
Pattern = Annotated[
    str | None, typer.Option(metavar="REGEX", help="A regular expression that the whole text must match.")
]
Turn = Annotated[bool, typer.Option(help="Also try tall and upside-down crops turned.")]
SecondLook = Annotated[bool, typer.Option(help="Read unsure crops again from other views, and vote.")]
Capture = Annotated[bool, typer.Option(help="Replay the work as CUDA graphs on a GPU.")]


def open_model(model: str | None, device: str | None, **options: Any) -> "Reader":
    """A reader with these options. torch is imported only if the model or the device needs it."""
    from ..pretrained import DEFAULT
    from ..reading import Reader

    model = DEFAULT if model is None else model
    if device is None and (model.lower().endswith(".onnx") or not _may_have_a_gpu()):
        device = "cpu"
    if device != "cpu":
        from .._plumbing.devices import choose_device

        device = str(choose_device(device))
    return Reader(model, device=device, snapshot=False, **options)


def _may_have_a_gpu() -> bool:
    """Asking torch would take longer than reading a crop, so this only looks for a driver."""
    drivers = ["nvcuda.dll"] if sys.platform == "win32" else ["libcuda.so.1", "libhsa-runtime64.so.1"]
    for driver in drivers:
        try:
            ctypes.CDLL(driver)
        except OSError:
            continue
        return find_spec("torch") is not None
    return False
