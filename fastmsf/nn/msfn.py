"""The multi-scale feature fusion network, which straightens a word."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..images.preprocessing import checked_image_size
from .checks import check_images, preset
from .conv_norm import ConvNorm, channels_last

# Of the stem and the two multi-scale blocks.
WIDTHS = {"base": (64, 128, 64), "small": (32, 64, 64), "mini": (32, 64, 32), "tiny": (16, 32, 32)}
# What the network looks at, whatever the input's size; it halves this twice, to 4×12.
VIEW = (16, 50)
# Small steps keep early training from throwing letters out of the frame. Words bend mostly in y.
X_GAIN, Y_GAIN = 0.02, 0.1


class MultiScaleBlock(nn.Module):
    """Four branches, concatenated: 1×1; 1×1 then 3×3; 1×1 then 5×5; 3×3 pool then 1×1."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        branch = outputs // 4
        self.pointwise = ConvNorm(inputs, 3 * branch, 1)  # the first three branches' 1×1s, as one
        self.medium = ConvNorm(branch, branch, 3)
        self.large = ConvNorm(branch, branch, 5)
        self.pooled = ConvNorm(inputs, branch, 1)

    def forward(self, x: Tensor) -> Tensor:
        small, medium, large = self.pointwise(x).chunk(3, 1)
        pooled = F.max_pool2d(x, 3, stride=1, padding=1)
        return torch.cat([small, self.medium(medium), self.large(large), self.pooled(pooled)], 1)


class MSFN(nn.Module):
    """Predicts 3×11 offsets (more with `any_width`) for an image, and resamples the image along them.

    It starts as the identity, and learns from the loss of whatever reads its output.

    Args:
        output_size: (height, width) of the result; the input's by default.
        any_width: keep the image's proportions in the view, so that a line gets a column of offsets for
            every quarter of its height, as a word does.
    """

    def __init__(
        self,
        channels: int = 1,
        *,
        size: str = "base",
        output_size: Sequence[int] | None = None,
        any_width: bool = False,
    ) -> None:
        super().__init__()
        stem, first, second = preset(WIDTHS, size)
        self.channels, self.any_width = channels, any_width
        self.output_size = None if output_size is None else checked_image_size(output_size)
        self.features = nn.Sequential(
            ConvNorm(channels, stem, 3, stride=2),
            MultiScaleBlock(stem, first),
            nn.MaxPool2d(2),
            MultiScaleBlock(first, second),
        )
        self.head = nn.Conv2d(second, 2, 3, padding=1)
        self.reset_to_identity()

    def reset_to_identity(self) -> None:
        """Zero the last layer, as at the start. Call it after initialising weights in your own way."""
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def lost_identity(self) -> bool:
        """Whether it would move pixels although it has never trained. It waits for the device."""
        batches = getattr(self.features[0].norm, "num_batches_tracked", None)
        return batches is not None and bool((batches == 0) & self.head.weight.any())

    def offsets(self, images: Tensor) -> Tensor:
        """(batch, 2, 3, columns) in (-1, 1), as `ops.offset_sample` takes them."""
        check_images("MSFN", images, self.head.weight, self.channels, "height", "width")
        field = self.head(self.features(channels_last(self._view(images))))
        x, y = F.avg_pool2d(field.to(images.dtype), 2, stride=1).unbind(1)
        x, y = (x * X_GAIN).tanh(), (y * Y_GAIN).tanh()
        if self.any_width:  # offsets are shares of the width, and must mean the same pixels on any line
            x = x * (images.shape[2] * VIEW[1] / VIEW[0]) / images.shape[3]
        return torch.stack([x, y], 1)

    def _view(self, images: Tensor) -> Tensor:
        down = max(images.shape[2] // VIEW[0], 1)
        across = down if self.any_width else max(images.shape[3] // VIEW[1], 1)
        view = F.avg_pool2d(images, (down, across))
        if view.shape[2] == VIEW[0] and (self.any_width or view.shape[3] == VIEW[1]):
            return view
        return F.interpolate(view, (VIEW[0], view.shape[3]) if self.any_width else VIEW, mode="bilinear")

    def forward(self, images: Tensor) -> Tensor:
        return ops.offset_sample(images, self.offsets(images), self.output_size)
