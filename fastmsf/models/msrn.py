"""The multi-head self-relation network."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from ..charset import ALPHANUMERIC
from ..images import Preprocessing
from ..nn import SelfRelation
from ..nn.backbone import Backbone
from ..nn.checks import preset
from ..nn.conv_norm import ConvNorm, channels_last
from ..nn.text_head import TextHead
from ..nn.transformer import CellContext, TransformerDecoder
from .recogniser import Recogniser


class Stage(NamedTuple):
    blocks: int
    channels: int
    stride: tuple[int, int]


class Plan(NamedTuple):
    image_size: tuple[int, int]
    channels: int
    stem: int  # it halves both sides
    stages: tuple[Stage, Stage, Stage, Stage]
    heads: int
    reduction: int  # how many times narrower a self-relation layer is than its stage
    decoder: int
    feed_forward: int


# Checkpoints name these, so an entry never changes once it is released.
PLANS = {
    "base": Plan(
        image_size=(48, 160),
        channels=3,
        stem=64,
        stages=(Stage(3, 64, (1, 1)), Stage(4, 128, (2, 2)), Stage(6, 256, (2, 2)), Stage(3, 512, (1, 1))),
        heads=8,
        reduction=1,
        decoder=512,
        feed_forward=2048,
    ),
    "mini": Plan(
        image_size=(32, 100),
        channels=1,
        stem=32,
        stages=(Stage(1, 48, (2, 2)), Stage(1, 96, (2, 1)), Stage(1, 128, (2, 1)), Stage(2, 160, (1, 1))),
        heads=4,
        reduction=2,
        decoder=160,
        feed_forward=384,
    ),
    "tiny": Plan(
        image_size=(32, 100),
        channels=1,
        stem=16,
        stages=(Stage(1, 32, (2, 2)), Stage(1, 64, (2, 1)), Stage(1, 96, (2, 1)), Stage(1, 128, (2, 1))),
        heads=4,
        reduction=2,
        decoder=128,
        feed_forward=256,
    ),
}
# Residual branches start small, so that a deep stack learns from the first step.
_STARTING_GAIN = 0.5


class BasicBlock(nn.Module):
    """Two 3×3 convolutions and a shortcut. `rows` is the height of the block's output."""

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int], rows: int) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride)
        # Kernel rows that would only ever meet padding are left out.
        self.second = ConvNorm(outputs, outputs, (3 if rows > 1 else 1, 3))
        nn.init.constant_(self.second.norm.get_parameter("weight"), _STARTING_GAIN)
        reshapes = inputs != outputs or stride != (1, 1)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride, relu=False) if reshapes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.second(self.first(x), residual=self.shortcut(x))
        return out


def make_resnet(
    plan: Plan, preprocessing: Preprocessing, heads: int, relations: Iterable[bool]
) -> tuple[nn.Module, tuple[int, int, int]]:
    """The stages, each with a self-relation layer if wanted, and the (channels, rows, columns) of the map."""
    resnet = nn.Sequential(ConvNorm(preprocessing.channels, plan.stem, 3, stride=2))
    width, (rows, columns) = plan.stem, (-(-side // 2) for side in preprocessing.image_size)
    for stage, related in zip(plan.stages, relations, strict=True):
        rows, columns = -(-rows // stage.stride[0]), -(-columns // stage.stride[1])
        layers: list[nn.Module] = [BasicBlock(width, stage.channels, stage.stride, rows)]
        width = stage.channels
        layers += [BasicBlock(width, width, (1, 1), rows) for _ in range(stage.blocks - 1)]
        if related:
            layers.append(SelfRelation(width, heads, hidden=width // plan.reduction))
        resnet.append(nn.Sequential(*layers))
    return resnet, (width, rows, columns)


class MSRN(Recogniser):
    """A ResNet with `SelfRelation` after each of its four stages, read by a transformer decoder.

    Args:
        charset: the symbols it can read, or "36", "62", "94" or "latin".
            Without capitals, labels are folded to lower case.
        size: "base" (the paper's scale), "mini" or "tiny" (trains on a laptop).
        image_size: (height, width) that crops are stretched to: 48×160 in "base", else 32×100.
        channels: 3 for RGB, as in "base", or 1 for grey, as in the others.
        max_length: the longest label, in symbols.
        heads: of each self-relation layer: 8 in "base", else 4.
        msr2, msr3, msr4, msr5: False leaves out the self-relation layer after the first to fourth stage.
        mha1, mha2: False leaves out the attention among characters or among cells.
        ctc_weight: the share of the auxiliary CTC loss; 0 leaves out its head.
        orientation: also learn which way is up, so that `Reader` can turn upside-down crops over.
        backbone: a network to use in place of the ResNet and its self-relation layers: images to
            (batch, channels, rows, columns).
    """

    architecture = "msrn"

    def __init__(
        self,
        charset: str | Sequence[str] = ALPHANUMERIC,
        *,
        size: str = "base",
        image_size: Sequence[int] | None = None,
        channels: int | None = None,
        max_length: int = 25,
        heads: int | None = None,
        msr2: bool = True,
        msr3: bool = True,
        msr4: bool = True,
        msr5: bool = True,
        mha1: bool = True,
        mha2: bool = True,
        ctc_weight: float = 1.0,
        orientation: bool = False,
        backbone: nn.Module | None = None,
    ) -> None:
        plan = preset(PLANS, size)
        heads = plan.heads if heads is None else heads
        relations = {"msr2": msr2, "msr3": msr3, "msr4": msr4, "msr5": msr5}
        super().__init__(
            charset,
            Preprocessing(
                plan.image_size if image_size is None else image_size,  # type: ignore[arg-type]
                plan.channels if channels is None else channels,
            ),
            max_length,
            size=size,
            heads=heads,
            **relations,
            mha1=mha1,
            mha2=mha2,
            ctc_weight=ctc_weight,
            orientation=orientation,
            backbone=backbone,
        )
        if backbone is None:
            resnet, (width, rows, columns) = make_resnet(plan, self.preprocessing, heads, relations.values())
        else:
            resnet = Backbone(backbone, self.preprocessing)
            width, rows, columns = resnet.shape
        self.encoder = nn.Sequential(resnet, CellContext(width, plan.decoder, rows, columns, mha2))
        classes = self.tokenizer.classes
        decoder = TransformerDecoder(classes, plan.decoder, plan.feed_forward, max_length + 1, mha1)
        self.head = TextHead(self.tokenizer, decoder, plan.decoder, ctc_weight, orientation)

    def features(self, images: Tensor) -> Tensor:
        cells: Tensor = self.encoder(channels_last(self.standardise(images)))
        return cells

    def parts(self) -> dict[str, nn.Module]:
        return {"backbone": self.encoder[0], "encoder": self.encoder, "head": self.head}
