"""Saved results as tables and a plot: python -m bench.report [RESULTS.jsonl ...]

It puts bench/results into the docs. The files that are named first replace the topics that they hold.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

from . import accuracy

ROOT = Path(__file__).parents[1]
FLOOR = ROOT / "bench/results/floor.json"
_BLOCK = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def read(*files):
    """The newest record of each case on each machine."""
    records = [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    return list({(each["topic"], each["hardware"], each["case"]): each for each in records}.values())


def saved():
    return read(*sorted(ROOT.glob("bench/results/*.jsonl")))


def save(records):
    """Each topic replaces all that was saved of it on that hardware, so that no renamed case stays behind."""
    measured = {(each["topic"], each["hardware"]) for each in records}
    files = defaultdict(str)
    for each in [each for each in saved() if (each["topic"], each["hardware"]) not in measured] + records:
        files["-".join(re.findall(r"\w+", each["hardware"].split(" (")[0].lower()))] += (
            json.dumps(each) + "\n"
        )
    for name, text in files.items():
        (ROOT / f"bench/results/{name}.jsonl").write_text(text, encoding="utf-8")


def floor_table():
    lines = ["| Part | Launches | MB an image | MFLOP an image | Floor, µs an image |", "| --- " * 5 + "|"]
    for model, parts in json.loads(FLOOR.read_text(encoding="utf-8")).items():
        rows = sorted(parts.items(), key=lambda part: -part[1][3])
        for name, row in [(f"**{model}**", map(sum, zip(*parts.values(), strict=True))), *rows]:
            lines.append("| {} | {} | {:.2f} | {:,.0f} | {:.2f} |".format(name, *row))
    return "\n".join(lines) + "\n\n"


def tables(records):
    """Markdown for each topic, with a table for each machine."""
    groups, text = defaultdict(list), defaultdict(str)
    for record in records:
        groups[record["topic"], record["hardware"]].append(record)
    for (topic, hardware), group in groups.items():
        versions = ", ".join(f"{name} {number}" for name, number in group[0]["versions"].items())
        rows = [row for record in group for row in _rows(record)]
        columns = [name for name in rows[0] if any(row[name] for row in rows)]
        lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
        text[topic] += (
            f"{hardware}; {versions}.\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"
        )
    return text


def _rows(record):
    ours = next(iter(record["contenders"].values()))
    for name, row in record["contenders"].items():

        def ratio(key, row=row):
            return f"{row[key] / ours[key]:.2f}×" if row is not ours and key in row and key in ours else ""

        def gain(key, row=row):
            times = [
                each[key] for each in record["contenders"].values() if each.get("baseline") and key in each
            ]
            return f"{min(times) / ours[key]:.2f}×" if row is ours and times and key in ours else ""

        rate = record["images"] and row.get("wall_ms") and 1e3 * record["images"] / row["wall_ms"]
        yield {
            "Case": record["case"] if row is ours else "",
            "Contender": name,
            "Time, ms": row.get("failure") or _figure(row["wall_ms"]),
            "Relative time": ratio("wall_ms"),
            "Gain over the best baseline": gain("wall_ms"),
            "Device time, ms": _figure(row.get("device_ms")),
            "Relative device time": ratio("device_ms"),
            "Gain in device time": gain("device_ms"),
            "Images/s": _figure(rate),
            "Accuracy %": _figure(row.get("accuracy")),
            "Peak MB": _figure(row.get("peak_mb")),
            "Held MB": _figure(row.get("held_mb")),
            "A worker's growth, MB": _figure(row.get("worker_mb")),
            "Launches": _figure(row.get("launches")),
        }


def _figure(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def pages():
    """The text of each page of the docs, with its generated blocks up to date."""
    text = tables(saved()) | accuracy.tables() | {"floor": floor_table()}
    return {
        page: _BLOCK.sub(
            lambda found: f"{found[1]}\n{text[found[2]]}{found[3]}", page.read_text(encoding="utf-8")
        )
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    }


def plot_scaling(records, path):
    from matplotlib.figure import Figure

    lines = defaultdict(list)
    for record in records:
        if record["topic"] == "scaling":
            for name, row in record["contenders"].items():
                if "wall_ms" in row:
                    cells = int(re.search(r"n=(\d+)", record["case"])[1])
                    lines[f"{name}: {record['hardware']}"].append(
                        (cells, row.get("device_ms", row["wall_ms"]))
                    )
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="cells", ylabel="ms, forward and backward", title="self_relation")
    for label, points in lines.items():
        axes.loglog(*zip(*sorted(points), strict=True), marker="o", label=label)
    axes.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    save(read(*map(Path, sys.argv[1:])))
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
    plot_scaling(saved(), ROOT / "docs/images/scaling.png")
