"""Accuracy on photos and on plates: `FASTMSF_DATA=... python -m bench.scenes [MODEL]`."""

import argparse
import json
import os
import random
from collections import Counter
from pathlib import Path

import fastmsf
from fastmsf.evaluation import PROTOCOLS

from . import accuracy

PLATE = "[A-Z]{3}-?[0-9]{4}"
_SHORTEST_WORD = 3
normalise = PROTOCOLS["36"].normalise


def scenes(data):
    """Each photo's path, and its legible words with their polygons."""
    records = map(json.loads, (data / "scenes/gt.jsonl").read_text(encoding="utf-8").splitlines())
    return {
        str(data / "scenes" / each["image"]): [
            word for word in each["words"] if normalise(word["text"] or "")
        ]
        for each in records
    }


def words_of(texts):
    words = (normalise(word) for text in texts for word in text.split())
    return Counter(word for word in words if len(word) >= _SHORTEST_WORD)


def f_score(photos, found, threshold):
    """In percent. Words match anywhere in their photo. `found` has (text, confidence) pairs."""
    right = total = 0
    for words, pairs in zip(photos.values(), found, strict=True):
        truth = words_of(word["text"] for word in words)
        given = words_of(text for text, confidence in pairs if confidence >= threshold)
        right, total = right + (truth & given).total(), total + truth.total() + given.total()
    return 200 * right / total


def best_f_score(photos, found):
    """The best F-score, and the threshold on confidence that gives it."""
    return max((f_score(photos, found, step / 20), step / 20) for step in range(20))


def find_text(reader, photos):
    return [[(each.text, each.word_confidence) for each in reader.read_photo(path)] for path in photos]


def region_accuracy(reader, photos):
    """Each polygon starts from a random point and runs in a random direction, so its order is no hint."""
    chance, right = random.Random(0), []
    for path, words in photos.items():
        rings = [word["polygon"][:: chance.choice([1, -1])] for word in words]
        rings = [ring[(start := chance.randrange(len(ring))) :] + ring[:start] for ring in rings]
        readings = reader.read_photo(path, regions=rings)
        right += [
            normalise(each.text) == normalise(word["text"])
            for each, word in zip(readings, words, strict=True)
        ]
    return 100 * sum(right) / len(right)


def plate_accuracy(reader, data, **options):
    """Letters and digits are compared, and O is not 0."""
    folder = data / "codes/plates_brazil"
    rows = [line.split("\t") for line in (folder / "gt.txt").read_text(encoding="utf-8").splitlines()]
    readings = reader.read([folder / name for name, _ in rows], **options)
    pairs = zip(readings, rows, strict=True)
    return 100 * sum(normalise(each.text) == normalise(label) for each, (_, label) in pairs) / len(rows)


def measure(reader, data):
    photos = scenes(data)
    found = find_text(reader, photos)
    return {
        "Words, from the photos' own polygons": region_accuracy(reader, photos),
        "Whole photos, F-score at the best threshold": best_f_score(photos, found)[0],
        "Whole photos, F-score with no threshold": f_score(photos, found, 0),
        "Plates": plate_accuracy(reader, data),
        f"Plates, with the pattern `{PLATE}`": plate_accuracy(reader, data, pattern=PLATE),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="bundled")
    parser.add_argument("--save", action="store_true", help=f"keep the figures in {accuracy.RESULTS.name}")
    given = parser.parse_args()
    figures = measure(fastmsf.Reader(given.model), Path(os.environ["FASTMSF_DATA"]))
    for title, figure in figures.items():
        print(f"{title}: {figure:.1f}")
    if given.save:
        accuracy.save({given.model: accuracy.saved()[given.model] | {"scenes": figures}})
