"""A file with a row for every sample, scored or left out."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._plumbing.files import StrPath, replacing
from ..data.skipped import Skipped
from .scores import Outcome

_COLUMNS = ("set", "path", "label", "text", "correct", "one_minus_ned", "confidence", "left_out")
MARKS = (
    *(gap.join(f'"{name}"' for name in _COLUMNS) for gap in ",\t"),
    '"left_out": null}',
    '"confidence": null, "left_out": ',
)
"""What tells such a file from a user's: its header as it is written here, or its last key."""
_FORMULA_STARTS = ("=", "+", "-", "@", "'", "＝", "＋", "－", "＠")


@contextmanager
def sample_file(path: StrPath) -> Iterator[Callable[[Outcome | Skipped], None]]:
    """Yield an `on_sample` for `evaluate` that writes JSON Lines to a .jsonl, TSV to a .tsv, and else CSV.

    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    suffix = Path(path).suffix.lower()
    if suffix in (".json", ".xlsx", ".xls"):
        raise ValueError(f"cannot write {path}: per-sample results go to a .csv, .tsv or .jsonl file")
    encoding = "utf-8" if suffix == ".jsonl" else "utf-8-sig"  # Excel needs the mark to see UTF-8
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding=encoding, errors="replace", newline="") as stream,
    ):
        if suffix == ".jsonl":
            yield lambda sample: print(json.dumps(_record(sample), ensure_ascii=False), file=stream)
            return
        table = csv.writer(stream, delimiter="\t" if suffix == ".tsv" else ",", quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(_COLUMNS)
        yield lambda sample: table.writerow(map(_as_text, _record(sample).values()))


def _record(sample: Outcome | Skipped) -> dict[str, Any]:
    record: dict[str, Any] = dict.fromkeys(_COLUMNS) | {"path": sample.name}
    if isinstance(sample, Skipped):
        return record | {"left_out": f"{sample.reason}: {sample.detail}".removesuffix(": ")}
    return record | {
        "set": sample.set_name,
        "label": sample.label,
        "text": sample.text,
        "correct": sample.tally.correct,
        "one_minus_ned": round(sample.tally.one_minus_ned, 6),
        "confidence": round(sample.confidence, 6),
    }


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
