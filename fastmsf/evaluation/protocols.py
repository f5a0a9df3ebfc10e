"""What counts as the same text, and which labels are scored at all."""

import unicodedata
from dataclasses import dataclass

from ..charset import ALPHANUMERIC, CASED, PRINTABLE
from ..data.skipped import UnusableSample, check_label

DEFAULT = "model"

_LONGEST_LABEL = 25
# Labels are typed with the keyboard's forms of these signs, whichever the picture shows.
_TYPED = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": "-", "−": "-", "…": "..."})


@dataclass(frozen=True)
class Protocol:
    """Compares the text as it is. Subclasses ignore more."""

    name: str
    description: str
    folds_case: bool = False

    def normalise(self, text: str) -> str:
        """A label or a reading in the form in which the two are compared."""
        return unicodedata.normalize("NFC", text.lower() if self.folds_case else text)

    def truth(self, label: str) -> str:
        """The normalised label. Raises UnusableSample if the protocol drops it."""
        check_label(label)
        if not (truth := self.normalise(label)):
            raise UnusableSample(f"label has none of the {self.name} symbols", repr(label[:60]))
        return truth


@dataclass(frozen=True)
class _Parseq(Protocol):
    """The papers' protocol for one ASCII charset, in PARSeq's steps."""

    symbols: str = ""

    def normalise(self, text: str) -> str:
        return "".join(filter(self.symbols.__contains__, super().normalise(_to_ascii(text))))

    def truth(self, label: str) -> str:
        # The length is judged before punctuation goes, as PARSeq does.
        if len(_to_ascii(label)) > _LONGEST_LABEL:
            raise UnusableSample(f"label over {_LONGEST_LABEL} symbols", repr(label[:60]))
        return super().truth(label)


class _Lines(Protocol):
    def normalise(self, text: str) -> str:
        return " ".join(super().normalise(text).split())


class _Codes(Protocol):
    def normalise(self, text: str) -> str:
        return "".join(filter(str.isalnum, super().normalise(text))).replace("o", "0")


@dataclass(frozen=True)
class ModelProtocol(Protocol):
    """Counts every symbol in `symbols`, and drops no label.

    Signs, spaces and accents that the model lacks are ignored. Letters and digits that it lacks are errors.
    """

    symbols: frozenset[str] = frozenset()

    @classmethod
    def of(cls, charset: str) -> "ModelProtocol":
        folds_case = charset == charset.lower()
        description = "every symbol that the model can write counts" + "; case is ignored" * folds_case
        return cls(DEFAULT, description, folds_case, frozenset(charset.translate(_TYPED)))

    def normalise(self, text: str) -> str:
        plain = self._plain(text)
        # A label of nothing but such signs is still scored, and is an error.
        return " ".join("".join(map(self._written, plain)).split()) or plain

    def unwritable(self, label: str) -> set[str]:
        """The label's symbols that the model lacks."""
        return set(self._plain(label)) - self.symbols

    def _plain(self, text: str) -> str:
        return " ".join(super().normalise(text).translate(_TYPED).split())

    def _written(self, symbol: str) -> str:
        if symbol in self.symbols:
            return symbol
        if unicodedata.category(symbol)[0] not in "LMN":
            return ""
        base = unicodedata.normalize("NFD", symbol)[0]
        return base if base in self.symbols else symbol


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        _Parseq("36", "digits and letters; case, accents and punctuation are ignored", True, ALPHANUMERIC),
        _Parseq("62", "digits and cased letters; accents and punctuation are ignored", False, CASED),
        _Parseq(
            "94", "digits, cased letters and punctuation; accents and spaces are ignored", False, PRINTABLE
        ),
        Protocol("exact", "every symbol counts"),
        Protocol("exact-caseless", "every symbol counts; case is ignored", True),
        _Lines("lines", "every symbol counts; case is ignored, and a run of spaces is one", True),
        _Codes("codes", "letters and digits; case is ignored, and O is 0", True),
    )
}
"""The protocols that are the same for every model."""


def named_protocol(name: str | int | None, charset: str = "") -> Protocol:
    """The protocol of this name. None is the default, which follows the model's `charset`."""
    if name is None or name == DEFAULT:
        return ModelProtocol.of(charset)
    if str(name) not in PROTOCOLS:
        raise ValueError(f"the protocol must be one of {', '.join([DEFAULT, *PROTOCOLS])}, but got {name!r}")
    return PROTOCOLS[str(name)]


def _to_ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", "".join(text.split())).encode("ascii", "ignore").decode()
