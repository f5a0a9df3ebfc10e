"""The accuracy that examples/results_table.py saves, as the tables of the README and the model card."""

import json
from collections import defaultdict
from pathlib import Path

RESULTS = Path(__file__).parent / "results/accuracy.json"
PEER = "RapidOCR"
DEFAULT_WAY = "Default"

_TITLES = {"iiit5k": "IIIT5K", "svt": "SVT", "ic15": "IC15", "cute80": "CUTE80"}
_PUBLISHED = {
    "MSFARN, as its paper reports": {"ic15": 71.8, "cute80": 75.6},
    "MSRN, as its authors report": {"iiit5k": 91.9, "svt": 89.7, "ic15": 78.1},
}


def saved():
    """A record for each reader, by name."""
    return json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}


def save(records):
    RESULTS.write_text(json.dumps(saved() | records, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def tables(records=None):
    """Markdown for each topic. Options and confidence are those of the bundled model, or else the first."""
    records = saved() if records is None else records
    if not (ours := sorted((name for name in records if name != PEER), key=lambda name: name != "bundled")):
        return {}
    readers = {f"fastmsf `{name}`": records[name] for name in ours}
    if PEER in records:
        readers[f"{PEER} {records[PEER]['version']}"] = records[PEER]
    main = records[ours[0]]
    words = {name: record["words"][DEFAULT_WAY] for name, record in readers.items()}
    characters = {name: record["characters"] for name, record in readers.items()}
    summary = {
        name: {title: words[name].get(title) for title in _TITLES}
        | {
            f"{kind.title()}, characters": record["characters"].get(f"All {kind}")
            for kind in ("lines", "codes")
        }
        for name, record in readers.items()
    }
    confidence = {
        threshold: {"Crops kept, %": kept, "Of those, right, %": right}
        for threshold, (kept, right) in main["confidence"].items()
    }
    fresh = defaultdict(dict)
    for name in ours:
        for kind, (right, sure) in records[name].get("fresh", {}).items():
            fresh[kind] |= {f"`{name}` exact, %": right, f"`{name}` wrong at 0.9 or more, %": sure}
    remarks = (
        f"A right reading is more confident than a wrong one in {main['separation']:.1f}% of pairs. "
        f"Any text that is read in a blank crop scores {main['blank']:.3f} at most, "
        f"and in noise {main['noise']:.3f}.\n\n"
    )
    return {
        "accuracy_summary": _table("Correct, %", summary | _PUBLISHED),
        "accuracy_words": _table("Words right, %", words),
        "accuracy_options": _table("Words right, %", main["words"]),
        "accuracy_characters": _table("Characters right, %", characters),
        "accuracy_plates": _table(
            "Plates right, %", {name: each["plates"] for name, each in readers.items()}
        ),
        "accuracy_confidence": _table("Confidence at least", confidence) + remarks,
        "accuracy_fresh": _table("Fresh crops", fresh),
        "accuracy_scenes": _table(
            "Task", {task: {"Correct, %": right} for task, right in main.get("scenes", {}).items()}
        ),
    }


def _table(corner, rows):
    used = dict.fromkeys(name for row in rows.values() for name, value in row.items() if value is not None)
    if not used:
        return ""
    columns = [name for name in _TITLES if name in used] + [name for name in used if name not in _TITLES]
    lines = [[corner, *(_TITLES.get(name, name) for name in columns)], ["---"] * (len(columns) + 1)]
    for title, row in rows.items():
        lines.append([title, *("" if row.get(name) is None else f"{row[name]:.1f}" for name in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"
