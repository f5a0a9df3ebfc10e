"""Looking into a run's folder."""

import json


def logged(run, key):
    rows = map(json.loads, (run["out"] / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row[key]) for row in rows if key in row]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}
