"""The interface that both models share."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._plumbing.devices import to_device
from .._plumbing.files import StrPath
from ..charset import END, Tokenizer
from ..images import Picture, Preprocessing, each_picture, open_image, to_unit_range
from ..nn import MSFN
from ..nn.backbone import Backbone
from ..nn.checks import check_batch
from ..nn.padding import crop_widths, standardise_within, turn_over
from ..nn.text_head import Output, TextHead
from ..ops.dispatch import is_exporting
from . import checkpoint

if TYPE_CHECKING:
    from ..reading import Reading

# A blank crop must stay blank when it is standardised: this is about one grey level, squared.
_VARIANCE_FLOOR = 1e-4
# To learn which way is up, a training batch is joined by one in this many of its crops, turned over.
_CROPS_PER_TURNED_CROP = 32


class Recogniser(nn.Module):
    """A module that reads crops of text. Subclasses give `features`, `head` and `parts`."""

    architecture: ClassVar[str]
    head: TextHead
    widths: Tensor
    _has_had_labels = False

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
        """The constructor's arguments. A backbone of the user's stands here as the name of its class."""
        if (backbone := self.config.pop("backbone", None)) is not None:
            self.config["backbone"] = type(backbone).__name__

    def features(self, images: Tensor) -> Tensor:
        """The cells that the head reads: (batch, rows, columns, width)."""
        raise NotImplementedError

    def parts(self) -> dict[str, nn.Module]:
        """The modules that can be frozen, by name."""
        raise NotImplementedError

    def own_backbone(self) -> nn.Module | None:
        """The network that was given as `backbone`, if any."""
        backbone = self.parts()["backbone"]
        return backbone.network if isinstance(backbone, Backbone) else None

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
                An invalid id there gives a warning and a NaN loss.
        """
        name = type(self).__name__
        check_batch(name, images, self.head.decoder.symbol_table, self.preprocessing)
        if labels is None and self._may_be_padded(images):
            return self._decode_each_width(images)
        is_first = False
        if labels is not None:
            if not isinstance(labels, Tensor):
                labels = self.encode(labels, trim=True)
                if len(labels) != len(images):
                    raise ValueError(f"{name}: got {len(images)} images but {len(labels)} labels")
            self.head.check_targets(name, labels, images)
            if _may_read_values(labels):
                is_first, self._has_had_labels = not self._has_had_labels, True
                self._warn_of_slips(labels, is_first)
        if labels is None or not self.training or self.head.orientation is None or not images.shape[0]:
            output: Output = self.head(self.features(images), labels)
        else:
            some = images[::_CROPS_PER_TURNED_CROP]
            cells = self.features(torch.cat([images, turn_over(some, self.crop_widths(some))]))
            output = self.head(cells[: images.shape[0]], labels, cells[images.shape[0] :])
        if is_first and labels is not None and output.logits.requires_grad:
            output.logits.register_hook(partial(_warn_of_ignored_ends, labels))
        return output

    def _may_be_padded(self, images: Tensor) -> bool:
        is_wide = self.preprocessing.any_width and images.shape[3] > self.image_size[1]
        return is_wide and not self.training and _may_read_values(images) and len(images) > 0

    def _warn_of_slips(self, labels: Tensor, first: bool) -> None:
        """Name what would spoil training without a word. On a GPU that waits, so it is done once."""
        if (first or labels.is_cpu) and (fault := self.head.describe_fault(labels)):
            advice = "see encode(), or Adapter in examples/own_script.py"
            warnings.warn(f"{type(self).__name__}: the labels' ids {fault}; {advice}", stacklevel=2)
        rectifier = self.parts().get("rectifier") if first and self.training else None
        if isinstance(rectifier, MSFN) and rectifier.lost_identity():
            warnings.warn(
                "the untrained rectifier no longer starts as the identity, so it will distort every crop; "
                "call model.msfn.reset_to_identity() after your own initialisation",
                stacklevel=2,
            )

    def _decode_each_width(self, images: Tensor) -> Output:
        """Decode crops without their padding, so that none depends on the others in its batch."""
        widths = self.crop_widths(images)
        groups = [(width, (widths == width).nonzero()[:, 0]) for width in widths.unique().tolist()]
        logits = [self.head(self.features(images[rows, :, :, :width])).logits for width, rows in groups]
        return Output(torch.cat(logits)[torch.cat([rows for _, rows in groups]).argsort()])

    def crop_widths(self, images: Tensor) -> Tensor:
        """(batch,): each crop's width before `preprocess` padded it."""
        return crop_widths(images, self.widths)

    def standardise(self, images: Tensor) -> Tensor:
        """Each image with zero mean and unit variance, in the weights' dtype."""
        # A batch of the narrowest width holds no padding, but an exported graph must serve every width.
        if self.preprocessing.any_width and (is_exporting() or images.shape[3] > self.image_size[1]):
            return standardise_within(images, self.crop_widths(images), _VARIANCE_FLOOR).to(self.dtype)
        return F.layer_norm(images.to(self.dtype), images.shape[1:], eps=_VARIANCE_FLOOR)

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
        return to_device(torch.from_numpy(ids), self.device)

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


def _warn_of_ignored_ends(labels: Tensor, grad_logits: Tensor | None) -> None:
    """`ignore_index=0` is the habit of many scripts, and here it would leave every word without an end."""
    if grad_logits is not None and grad_logits.any() and not grad_logits[labels == END].any():
        warnings.warn(
            "your loss ignores class 0, which ends a word, so the model will not learn to stop; "
            "ignore only the zeros after the first one",
            stacklevel=1,
        )


def _may_read_values(tensor: Tensor) -> bool:
    """Not while the call is being recorded, to be replayed on other values."""
    if torch.compiler.is_compiling() or is_exporting() or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
