"""The multi-scale feature fusion attention recognition network."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ..charset import ALPHANUMERIC
from ..images import Preprocessing
from ..nn import ARN, MSFN
from ..nn.text_head import TextHead
from .recogniser import Recogniser


class MSFARN(Recogniser):
    """`MSFN` straightens a word crop and `ARN` reads it. Text labels alone train both.

    Args:
        charset: the symbols it can read, or "36", "62", "94" or "latin".
            Without capitals, labels are folded to lower case.
        size: "base" (the paper's scale), "small", "mini" (the bundled one) or "tiny" (trains on a laptop).
        image_size: (height, width) that crops are stretched to.
        channels: 1 for grey, 3 for RGB.
        any_width: read lines too. Long crops then take one of several greater widths; see `Preprocessing`.
        max_length: the longest label, in symbols: 25 by default, and 200 with `any_width`.
        bidirectional: add a decoder that reads backwards. On by default, except in "tiny".
        msfn, cbam: False leaves out the rectifier or the attention blocks.
        ctc_weight: the share of the auxiliary CTC loss; 0 leaves out its head.
        orientation: also learn which way is up, so that `Reader` can turn upside-down crops over.
        backbone: a network to use in place of the ResNet: images to (batch, channels, rows, columns).
    """

    architecture = "msfarn"

    def __init__(
        self,
        charset: str | Sequence[str] = ALPHANUMERIC,
        *,
        size: str = "base",
        image_size: Sequence[int] = (32, 100),
        channels: int = 1,
        any_width: bool = False,
        max_length: int | None = None,
        bidirectional: bool | None = None,
        msfn: bool = True,
        cbam: bool = True,
        ctc_weight: float = 1.0,
        orientation: bool = False,
        backbone: nn.Module | None = None,
    ) -> None:
        preprocessing = Preprocessing(image_size, channels, any_width)  # type: ignore[arg-type]
        if max_length is None:
            max_length = 200 if any_width else 25
        options: dict[str, Any] = {
            "size": size,
            "bidirectional": bidirectional,
            "cbam": cbam,
            "ctc_weight": ctc_weight,
        }
        options |= {"any_width": any_width, "orientation": orientation, "backbone": backbone}
        super().__init__(charset, preprocessing, max_length, msfn=msfn, **options)
        self.msfn = MSFN(channels, size=size, any_width=any_width) if msfn else None
        self.arn = ARN(
            list(self.charset), image_size=image_size, channels=channels, max_length=max_length, **options
        )

    @property
    def head(self) -> TextHead:  # type: ignore[override]
        return self.arn.head

    def features(self, images: Tensor) -> Tensor:
        images = self.standardise(images)
        cells: Tensor = self.arn.encoder(images if self.msfn is None else self.msfn(images))
        return cells

    def offsets(self, images: Tensor) -> Tensor | None:
        return None if self.msfn is None else self.msfn.offsets(self.standardise(images))

    def parts(self) -> dict[str, nn.Module]:
        rectifier: dict[str, nn.Module] = {} if self.msfn is None else {"rectifier": self.msfn}
        encoder = self.arn.encoder
        return rectifier | {"backbone": encoder.resnet, "encoder": encoder, "head": self.head}
