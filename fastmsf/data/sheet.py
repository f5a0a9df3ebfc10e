"""A contact sheet: many crops and their captions in one picture."""

from collections.abc import Iterable
from pathlib import Path

from PIL import ExifTags, Image, ImageDraw, ImageFont

from .._plumbing.files import StrPath, replacing
from .._plumbing.outputs import signature
from .._plumbing.text import printable
from ..images import Picture, open_image

_CROP = (176, 56)
_CAPTION_HEIGHT = 20
_GAP = 8
_PAPER = (240, 240, 240)


def contact_sheet(
    samples: Iterable[tuple[Picture, str]], *, columns: int = 8, font: StrPath | None = None
) -> Image.Image:
    """Draw (picture, caption) pairs in rows, each crop in its own proportions.

    The built-in font covers ASCII only; give a `font` file for captions in other scripts.
    """
    if columns < 1:
        raise ValueError(f"columns must be at least 1, but got {columns}")
    try:
        face = ImageFont.truetype(font, 13) if font else ImageFont.load_default(13)
    except OSError as error:
        raise OSError(f"cannot read the font {font}: {error}") from None
    cells = [_cell(open_image(picture), caption, face) for picture, caption in samples]
    if not cells:
        raise ValueError("there are no images to draw")
    columns = min(columns, len(cells))
    across, down = cells[0].width + _GAP, cells[0].height + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, -(-len(cells) // columns) * down + _GAP), _PAPER)
    for at, cell in enumerate(cells):
        sheet.paste(cell, (_GAP + at % columns * across, _GAP + at // columns * down))
    return sheet


def picture_format(path: Path) -> str:
    """Pillow's name for the format that this file name asks for."""
    if (name := Image.registered_extensions().get(path.suffix.lower())) not in Image.SAVE:
        raise ValueError(f"cannot write a picture to {path}; end its name with .png or .jpg")
    return str(name)


def save_picture(image: Image.Image, path: Path, command: str) -> None:
    """Write the whole picture or nothing, signed so that `command` may replace it later."""
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = signature(command)
    with replacing(path) as temporary:
        image.save(temporary, picture_format(path), exif=exif, comment=signature(command))


def fit_within(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """The image scaled to fit `size` (width, height) in its own proportions."""
    scale = min(size[0] / image.width, size[1] / image.height)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def _cell(
    image: Image.Image, caption: str, face: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> Image.Image:
    cell = Image.new("RGB", (_CROP[0], _CROP[1] + _CAPTION_HEIGHT), _PAPER)
    crop = fit_within(image, _CROP)
    cell.paste(crop, (0, _CROP[1] - crop.height))
    ImageDraw.Draw(cell).text((0, _CROP[1] + 2), printable(caption[:60]), "black", face)
    return cell
