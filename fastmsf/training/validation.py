"""Scoring a run's model on held-out data, and saying how the scores compare."""

import operator
from collections.abc import Sequence
from functools import reduce

from ..data import WordDataset, describe_skipped
from ..data.dataset import spread
from ..evaluation import Evaluation, evaluate
from ..models import Recogniser
from .folder import RunFolder
from .ranks import Ranks
from .settings import Settings
from .state import Position

_TIMES_A_RUN = 5
_MOST_STEPS_APART = 5_000
_SAMPLES_TRIED = 32


class Validator:
    """Scores as `fastmsf eval` does. The ranks share the work, and all get the result."""

    def __init__(self, dataset: WordDataset, settings: Settings, ranks: Ranks) -> None:
        self.dataset, self.settings, self.ranks = dataset, settings, ranks

    def check_scorable(self, model: Recogniser) -> None:
        trial = self._evaluate(model, spread(len(self.dataset), _SAMPLES_TRIED))
        if not trial.total.samples:
            lines = [
                f"found no sample to validate on in {self.dataset!r}",
                *describe_skipped(trial.skipped, 2),
            ]
            if self.settings.root and not self.settings.validation_root:
                lines.append("root is for the training data alone; the validation data has validation_root")
            raise ValueError("\n".join(lines))

    def score(self, model: Recogniser) -> Evaluation:
        share = self._evaluate(model, range(self.ranks.rank, len(self.dataset), self.ranks.count))
        return reduce(operator.add, self.ranks.gather(share))

    def _evaluate(self, model: Recogniser, indices: Sequence[int]) -> Evaluation:
        protocol, capture = self.settings.protocol, self.settings.capture
        return evaluate(model, self.dataset, protocol=protocol, indices=indices, capture=capture)


def is_due(settings: Settings, step: int, progress_before: float, progress: float) -> bool:
    """Whether to save and validate after `step`."""
    if progress >= 1 or step % (settings.validate_every or _MOST_STEPS_APART) == 0:
        return True
    passed = int(progress * _TIMES_A_RUN) > int(progress_before * _TIMES_A_RUN)
    return passed and bool(settings.validation) and settings.validate_every is None


def ranking(result: Evaluation) -> list[float]:
    return [result.total.accuracy, result.total.one_minus_ned]


def summary(step: int, result: Evaluation) -> str:
    total, papers = result.total, result.total_36
    line = f"Step {step:,}: {total.accuracy:.2f}% of {total.samples:,} validation samples are right"
    if papers.samples and papers != total:
        line += f" ({papers.accuracy:.2f}% under protocol 36)"
    return f"{line}, and the character error rate is {total.character_error_rate:.2f}%"


def comparison(position: Position, folder: RunFolder) -> list[str]:
    """How the result compares with the start."""
    if position.best is None or position.latest is None:
        return []
    start = f"{position.first[0]:.2f}% at the start, " if position.first else ""
    when = "" if position.best_step is None else f" (step {position.best_step:,})"
    lines = [f"Validation: {start}{position.best[0]:.2f}% at best{when}, and {position.latest[0]:.2f}% last."]
    if position.best_step == 0:
        return [
            *lines,
            f"Training did not improve on its start, so {folder.best} holds the starting weights.",
        ]
    return [*lines, f"The best model is {folder.best}"]
