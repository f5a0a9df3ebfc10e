"""What reading needs of an engine, and the choices that every engine shares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..charset import END, Tokenizer, describe
from ..images import Preprocessing

if TYPE_CHECKING:
    from ..models import Recogniser

Floats = NDArray[np.float32]
Allowed = NDArray[np.bool_] | None
"""(classes,): the ids that may be chosen. None allows all."""

DECODERS = ("auto", "greedy", "both", "ctc")
PIXELS_A_COLUMN = 4
ATTENTION_COLUMNS = 36
"""With any width, "auto" leaves crops of more columns to CTC, since attention loses its place in a line."""


class Encoded(NamedTuple):
    """What the encoder made of a batch."""

    cells: Any  # in the engine's own form, for `attend` and `score`
    columns: Floats | None  # (batch, columns, classes): CTC's log-probabilities, in the order drawn
    upside_down: Floats | None  # (batch,): log odds, if the model knows which way is up


class Spelling(NamedTuple):
    """One decoder's text."""

    ids: list[int]  # in reading order, without `END`
    log_probs: list[float]  # of each id, among all classes, allowed or not
    total: float  # the log-probability of the whole text, its end included


class Engine(ABC):
    """A network that is ready to read. Threads can share it."""

    tokenizer: Tokenizer
    preprocessing: Preprocessing
    directions: int
    """How many attention decoders it has. A second one reads backwards."""
    has_ctc: bool
    has_score = False
    """Whether `score` works."""
    name = "this model"
    # A decoder's small steps want many crops, but on a CPU an encoder's maps must fit the cache.
    batch_size, batch_pixels = 64, 32 * 32 * 100

    @abstractmethod
    def encode(self, crops: Sequence[Any], columns: bool) -> Encoded:
        """Run the encoder, and the CTC head if `columns`.

        The crops have one shape, (height, width, channels). They are uint8 arrays, or floats in [-1, 1].
        """

    @abstractmethod
    def attend(
        self, cells: Any, rows: Sequence[int], directions: int, allowed: Allowed
    ) -> list[list[Spelling]]:
        """For each of these rows of `cells`, the greedy text of the first `directions` decoders."""

    def score(self, cells: Any, rows: Sequence[int], texts: Sequence[list[int]]) -> list[Spelling]:
        """How likely the attention decoders find each text in its row, for a model with no CTC head."""
        raise NotImplementedError

    def check_can_score(self, purpose: str) -> None:
        """Raise unless it gives the scores that `purpose` needs to choose among texts."""
        if not self.has_ctc:
            raise ValueError(f"{purpose} needs a CTC head, and {self.name} has none, as with ctc_weight=0")

    @property
    def model(self) -> "Recogniser | None":
        """The network in PyTorch, if it can be had."""
        return None

    def pieces(self, images: Any) -> list[Any]:
        """A batch (crops, channels, height, width), cut to the size that the encoder takes at once."""
        fitting = max(self.batch_pixels // (images.shape[2] * images.shape[3]), 1)
        size = 1 << int(fitting).bit_length() - 1
        return [images[start : start + size] for start in range(0, len(images), size)]

    def chosen_decoder(self, decoder: str | None) -> str:
        return chosen_decoder(decoder, self.directions, self.has_ctc, self.preprocessing.any_width, self.name)

    def allowed_ids(self, allowlist: str | None) -> Allowed:
        return allowed_ids(self.tokenizer, allowlist)


def chosen_decoder(decoder: str | None, directions: int, has_ctc: bool, any_width: bool, name: str) -> str:
    """The decoder, checked. The result is "auto" only for a model that shares its work between two heads."""
    if decoder in (None, "auto"):
        if has_ctc and (any_width or not directions):
            return "auto" if directions else "ctc"
        return "both" if directions == 2 else "greedy"
    if decoder not in DECODERS:
        raise ValueError(f"decoder must be one of {', '.join(DECODERS)}, but got {decoder!r}")
    if decoder == "ctc" and not has_ctc:
        raise ValueError(f'decoder "ctc" needs a CTC head, and {name} has none, as with ctc_weight=0')
    if decoder != "ctc" and not directions:
        raise ValueError(f'decoder "{decoder}" needs an attention decoder, and {name} has only CTC')
    if decoder == "both" and directions == 1:
        raise ValueError(f'decoder "both" needs a bidirectional model, and {name} reads one way')
    return decoder


def allowed_ids(tokenizer: Tokenizer, allowlist: str | None) -> Allowed:
    if allowlist is None:
        return None
    symbols = tokenizer.normalise("".join(allowlist))
    if not symbols:
        raise ValueError("the allowlist is empty")
    if unknown := [symbol for symbol in symbols if symbol not in tokenizer.ids]:
        raise ValueError(f"the allowlist has {describe(unknown[0])}, which is not in the model's charset")
    allowed = np.zeros(tokenizer.classes, np.bool_)
    allowed[[END, *map(tokenizer.ids.__getitem__, symbols)]] = True
    return allowed


def spellings(ids: NDArray[Any], log_probs: Floats) -> list[list[Spelling]]:
    """A decoder's arrays (directions, batch, steps), which are zero after `END`, as lists by row."""
    lengths, totals = np.count_nonzero(ids, 2), log_probs.sum(2).T.tolist()
    used_ids, used_scores = (part[..., : lengths.max()].swapaxes(0, 1).tolist() for part in (ids, log_probs))
    return [
        [
            Spelling(symbols[:length][::order], scores[:length][::order], total)
            for order, symbols, scores, length, total in zip((1, -1), *row, strict=False)
        ]
        for row in zip(used_ids, used_scores, lengths.T.tolist(), totals, strict=True)
    ]
