"""What reading returns."""

from dataclasses import dataclass
from typing import NamedTuple

WORD_LENGTH = 8


class Alternative(NamedTuple):
    text: str
    confidence: float


@dataclass(frozen=True, slots=True)
class Reading:
    """What one crop, or one region of a photo, says."""

    text: str
    confidence: float
    """The probability of the whole text, its end included, before any allowlist, lexicon or pattern."""
    character_confidences: tuple[float, ...] = ()
    truncated: bool = False
    """The text reached the model's limit, or the crop is too long for the model, so text may be missing."""
    turned: int = 0
    """The degrees anticlockwise by which the crop was turned: 0, 90, 180 or 270."""
    path: str | None = None
    index: int = 0
    """Which input or region this is, from 0. Unreadable inputs are counted too."""
    alternatives: tuple[Alternative, ...] = ()
    """The next likeliest texts, when `top` asks for them."""
    polygon: tuple[tuple[float, float], ...] | None = None
    """Where the text is in a photo, as (x, y) points."""

    @property
    def word_confidence(self) -> float:
        """`confidence` for every 8 symbols of a longer text, so that one threshold suits words and lines."""
        return float(self.confidence ** word_share(len(self.text)))


def word_share(length: int) -> float:
    """The share of a text of this length that one word takes."""
    return WORD_LENGTH / max(length, WORD_LENGTH)
