"""Carrying a trained model's weights over to a new charset or shape."""

import copy
from typing import Any, NamedTuple

from torch import nn

from ..charset import END
from .recogniser import Recogniser


class Transfer(NamedTuple):
    model: Recogniser
    kept_symbols: str
    new_symbols: str
    fresh_weights: list[str]
    """Tensors that start anew, as the old model had none of their name and shape."""


def symbol_axes(model: nn.Module) -> dict[str, int]:
    """The parameters that have a row for each class, and on which axis."""
    return {
        f"{prefix}.{name}": axis
        for prefix, module in model.named_modules()
        for name, axis in getattr(module, "symbol_axes", {}).items()
    }


def transfer(source: Recogniser, **changes: Any) -> Transfer:
    """A model built as `source` was but for `changes`, with every weight that still fits.

    Embedding and classifier rows carry over by symbol.
    """
    same: dict[str, Any] = source.config | {
        "charset": list(source.charset),
        "backbone": copy.deepcopy(source.own_backbone()),
    }
    model = type(source)(**same | changes).to(source.device)
    old_ids = source.tokenizer.ids
    kept = [symbol for symbol in model.charset if symbol in old_ids]
    old_rows = [END, *[old_ids[symbol] for symbol in kept]]
    new_rows = [END, *[model.tokenizer.ids[symbol] for symbol in kept]]
    old_weights, axes, fresh = source.state_dict(), symbol_axes(model), []
    for name, new in model.state_dict().items():
        old = old_weights.get(name)
        if old is not None and name in axes:
            old, new = old.movedim(axes[name], 0), new.movedim(axes[name], 0)
            if old.shape[1:] == new.shape[1:]:
                new[new_rows] = old[old_rows].to(new.dtype)
                continue
        elif old is not None and old.shape == new.shape:
            new.copy_(old)
            continue
        fresh.append(name)
    added = "".join(symbol for symbol in model.charset if symbol not in old_ids)
    return Transfer(model, "".join(kept), added, fresh)
