"""The optimiser's parameter groups, and their learning rates over a run."""

from collections import defaultdict
from typing import Any

import torch

from ..models import Recogniser
from ..models.transfer import symbol_axes
from .muon import MuonAdamW
from .settings import Settings

_WARM_UP = 0.03
# Until the recogniser can read a little, its gradient would only mislead a new rectifier.
_RECTIFIER_DELAY = 0.04
_RECTIFIER_SHARE = 0.5
_SMALLEST_ORTHOGONAL_SIDE = 8


def make_optimizer(
    model: Recogniser, weight_decay: float, muon: bool, bfloat16: bool, capture: bool = True
) -> torch.optim.Optimizer:
    rectifier = model.parts().get("rectifier")
    rectifying = set(rectifier.parameters()) if rectifier is not None else set()
    by_symbol = symbol_axes(model)
    members = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_matrix = parameter.dim() > 1 and "bias" not in name
            sides = parameter.shape[:2] if parameter.dim() == 4 else parameter.shape[-2:]
            is_hidden = is_matrix and name not in by_symbol and min(sides) >= _SMALLEST_ORTHOGONAL_SIDE
            members[parameter in rectifying, is_matrix, is_hidden and muon].append(parameter)
    if not members:
        raise ValueError("every part of the model is frozen, so there is nothing to train")
    groups: list[dict[str, Any]] = [
        {
            "params": params,
            "rectifier": rectifies,
            "weight_decay": weight_decay * decays,
            "orthogonal": orthogonal,
        }
        for (rectifies, decays, orthogonal), params in members.items()
    ]
    if muon:
        return MuonAdamW(groups, torch.bfloat16 if bfloat16 else torch.float32, capture=capture)
    return torch.optim.AdamW(groups, betas=(0.9, 0.99))


def peak_rate(model: Recogniser, settings: Settings, source: Recogniser | None) -> float:
    if settings.learning_rate is not None:
        return settings.learning_rate
    if source is None:
        return 2.5e-3 if model.config["size"] == "tiny" else 1e-3
    new_symbols = len(set(model.charset) - set(source.charset))
    has_much_to_learn = model.preprocessing != source.preprocessing or new_symbols > len(model.charset) / 10
    # With a known script, the higher rate gains little on the new data and forgets far more of the rest.
    return 1e-3 if has_much_to_learn else 5e-4


def rate_share(progress: float, decay: float, delay: float = 0.0) -> float:
    """A linear warm-up after `delay`, a plateau, and a linear fall to zero over the last `decay`."""
    return max(0.0, min((progress - delay) / _WARM_UP, 1.0, (1 - progress) / decay))


def set_rates(optimizer: torch.optim.Optimizer, peak: float, progress: float, settings: Settings) -> float:
    """Set every group's rate, and return the main one."""
    rate = peak * rate_share(progress, settings.decay)
    delay = _RECTIFIER_DELAY if settings.init is None else 0
    rectifier_rate = peak * _RECTIFIER_SHARE * rate_share(progress, settings.decay, delay)
    for group in optimizer.param_groups:
        group["lr"] = rectifier_rate if group["rectifier"] else rate
    return rate
