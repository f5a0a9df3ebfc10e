"""Can the confidence be trusted? Reads clean crops of each hard kind, drawn without the synthesiser.

    python -m bench.fresh_crops FONTS SEGMENT_FONTS [MODEL] [--save]

Both are folders of fonts that the model was not trained on.
"""

import argparse
import string
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont, ImageOps

import fastmsf

from . import accuracy

CROPS, SURE = 100, 0.9
WORDS = "river station garden coffee market hotel exit sale open bakery school window yellow ticket bridge"
ACCENTED = "café Müller año São żółty příliš Göteborg crème naïve façade Łódź Straße hétfő çarşı Kraków être"


def draw(text, font, ink="black", ground="white", margin=6, **options):
    left, top, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, font, **options)
    image = Image.new("RGB", (round(right - left) + 2 * margin, round(bottom - top) + 2 * margin), ground)
    ImageDraw.Draw(image).text((margin - left, margin - top), text, ink, font, **options)
    return image


def dot_matrix(text, font):
    coarse = draw(text, font.font_variant(size=13), margin=1).convert("L")
    image = Image.new("L", (5 * coarse.width, 5 * coarse.height), 225)
    for y, x in 5 * np.argwhere(np.asarray(coarse) < 160):
        ImageDraw.Draw(image).ellipse((x, y, x + 4, y + 4), 30)
    return image


def crop_of(kind, random, font, segment_font):
    """A picture and its text."""

    def digits(count):
        return "".join(random.choices(string.digits, k=count))

    word = random.choice((str.upper, str.capitalize, str.lower))(random.choice(WORDS.split()))
    number = f"{random.randint(1, 999)}{random.choice('..,')}{digits(2)}"
    match kind:
        case "Blank margins":
            return ImageOps.expand(
                draw(word, font), (random.randint(0, 300), 0, random.randint(100, 300), 0), "white"
            ), word
        case "Dot matrix":
            text = f"{random.randint(1, 28):02}/{random.randint(1, 12):02}/{digits(2)}"
            return dot_matrix(text, font), text
        case "Equal brightness":
            return draw(word, font, (255, 0, 0), (0, 130, 0)), word
        case "Seven segments":
            text = random.choice((digits(4), f"{digits(2)}.{digits(1)}", f"{digits(4)}.{digits(2)}"))
            return draw(text, segment_font, (20, 30, 20), (170, 190, 160), 9), text
        case "Upside down":
            return draw(word, font).rotate(180), word
        case "Letters in a column":
            return draw("\n".join(word.upper()), font, align="center"), word.upper()
        case "Two rows":
            letters, numbers = "".join(random.choices(string.ascii_uppercase, k=3)), digits(4)
            return draw(f"{letters}\n{numbers}", font, align="center"), letters + numbers
        case "No text":
            grain = np.random.default_rng(random.getrandbits(32)).normal(0, random.uniform(0, 8), (40, 160))
            return (random.randint(30, 225) + grain).clip(0, 255).astype(np.uint8), ""
    street = random.choice(("Road", "St.", "Lane"))
    text = {
        "Decimal points": number + random.choice(("", "%")),
        "Lone signs": random.choice("*/+=#%&?@$"),
        "Long digits": digits(random.randint(14, 20)),
        "Accents": random.choice(ACCENTED.split()),
        "Prices": random.choice(("€{}", "${}", "£{}", "{} €", "2 {}")).format(number),
        "Addresses": f"{random.randint(1, 999)} {word.capitalize()} {street}, {digits(5)}",
    }[kind]
    return draw(text, font), text


@cache
def symbols_of(path):
    with TTFont(path, lazy=True) as tables:
        return frozenset(map(chr, tables.getBestCmap()))


def legible_crop_of(kind, random, fonts, segment_fonts):
    """Draws again if the font lacks a symbol, since the picture would then not show its text."""
    while True:
        font = random.choice(fonts)
        image, text = crop_of(kind, random, font, random.choice(segment_fonts))
        if symbols_of(font.path).issuperset(text):
            return image, text


KINDS = (
    *("Blank margins", "Decimal points", "Dot matrix", "Equal brightness", "Lone signs", "Long digits"),
    *("Seven segments", "Upside down", "Accents", "Prices", "Addresses", "Letters in a column", "Two rows"),
    "No text",
)


def measure(reader, fonts, segment_fonts, count=CROPS, on_wrong=lambda *_: None):
    """For each kind, the percentages that are read exactly, and that are wrong but sure."""
    figures = {}
    for kind in KINDS:
        random = Random(kind)
        drawn = [legible_crop_of(kind, random, fonts, segment_fonts) for _ in range(count)]
        readings = reader.read([image for image, _ in drawn])
        wrong = [(text, got) for (_, text), got in zip(drawn, readings, strict=True) if got.text != text]
        for text, got in wrong:
            on_wrong(kind, text, got)
        sure = sum(got.confidence >= SURE for _, got in wrong)
        figures[kind] = [100 * (count - len(wrong)) / count, 100 * sure / count]
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs=2, type=Path)
    parser.add_argument("model", nargs="?", default="bundled")
    parser.add_argument("--save", action="store_true", help=f"keep the figures in {accuracy.RESULTS.name}")
    parser.add_argument("--mistakes", action="store_true", help="print each wrong reading")
    given = parser.parse_args()
    fonts = [
        [ImageFont.truetype(path, 36) for path in sorted(each.glob("*.[ot]tf"))] for each in given.folders
    ]

    def show(kind, text, got):
        if given.mistakes:
            print(f"{kind}: {text!r} read as {got.text!r} at {got.confidence:.2f}")

    figures = measure(fastmsf.Reader(given.model), *fonts, on_wrong=show)
    for kind, (right, sure) in figures.items():
        print(f"{kind:<20} {right:3.0f}% right, {sure:.0f}% wrong at {SURE} or more")
    if given.save:
        accuracy.save({given.model: accuracy.saved()[given.model] | {"fresh": figures}})


if __name__ == "__main__":
    main()
