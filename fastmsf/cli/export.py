"""`fastmsf export`: write a model as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

from .._plumbing.outputs import check_outputs
from .._plumbing.text import printable
from .options import Allowlist, Decoder
from .sources import Encoding, Overwrite, Root, open_sources


def export(
    out: Annotated[Path, typer.Argument(help="The .onnx file to write.")],
    model: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A model's name or checkpoint. The default is bundled."),
    ] = None,
    decoder: Decoder = None,
    allowlist: Allowlist = None,
    int8: Annotated[
        Path | None, typer.Option(help="Quantise, calibrated and scored on this data set.")
    ] = None,
    root: Root = None,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
) -> None:
    """Export to ONNX, and check the file in ONNX Runtime against PyTorch."""
    from ..export import export_onnx
    from ..pretrained import load

    check_outputs("export", [out], [model], overwrite=overwrite)
    crops = open_sources([int8], root, encoding) if int8 else None
    difference, cost = export_onnx(load(model), out, decoder=decoder, allowlist=allowlist, int8=crops)
    print(printable(f"Wrote {out}."))
    print(f"In float32, ONNX Runtime reads as PyTorch does, to within {difference:.1e}.")
    if cost:
        accuracies = f"int8 reads {cost.int8_accuracy:.2f}% and float32 {cost.float_accuracy:.2f}%"
        print(f"Of {cost.samples:,} crops, {accuracies}.")
