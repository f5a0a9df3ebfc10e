"""What a run writes about itself: metrics, samples left out, and pictures of the rectifier's work."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from .. import ops
from .._plumbing.files import replacing
from ..data import Skipped
from ..engines.inference import evaluating
from ..evaluation import Evaluation
from ..models import Recogniser
from .folder import RunFolder

_SAMPLES_SHOWN = 16
_ROW_START = b'{"step": '


class Logs:
    """Appends to a run's logs. Whatever a killed run logged after `step` is dropped first."""

    def __init__(self, folder: RunFolder, step: int, tensorboard: bool) -> None:
        self.folder = folder
        _drop_after(folder.metrics, step)
        self.named = {row.get("name") for row in _drop_after(folder.left_out, step)}
        self.board: Any = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder.tensorboard), purge_step=step + 1)

    def metrics(self, step: int, **values: float) -> None:
        # JSON has no NaN.
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        _append(self.folder.metrics, [{"step": step, **finite}])
        if self.board is not None:
            for name, value in values.items():
                self.board.add_scalar(name, value, step)

    def validation(self, step: int, result: Evaluation) -> None:
        self.metrics(
            step,
            validation_accuracy=result.total.accuracy,
            validation_accuracy_36=result.total_36.accuracy,
            validation_character_error_rate=result.total.character_error_rate,
            validation_one_minus_ned=result.total.one_minus_ned,
            validation_samples=result.total.samples,
        )

    def left_out(self, step: int, skipped: Iterable[Skipped]) -> list[Skipped]:
        """Log the samples that the run has not met before, and return them."""
        new = list({sample.name: sample for sample in skipped if sample.name not in self.named}.values())
        self.named.update(sample.name for sample in new)
        _append(self.folder.left_out, [{"step": step, **sample._asdict()} for sample in new])
        return new

    def samples(self, step: int, model: Recogniser, images: Tensor) -> None:
        """Draw crops before and after rectification, and log how far the rectifier moves them."""
        images = images[:_SAMPLES_SHOWN]
        with evaluating(model), torch.no_grad():
            if (offsets := model.offsets(images)) is None:
                return
            pairs = torch.cat([images, ops.offset_sample(images, offsets)], 3)
        self.metrics(step, mean_offset=offsets.abs().mean().item())
        sheet = pairs.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).flatten(0, 1)
        pixels = ((sheet.nan_to_num() + 1) * 127.5).round().byte().cpu().numpy()
        with replacing(self.folder.samples) as temporary:
            Image.fromarray(pixels).save(temporary)
        if self.board is not None:
            self.board.add_image("before and after rectification", pixels, step, dataformats="HWC")

    def close(self) -> None:
        if self.board is not None:
            self.board.close()


def _append(path: Path, rows: list[dict[str, Any]]) -> None:
    if rows:
        with path.open("a", encoding="utf-8") as log:
            log.writelines(json.dumps(row) + "\n" for row in rows)


def _drop_after(path: Path, step: int) -> list[dict[str, Any]]:
    """Returns the rows that stay. A line that is no row, such as a user's note, stays as it is."""
    if not path.exists():
        return []
    *lines, tail = path.read_bytes().split(b"\n")
    if tail and (_row(tail) or not _ROW_START.startswith(tail[: len(_ROW_START)])):  # not cut short by a kill
        lines.append(tail)
    kept = [(line, row) for line in lines if not (row := _row(line)) or row["step"] <= step]
    with replacing(path) as temporary:
        temporary.write_bytes(b"".join(line + b"\n" for line, _ in kept if line.strip()))
    return [row for _, row in kept if row]


def _row(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) and isinstance(row.get("step"), int) else None
