"""The interface that both models share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._plumbing.files import StrPath
from ..charset import END, Tokenizer
from ..images import Picture, Preprocessing, each_picture, open_image, to_unit_range
from ..images.preprocessing import PADDING
from ..nn.checks import check_batch
from ..nn.text_head import Output, TextHead
from ..ops.checks import accumulation_dtype
from . import checkpoint

if TYPE_CHECKING:
    from ..reading import Reading

# A blank crop must stay blank when it is standardised: this is about one grey level, squared.
_VARIANCE_FLOOR = 1e-4
# To learn which way is up, a training batch is joined by one in this many of its crops, turned over.
_CROPS_PER_TURNED_CROP = 32
_ORIENTATION_WEIGHT = 0.1


class Recogniser(nn.Module):
    """A module that reads word crops. Subclasses give `features`, `head` and `parts`."""

    architecture: ClassVar[str]
    head: TextHead
    widths: Tensor

    def __init__(
        self, charset: str | Sequence[str], preprocessing: Preprocessing, max_length: int, **options: Any
    ) -> None:
        super().__init__()
        self.tokenizer = Tokenizer(charset, max_length)
        self.charset = self.tokenizer.charset
        self.preprocessing = preprocessing
        self.image_size, self.channels = preprocessing.image_size, preprocessing.channels
        self.max_length = max_length
        self.register_buffer("widths", torch.tensor(preprocessing.widths), persistent=False)
        self.config: dict[str, Any] = {
            "charset": self.charset,
            "image_size": self.image_size,
            "channels": self.channels,
            "max_length": max_length,
            **options,
        }
        """The constructor's arguments."""

    def features(self, images: Tensor) -> Tensor:
        """The cells that the head reads: (batch, rows, columns, width)."""
        raise NotImplementedError

    def parts(self) -> dict[str, nn.Module]:
        """The modules that can be frozen, by name."""
        raise NotImplementedError

    def offsets(self, images: Tensor) -> Tensor | None:
        """The warp that `ops.offset_sample` straightens `images` with, if the model has a rectifier."""
        return None

    @property
    def device(self) -> torch.device:
        # Not from `parameters()`, which is empty in a DataParallel replica.
        return self.head.decoder.symbol_table.device

    @property
    def dtype(self) -> torch.dtype:
        return self.head.decoder.symbol_table.dtype

    def forward(self, images: Tensor, labels: Sequence[str] | Tensor | None = None) -> Output:
        """Logits and the loss under teacher forcing; without labels, the logits of greedy decoding.

        Args:
            images: (batch, channels, height, width), floats in [-1, 1], as `preprocess` gives them.
            labels: strings, or the result of `encode`, which `torch.compile` and graph capture need.
                An invalid id there gives a NaN loss.
        """
        name = type(self).__name__
        check_batch(name, images, self.head.decoder.symbol_table, self.preprocessing)
        if labels is not None:
            if not isinstance(labels, Tensor):
                labels = self.encode(labels, trim=True)
                if len(labels) != len(images):
                    raise ValueError(f"{name}: got {len(images)} images but {len(labels)} labels")
            self.head.check_targets(name, labels, images)
            if self.training and self.head.orientation is not None and len(images):
                return self._forward_with_turned_crops(images, labels)
        output: Output = self.head(self.features(images), labels)
        return output

    def _forward_with_turned_crops(self, images: Tensor, labels: Tensor) -> Output:
        count = images.shape[0]
        turned = images[::_CROPS_PER_TURNED_CROP]
        # Each is turned within its own width, so that padding stays on the right.
        column, widths = (
            torch.arange(images.shape[3], device=images.device),
            self.crop_widths(turned)[:, None],
        )
        mirrored = torch.where(column < widths, widths - 1 - column, column)
        turned = turned.flip(2).gather(3, mirrored[:, None, None].expand_as(turned))
        cells = self.features(torch.cat([images, turned]))
        output: Output = self.head(cells[:count], labels)
        extra = _ORIENTATION_WEIGHT * self.head.orientation_loss(cells[:count], cells[count:])
        return output._replace(loss=output.loss + extra)

    def crop_widths(self, images: Tensor) -> Tensor:
        """(batch,): each crop's width before `preprocess` padded it."""
        column = torch.arange(1, images.shape[3] + 1, device=images.device)
        shown = (images.float() - (PADDING / 127.5 - 1)).abs().amax((1, 2)) > 1e-3
        last = (column * shown).amax(1, keepdim=True)
        return (
            torch.where(self.widths >= last, self.widths, images.shape[3]).amin(1).clamp(max=images.shape[3])
        )

    def standardise(self, images: Tensor) -> Tensor:
        """Each image with zero mean and unit variance, in the weights' dtype."""
        if not self.preprocessing.any_width:
            return F.layer_norm(images.to(self.dtype), images.shape[1:], eps=_VARIANCE_FLOOR)
        # Padding is left out of the statistics, and becomes zero.
        widths = self.crop_widths(images)[:, None, None, None]
        inside = torch.arange(images.shape[3], device=images.device) < widths
        wide, count = images.to(accumulation_dtype(images)), widths * (images.shape[1] * images.shape[2])
        centred = (wide - (wide * inside).sum((1, 2, 3), keepdim=True) / count) * inside
        variance = centred.square().sum((1, 2, 3), keepdim=True) / count
        return (centred * (variance + _VARIANCE_FLOOR).rsqrt()).to(self.dtype)

    def encode(self, labels: Iterable[str], trim: bool = False) -> Tensor:
        """Ids (batch, max_length + 1) on the model's device: symbols from 1, then zeros.

        With `trim`, the width is that of the longest label plus one.
        """
        if isinstance(labels, str):
            raise TypeError(f"labels must be a list of strings, but got the one string {labels!r}")
        words = [self.tokenizer.encode(label) for label in labels]
        width = 1 + (max(map(len, words), default=0) if trim else self.max_length)
        ids = np.full((len(words), width), END, dtype=np.int64)
        for row, word in zip(ids, words, strict=True):
            row[: len(word)] = word
        return torch.from_numpy(ids).to(self.device, non_blocking=self.device.type == "cuda")

    def decode(self, ids: Tensor) -> list[str]:
        """The words in ids (batch, steps), or in logits (batch, steps, classes)."""
        rows = ids.argmax(2) if ids.dim() == 3 else ids
        return [self.tokenizer.decode(row[: self.max_length]) for row in rows.tolist()]

    def preprocess(self, pictures: Picture | Iterable[Picture]) -> Tensor:
        """Paths, bytes, PIL images, arrays or tensors as one float batch on the model's device."""
        resize = self.preprocessing.resize
        batch = np.ascontiguousarray(
            self.preprocessing.stack(resize(open_image(each)) for each in each_picture(pictures))
        )
        return to_unit_range(torch.from_numpy(batch).to(self.device))

    def read(self, pictures: Picture | Iterable[Picture], **options: Any) -> "list[Reading]":
        """Read pictures or folders with the current weights. The module's mode is left as it was.

        `fastmsf.Reader` describes the options, and is quicker for many small calls.
        """
        from ..reading import Reader  # the one import that points upwards

        return Reader(self, snapshot=False, **options).read(pictures)

    def save(self, path: StrPath, *, half: bool = False) -> None:
        """Atomically write one safetensors file for `fastmsf.load`; `half` stores weights in fp16."""
        checkpoint.write(path, checkpoint.Checkpoint(self.architecture, self.config, self.state_dict()), half)
