"""A model, decoding included, as a `torch.export` program."""

import torch
from torch import Tensor, nn

from ..engines.inference import frozen_copy
from ..engines.transcriber import Transcriber
from ..models import Recogniser


class Exported(nn.Module):
    """Images in [-1, 1] to ids, and the probability of each (1 after the word's end)."""

    def __init__(self, transcriber: Transcriber) -> None:
        super().__init__()
        self.transcriber = transcriber

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        transcript = self.transcriber(images)
        return transcript.ids, transcript.log_probs.exp()

    def on_the_cpu(self, *, fold: bool) -> "Exported":
        """A frozen float32 copy. Its weights are contiguous, which leaves layouts to the runtime."""
        frozen = frozen_copy(self, fold=fold)
        frozen.to("cpu", torch.float32, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        return frozen


def export_program(
    model: Recogniser, *, decoder: str | None = None, allowlist: str | None = None
) -> torch.export.ExportedProgram:
    """A CPU program of standard operators, for any batch size: images to (ids, confidences)."""
    module = Exported(Transcriber(model, decoder, allowlist)).on_the_cpu(fold=True)
    example = torch.zeros(3, model.channels, *model.image_size)
    with torch.no_grad():
        return torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
