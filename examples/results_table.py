"""Measure a model's accuracy, print the tables, and with --save keep the figures for the manual.

FOLDER holds sets of words in `test/`, and perhaps sets in `lines/` and `codes/`; without `test/`, it holds
the sets of words itself. A set with `lexicon_50.txt` and `gt_original.txt` is also scored with its lists.
"""

import argparse
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fastmsf
from fastmsf.evaluation import Outcome, evaluate
from fastmsf.export.shipped import checkpoint_digest

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench import accuracy

WAYS = {
    "`--no-second-look`": {"second_look": False},
    "`--no-second-look --no-turn --decoder ctc`": {"second_look": False, "turn": False, "decoder": "ctc"},
    "`--lexicon full`": {"lexicon": "full"},
}
PATTERNS = {"plates_brazil": "[A-Z]{3}[- ]?[0-9]{4}"}
THRESHOLDS = (0, 0.3, 0.5, 0.8, 0.95)


class RapidRecogniser:
    """RapidOCR's recogniser with the weights in its package, as `evaluate` wants a model."""

    charset = ""

    def __init__(self):
        import rapidocr

        weights = next(Path(rapidocr.__file__).parent.glob("models/*_rec_*.onnx"))
        settings = {"Rec.model_path": str(weights), "EngineConfig.onnxruntime.enable_cpu_mem_arena": True}
        self.recognise = rapidocr.RapidOCR(params=settings)._load_rec_model()

    def read(self, images):
        from rapidocr.ch_ppocr_rec import TextRecInput

        result = self.recognise(TextRecInput([np.array(image.convert("RGB"))[..., ::-1] for image in images]))
        return [fastmsf.Reading(text, score) for text, score in zip(result.txts, result.scores, strict=True)]


def by_set(result, figure=lambda tally: tally.accuracy, total="All"):
    tallies = {score.name: score.tally for score in result.sets} | {total: result.total}
    return {name: round(figure(each), 2) for name, each in tallies.items()}


def lines_and_codes(reader, folder):
    """Characters right in each set, and whole plates right."""
    characters, plates = {}, {}
    for kind in ("lines", "codes"):
        if sets := [path for path in sorted(folder.glob(f"{kind}/*/")) if not path.name.endswith("_train")]:
            result = evaluate(reader, sets, protocol=kind)
            characters |= by_set(result, lambda tally: 100 - tally.character_error_rate, f"All {kind}")
            plates |= {name: right for name, right in by_set(result).items() if name.startswith("plates")}
    return {"characters": characters, "plates": plates}


def confidence_figures(reader, samples):
    scored = [sample for sample in samples if isinstance(sample, Outcome)]
    confidences, right = np.array([(each.confidence, each.truth == each.guess) for each in scored]).T
    table = {
        str(threshold): [round(100 * kept.mean(), 2), round(100 * right[kept].mean(), 2)]
        for threshold in THRESHOLDS
        if (kept := confidences >= threshold).any()
    }
    surer = confidences[right == 1][:, None] > confidences[right == 0]
    junk = {
        "blank": [np.full((32, 100), level, np.uint8) for level in range(0, 256, 5)],
        "noise": list(np.random.default_rng(0).integers(0, 256, (100, 32, 100), np.uint8)),
    }
    surest = {
        name: round(max((each.confidence for each in reader.read(crops) if each.text), default=0), 4)
        for name, crops in junk.items()
    }
    return {"confidence": table, "separation": round(100 * surer.mean(), 2), **surest}


def measure(model, folder, words, quick):
    reader, samples = fastmsf.Reader(model), []
    ways = {accuracy.DEFAULT_WAY: by_set(evaluate(reader, words, protocol=36, on_sample=samples.append))}
    record = {"words": ways, **lines_and_codes(reader, folder), **confidence_figures(reader, samples)}
    for title, options in {} if quick else WAYS.items():
        try:
            ways[title] = by_set(evaluate(reader, words, protocol=36, **options))
        except ValueError as error:  # such as a model without a CTC head
            print(f"{title}: {error}", file=sys.stderr)
    for lists in () if quick else sorted(words.glob("*/lexicon_50.txt")):
        result = evaluate(reader, lists.with_name("gt_original.txt"), protocol=36, lexicon=lists)
        ways.setdefault("50 words an image", {})[lists.parent.name] = round(result.total.accuracy, 2)
    for name in PATTERNS.keys() & record["plates"].keys():
        result = evaluate(
            reader.with_options(pattern=PATTERNS[name]), folder / "codes" / name, protocol="codes"
        )
        record["plates"][f"{name}, with its pattern"] = round(result.total.accuracy, 2)
    return record | {"sha256": checkpoint_digest(model)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", nargs="?", default="bundled", help="a name, a checkpoint or an ONNX file")
    parser.add_argument("--quick", action="store_true", help="score the default options only")
    parser.add_argument("--save", action="store_true", help=f"keep the figures in {accuracy.RESULTS.name}")
    parser.add_argument(
        "--rapidocr", action="store_true", help="measure RapidOCR even if its figures are saved"
    )
    given = parser.parse_args()
    words = given.folder / "test" if (given.folder / "test").is_dir() else given.folder
    records = {Path(given.model).stem: measure(given.model, given.folder, words, given.quick)}
    measured = accuracy.saved().get(accuracy.PEER, {}).get("version")
    if given.rapidocr or (given.save and find_spec("rapidocr") and version("rapidocr") != measured):
        peer = RapidRecogniser()
        ways = {accuracy.DEFAULT_WAY: by_set(evaluate(peer, words, protocol=36))}
        records[accuracy.PEER] = {
            "words": ways,
            **lines_and_codes(peer, given.folder),
            "version": version("rapidocr"),
        }
    if given.save:
        accuracy.save(records)
    print(*accuracy.tables(None if given.save else records).values(), sep="", end="")


if __name__ == "__main__":
    main()
