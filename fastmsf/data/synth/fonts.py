"""Finding fonts, and what each one can truthfully draw."""

import io
import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from fontTools.agl import toUnicode
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont

from ..._plumbing.files import StrPath
from .scripts import can_shape

FONT_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc")
PROBE_SIZE = 48


@dataclass(frozen=True, eq=False)
class Font:
    path: Path | None  # None is the font inside Pillow
    symbols: frozenset[str]  # those of the wanted symbols that it has and can shape
    stroke: float  # the width of a stroke, in ems
    weight: float  # how often it is chosen for a sign
    print_weight: float  # and for a document


def font_file(path: Path | None) -> Path | io.BytesIO:
    return path or io.BytesIO(ImageFont.load_default(PROBE_SIZE).font_bytes)  # type: ignore[union-attr]


def open_face(path: Path | None, size: int, shaping: bool = False) -> ImageFont.FreeTypeFont:
    layout = ImageFont.Layout.RAQM if shaping else ImageFont.Layout.BASIC
    return ImageFont.FreeTypeFont(font_file(path), size, layout_engine=layout)


def load_fonts(given: StrPath | Iterable[StrPath] | None, wanted: frozenset[str]) -> list[Font]:
    """The fonts in the given files and folders, or Pillow's own for None."""
    if given is None:
        return [inspect_font(None, wanted)]
    fonts: list[Font] = []
    for path in map(Path, [given] if isinstance(given, str | os.PathLike) else given):
        if not path.exists():
            raise FileNotFoundError(f"no font file or folder at {path}")
        fonts += inspect_folder(path, wanted) if path.is_dir() else [inspect_font(path.absolute(), wanted)]
    if not fonts:
        raise ValueError("the list of fonts is empty; pass None for the built-in font")
    return [font for font in fonts if font.symbols]


def inspect_folder(folder: Path, wanted: frozenset[str]) -> list[Font]:
    """Every font under `folder`. A system's folder holds some that cannot be used, so those only warn."""
    fonts, problems = [], []
    for path in sorted(folder.absolute().rglob("*")):
        if path.suffix.lower() in FONT_SUFFIXES and not path.name.startswith(".") and path.is_file():
            try:
                fonts.append(inspect_font(path, wanted))
            except ValueError as error:
                problems.append(str(error))
    if not fonts:
        raise ValueError(problems[0] if problems else f"{folder} holds no fonts ({', '.join(FONT_SUFFIXES)})")
    for problem in problems:
        warnings.warn(f"left out a font: {problem}", stacklevel=4)
    return fonts


def inspect_font(path: Path | None, wanted: frozenset[str]) -> Font:
    try:
        face = open_face(path, PROBE_SIZE)
        with TTFont(font_file(path), fontNumber=0, lazy=True) as tables:
            names = tables.getBestCmap() or {}
            symbols = frozenset() if is_symbol_font(names) else wanted.intersection(map(chr, names))
            rules = tables["GSUB"].table.ScriptList if "GSUB" in tables else None
            scripts = frozenset(record.ScriptTag for record in rules.ScriptRecord) if rules else frozenset()
        symbols = frozenset(symbol for symbol in symbols if can_shape(symbol, scripts))
        if wanted.issuperset("NHDRA") and symbols.issuperset("nhdra") and lacks_lower_case(face):
            symbols = frozenset(symbol for symbol in symbols if not symbol.islower())
        probe = [symbol for symbol in "HEno25" if symbol in symbols] or sorted(symbols)[-6:]
        stroke = stroke_width(face, "".join(probe))
        monospaced = face.getlength("i") == face.getlength("m")
    except Exception as error:  # fontTools raises many unrelated types on a damaged file
        raise ValueError(f"{path} is not a usable TrueType or OpenType font: {error}") from error
    # Signs favour bold, upright faces.
    slanted = re.search("Ital|Obli", f"{face.getname()[1]} {path.name if path else ''}")
    weight = float(np.interp(stroke, [0.03, 0.06, 0.1, 0.15, 0.2], [0.3, 0.8, 1.3, 1.3, 0.8]))
    # Documents favour regular weights, and tills and typewriters have one width for all letters.
    print_weight = float(np.interp(stroke, [0.025, 0.045, 0.085, 0.12, 0.17], [0.3, 1, 1, 0.45, 0.05]))
    share = 0.45 if slanted else 1
    return Font(
        path,
        symbols,
        stroke,
        weight * share * (0.5 if monospaced else 1),
        print_weight * share * (5 if monospaced else 1),
    )


def is_symbol_font(glyph_names: dict[int, str]) -> bool:
    """Whether the glyph for "a" is named as something else, such as a dingbat or an alpha."""
    return toUnicode(glyph_names.get(ord("a"), ""), isZapfDingbats=True) not in ("", "a", "A")


def lacks_lower_case(face: ImageFont.FreeTypeFont) -> bool:
    """Whether lower-case letters are drawn as capitals, large or small: then no letter has an ascender."""
    short, tall = (-face.getbbox(letters, anchor="ls")[1] for letters in ("nra", "hd"))
    return short > 0.94 * tall


def stroke_width(face: ImageFont.FreeTypeFont, text: str) -> float:
    """Twice the ink's area over the length of its outline, in ems."""
    ink = np.pad(np.asarray(render(face, text)[0], np.float32), 1)
    outline = np.hypot(np.diff(ink, axis=0)[:, 1:], np.diff(ink, axis=1)[1:]).sum()
    return float(2 * ink.sum() / max(float(outline), 1) / face.size)


def render(face: ImageFont.FreeTypeFont, text: str, smooth: bool = True) -> tuple[Image.Image, int, int]:
    """The text's ink, cropped, and its left and top from the start of the baseline. Empty if it has none."""
    left, top, right, bottom = map(int, face.getbbox(text, "L" if smooth else "1", anchor="ls"))
    canvas = Image.new("L", (right - left, bottom - top))
    pen = ImageDraw.Draw(canvas)
    pen.fontmode = "L" if smooth else "1"
    pen.text((-left, -top), text, 255, face, anchor="ls")
    box = canvas.getbbox() or (0, 0, 0, 0)
    return canvas.crop(box), left + box[0], top + box[1]
