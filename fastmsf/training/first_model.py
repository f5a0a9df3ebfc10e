"""From settings and data to the model that a run starts with."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, get_type_hints

from ..charset import MAX_LENGTH, PRINTABLE, named_charset
from ..data import WordDataset
from ..data.dataset import spread
from ..data.synth.texts import read_words
from ..models import ARCHITECTURES, Recogniser
from ..models.transfer import transfer
from ..pretrained import load
from .settings import SYNTHETIC, Settings, checked

Say = Callable[[str], None]

_NO_OPTIONS = ("charset", "backbone", "return")  # a setting of its own, a module, and no argument
_LABELS_SURVEYED = 20_000
_WORD_LENGTH, _LINE_LENGTH = 25, 200  # the models' own defaults of `max_length`
# Data holds lines if this share of its labels is longer than this. 100 pixels leave 17 symbols 6 each.
_SIGNS_OF_LINES = ((0.01, _WORD_LENGTH), (0.1, 16))


def load_source(settings: Settings) -> Recogniser | None:
    """The model to fine-tune, if any."""
    return None if settings.init is None else load(settings.init)


def build_model(
    settings: Settings, source: Recogniser | None, datasets: Collection[WordDataset], say: Say
) -> Recogniser:
    arch = settings.arch or (source.architecture if source else "msfarn")
    if arch not in ARCHITECTURES:
        raise ValueError(f"arch must be one of {', '.join(ARCHITECTURES)}, but got {arch!r}")
    kind = ARCHITECTURES[arch]
    types = {name: hint for name, hint in get_type_hints(kind.__init__).items() if name not in _NO_OPTIONS}
    for name, value in settings.model.items():
        if name not in types:
            raise ValueError(f"{kind.__name__} has no option {name!r}; it has {', '.join(types)}")
        checked(f"the model's option {name}", value, types[name])
    options = dict(settings.model)
    if for_lines := options_for_lines(settings.model, source, datasets, "any_width" in types):
        chosen = " and ".join(f"{name} = {str(value).lower()}" for name, value in for_lines.items())
        say(f"The data holds long lines, so the model has {chosen}.")
        options |= for_lines
    # A list, since symbols that spell "94" are not the charset of that name.
    options["charset"] = list(choose_charset(settings, datasets, source))
    if source is None:
        return kind(**options)
    for name, held, wanted in (
        ("arch", source.architecture, arch),
        ("size", source.config["size"], options.get("size")),
    ):
        if wanted not in (None, held):
            raise ValueError(f"{name} is {wanted}, but that of {settings.init} is {held}; leave it unset")
    model, kept, added, fresh = transfer(source, **options)
    say(f"From {settings.init}: kept {len(kept)} of its {len(source.charset)} symbols: {_shown(kept)}")
    if added:
        say(f"New symbols ({len(added)}): {_shown(added)}")
    if fresh:
        say(f"New weights, as their shape changed: {', '.join(fresh)}")
    return model


def options_for_lines(
    given: dict[str, Any], source: Recogniser | None, datasets: Collection[WordDataset], can_widen: bool
) -> dict[str, Any]:
    """What the model needs, and `given` does not settle, so that no line is squeezed or left out."""
    if not any(map(_holds_lines, datasets)):
        return {}
    held = (source.config if source else {}) | given
    options: dict[str, Any] = {}
    if can_widen and not held.get("any_width") and not given.keys() & {"any_width", "image_size"}:
        options["any_width"] = True
    if "max_length" not in given:
        lengths = (len(label) for dataset in datasets for label in dataset.labels())
        longest = max((length for length in lengths if length <= MAX_LENGTH), default=0)
        least = _LINE_LENGTH if (held | options).get("any_width") else _WORD_LENGTH
        if (wanted := max(longest, least)) > held.get("max_length", _WORD_LENGTH):
            options["max_length"] = wanted
    return options


def _holds_lines(dataset: WordDataset) -> bool:
    lengths = list(map(len, dataset.labels(spread(len(dataset), _LABELS_SURVEYED))))
    return any(
        sum(each > length for each in lengths) > share * len(lengths) for share, length in _SIGNS_OF_LINES
    )


def choose_charset(settings: Settings, datasets: Iterable[WordDataset], source: Recogniser | None) -> str:
    """The symbols that `settings.charset` names or spells out.

    "data" is those of the labels and the word list; "auto" adds those of the model being fine-tuned.
    """
    if settings.charset not in ("auto", "data"):
        return named_charset(settings.charset)
    symbols: set[str] = set()
    for dataset in datasets:
        for label in dataset.labels():
            symbols.update(label)
    if SYNTHETIC in settings.data and settings.words is not None:
        symbols.update(*read_words(settings.words))
    if source is not None and settings.charset == "auto":
        added = set().union(*map(source.tokenizer.normalise, symbols)) - set(source.charset)
        return source.charset + "".join(sorted(added))
    if SYNTHETIC in settings.data and settings.model.get("any_width") and settings.charset == "auto":
        symbols = (symbols or set(PRINTABLE)) | {" "}  # synthetic lines need it
    return "".join(sorted(symbols)) or PRINTABLE


def freeze(model: Recogniser, names: Iterable[str]) -> None:
    """Fix the named parts' weights and norm statistics, and put the rest in training mode."""
    model.train()
    parts = model.parts()
    for name in names:
        if name not in parts:
            raise ValueError(f"cannot freeze {name!r}; this model's parts are {', '.join(parts)}")
        parts[name].requires_grad_(False).eval()


def _shown(symbols: str) -> str:
    return symbols[:120] + ("..." if len(symbols) > 120 else "")
