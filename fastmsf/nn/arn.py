"""The attention recognition network, which reads a straightened word."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from ..charset import ALPHANUMERIC, Tokenizer
from ..images import Preprocessing
from .attention_decoder import AttentionDecoder
from .backbone import Backbone
from .bilstm import BiLSTM
from .cbam import CBAM
from .checks import check_batch, preset
from .conv_norm import ConvNorm, channels_last
from .position import position_code
from .text_head import Output, TextHead


class Plan(NamedTuple):
    stem: int
    stem_stride: int
    stages: tuple[tuple[int, int], ...]  # (blocks, channels); each halves the height
    lstm_layers: int
    lstm: int
    decoder: int
    attention: int
    bidirectional: bool


# Checkpoints name these, so an entry never changes once it is released.
PLANS = {
    "base": Plan(32, 1, ((3, 32), (4, 64), (6, 128), (6, 256), (3, 512)), 2, 256, 256, 256, True),
    "small": Plan(48, 2, ((4, 96), (4, 160), (4, 256)), 2, 192, 256, 128, True),
    "mini": Plan(32, 2, ((3, 64), (4, 128), (4, 192)), 1, 160, 192, 96, True),
    "tiny": Plan(32, 2, ((2, 64), (2, 96), (3, 128)), 1, 96, 128, 64, False),
}
PIXELS_A_COLUMN = 4


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, kernel: tuple[int, int]) -> None:
        super().__init__()
        self.mix = ConvNorm(channels, channels, 1)
        self.spread = ConvNorm(channels, channels, kernel)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.spread(self.mix(x), residual=x)
        return out


def make_resnet(
    plan: Plan, preprocessing: Preprocessing, cbam: bool
) -> tuple[nn.Module, tuple[int, int, int]]:
    """A ResNet with CBAM after each stage, and the (channels, rows, columns) of its map."""
    layers: list[nn.Module] = [ConvNorm(preprocessing.channels, plan.stem, 3, plan.stem_stride)]
    channels, height, shrunk = plan.stem, -(-preprocessing.height // plan.stem_stride), plan.stem_stride
    for blocks, outputs in plan.stages:
        stride = 2 if shrunk < PIXELS_A_COLUMN else 1
        # Kernel rows that would only ever meet padding are left out.
        stage: list[nn.Module] = [ConvNorm(channels, outputs, (min(height, 3), 3), (2, stride))]
        channels, height, shrunk = outputs, -(-height // 2), shrunk * stride
        stage += [ResidualBlock(channels, (3 if height > 1 else 1, 3)) for _ in range(blocks - 1)]
        layers.append(nn.Sequential(*stage, *([CBAM(channels)] if cbam else [])))
    return nn.Sequential(*layers), (channels, height, -(-preprocessing.image_size[1] // PIXELS_A_COLUMN))


class ColumnEncoder(nn.Module):
    """The ResNet or the user's `backbone`, then BiLSTMs: images to (batch, 1, columns, width)."""

    position: Tensor | None

    def __init__(
        self, plan: Plan, preprocessing: Preprocessing, cbam: bool, backbone: nn.Module | None
    ) -> None:
        super().__init__()
        if backbone is None:
            self.resnet, (channels, rows, columns) = make_resnet(plan, preprocessing, cbam)
        else:
            self.resnet = Backbone(backbone, preprocessing)
            channels, rows, columns = self.resnet.shape
        self.to_columns = nn.Sequential(
            nn.Linear(rows * channels, 2 * plan.lstm), nn.LayerNorm(2 * plan.lstm)
        )
        self.lstms = nn.ModuleList(BiLSTM(2 * plan.lstm, plan.lstm) for _ in range(plan.lstm_layers))
        self.to_cells = nn.Linear(2 * plan.lstm, plan.decoder)
        # An absolute position would tie the model to one width.
        position = None if preprocessing.any_width else position_code(columns, 2 * plan.lstm) / 2
        self.register_buffer("position", position, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        features = self.resnet(channels_last(images))
        columns = self.to_columns(features.permute(0, 3, 2, 1).flatten(2))
        if self.position is not None:
            columns = columns + self.position
        for lstm in self.lstms:
            columns = columns + lstm(columns)
        cells: Tensor = self.to_cells(columns)[:, None]
        return cells


class ARN(nn.Module):
    """Reads images of `image_size`; `MSFARN` describes the arguments.

    Called with labels encoded as `MSFARN.encode` does it, it also gives the loss.
    """

    def __init__(
        self,
        charset: str | Sequence[str] = ALPHANUMERIC,
        *,
        size: str = "base",
        image_size: Sequence[int] = (32, 100),
        channels: int = 1,
        any_width: bool = False,
        max_length: int = 25,
        bidirectional: bool | None = None,
        cbam: bool = True,
        ctc_weight: float = 1.0,
        orientation: bool = False,
        backbone: nn.Module | None = None,
    ) -> None:
        super().__init__()
        plan, tokenizer = preset(PLANS, size), Tokenizer(charset, max_length)
        directions = 2 if (plan.bidirectional if bidirectional is None else bidirectional) else 1
        self.preprocessing = Preprocessing(image_size, channels, any_width)  # type: ignore[arg-type]
        self.encoder = ColumnEncoder(plan, self.preprocessing, cbam, backbone)
        decoder = AttentionDecoder(tokenizer.classes, plan.decoder, plan.attention, directions, any_width)
        self.head = TextHead(tokenizer, decoder, plan.decoder, ctc_weight, orientation)

    def forward(self, images: Tensor, targets: Tensor | None = None) -> Output:
        check_batch("ARN", images, self.encoder.to_cells.weight, self.preprocessing)
        if targets is not None:
            self.head.check_targets("ARN", targets, images)
        output: Output = self.head(self.encoder(images), targets)
        return output
