"""From settings and data to the model that a run starts with."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from .._plumbing.text import printable
from ..charset import PRINTABLE, named_charset
from ..data import WordDataset
from ..data.synth.texts import read_words
from ..models import ARCHITECTURES, Recogniser
from ..models.transfer import transfer
from ..pretrained import load
from .settings import SYNTHETIC, Settings

Say = Callable[[str], None]


def load_source(settings: Settings) -> Recogniser | None:
    """The model to fine-tune, if any."""
    return None if settings.init is None else load(settings.init)


def build_model(
    settings: Settings, source: Recogniser | None, datasets: Iterable[WordDataset], say: Say
) -> Recogniser:
    arch = settings.arch or (source.architecture if source else "msfarn")
    if arch not in ARCHITECTURES:
        raise ValueError(f"arch must be one of {', '.join(ARCHITECTURES)}, but got {arch!r}")
    kind = ARCHITECTURES[arch]
    arguments = [name for name in inspect.signature(kind).parameters if name != "charset"]
    for name in settings.model.keys() - arguments:
        raise ValueError(f"{kind.__name__} has no option {name!r}; it has {', '.join(arguments)}")
    options: dict[str, Any] = {**settings.model, "charset": choose_charset(settings, datasets, source)}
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
    return printable(symbols[:120]) + ("..." if len(symbols) > 120 else "")
