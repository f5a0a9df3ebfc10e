"""Read drawn words and lines with the bundled model, then fine-tune it on mirrored numbers: make demo"""

from pathlib import Path

from PIL import Image

import fastmsf
from fastmsf.data.synth import SyntheticWords
from fastmsf.data.synth.kinds import SHARES
from fastmsf.pictures import draw_readings

OUT = Path("out/demo")


def say(line: str) -> None:
    print(line, flush=True)


def drawn(source: SyntheticWords, count: int, width: int) -> tuple[list, list[str]]:
    pixels, labels = source.batch(0, count, (48, width), channels=3, any_width=True)
    return list(pixels), labels


def only(kind: str, seed: int) -> SyntheticWords:
    symbols = fastmsf.charset.PRINTABLE + " "
    return SyntheticWords(symbols, max_length=200, seed=seed, kinds=dict.fromkeys(SHARES, 0) | {kind: 1})


def mirrored_numbers(count: int, seed: int) -> tuple[list, list[str]]:
    """Labelled from left to right, as the mirror shows them."""
    source = SyntheticWords(words=[str(number) for number in range(100, 1000)], verbatim=True, seed=seed)
    pixels, labels = source.batch(0, count)
    return [Image.fromarray(each[0].flip(1).numpy()) for each in pixels], [label[::-1] for label in labels]


def show(reader: fastmsf.Reader, pictures: list, labels: list[str]) -> list[fastmsf.Reading]:
    readings = reader.read(pictures)
    for label, reading in zip(labels, readings, strict=True):
        say(f"  {label:<44} reads as {reading.text:<44} {reading.confidence:.2f}")
    return readings


def main(minutes: float = 0.6) -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    reader = fastmsf.Reader("bundled")
    say("The bundled model, on drawn lines, and on straight and curved words:")
    lines, line_labels = drawn(only("print", 1), 3, 600)
    words, word_labels = drawn(only("sign", 1), 8, 150)
    readings = show(reader, lines + words, line_labels + word_labels)
    draw_readings(reader, lines + words, readings).save(OUT / "readings.png")
    say(f"{OUT / 'readings.png'} shows how it read them.\n\nIt has never seen numbers in a mirror:")
    unseen = mirrored_numbers(6, seed=1)
    show(reader, *unseen)

    folder = OUT / "mirrored"
    folder.mkdir(exist_ok=True)
    pictures, labels = mirrored_numbers(2000, seed=2)
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}.png")
    rows = [f"{number}.png\t{label}\n" for number, label in enumerate(labels)]
    (folder / "gt.txt").write_text("".join(rows), encoding="utf-8")
    tuned = fastmsf.train(
        data=folder,
        init="bundled",
        minutes=minutes,
        out=OUT / "run",
        overwrite=True,
        on_progress=lambda status: say(f"  {status.progress:.0%} done, loss {status.loss:.2f}"),
        say=say,
    )
    say("\nAfter fine-tuning:")
    show(fastmsf.Reader(tuned), *unseen)


if __name__ == "__main__":
    main()
