"""A batch of flat lines of text, ready to be read at any position on their planes."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..effects import Values, each, sample
from .geometry import Layout
from .lettering import Line

OVERSAMPLING = 1.3  # stencil pixels for each pixel of the crop; more would alias


class Stencils:
    def __init__(self, lines: Sequence[Line], layout: Layout) -> None:
        native = np.array([line.ink.shape for line in lines])
        wanted = np.ceil(OVERSAMPLING * np.stack([layout.pixels_high, layout.pixels_long], 1)).astype(int)
        sizes = np.where(native > 1.15 * wanted, wanted, native)
        masks = np.zeros((len(lines), 1, *sizes.max(0)), np.uint8)
        for mask, line, (height, width) in zip(masks, lines, sizes.tolist(), strict=True):
            ink = line.ink
            if ink.shape != (height, width):
                ink = np.asarray(Image.fromarray(ink).resize((width, height), Image.Resampling.HAMMING))
            mask[0, :height, :width] = ink
        self.masks = torch.from_numpy(masks).float().div_(255)
        self.filled = sizes / sizes.max(0)
        self.length = layout.length
        self.inked = np.array([line.ink.any() for line in lines])
        self.stroke = np.array([line.stroke for line in lines])
        self.em = np.array([line.em for line in lines])
        self.symbols = np.array([line.symbols for line in lines])

    def read(self, rows: Values, u: Tensor, v: Tensor) -> Tensor:
        """The ink, from 0 to 1, of the lines in `rows` at (u, v)."""
        down, across = self.filled[rows].T
        x = torch.addcmul(each(across - 1), u, each(2 * across / self.length[rows]))
        return sample(self.masks[rows], x, torch.addcmul(each(down - 1), v, each(2 * down)), "zeros")

    def smear(self, rows: Values, u: Tensor, v: Tensor, along: Values, down: Values) -> Tensor:
        """The union of copies of the ink, moved by each of `along` and `down` (rows, copies)."""
        count, _, height, width = u.shape
        u, v = (
            (plane - each(shifts).view(count, -1, 1, 1)).view(count, 1, -1, width)
            for plane, shifts in ((u, along), (v, down))
        )
        return self.read(rows, u, v).view(count, -1, height, width).amax(1, keepdim=True)

    def thicken(self, rows: Values, u: Tensor, v: Tensor, radius: Values) -> Tensor:
        angles = np.arange(8) * np.pi / 4
        return self.smear(rows, u, v, np.outer(radius, np.cos(angles)), np.outer(radius, np.sin(angles)))
