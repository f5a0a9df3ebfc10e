"""Small models and legible words for tests."""

import torch
from PIL import Image, ImageDraw, ImageFont

from fastmsf.images import Preprocessing, open_image
from fastmsf.models import ARCHITECTURES

SMALL = {"size": "tiny", "image_size": (16, 32), "max_length": 8}
WORDS = ["HOTEL", "Exit", "2049", "Bakery", "open", "STREET", "Market", "cafe"]


def small_model(architecture="msfarn", *args, **options):
    """With a rectifier that moves pixels, since a zero head would zero every gradient before it."""
    model = ARCHITECTURES[architecture](*args, **SMALL | options)
    if "rectifier" in model.parts():
        torch.nn.init.normal_(model.msfn.head.weight, std=0.3)
        model.msfn.features[0].norm.num_batches_tracked += 1  # as if it had learnt that
    return model


def random_images(model, count):
    return torch.rand(count, model.channels, *model.image_size, device=model.device) * 2 - 1


def draw_word(text):
    font = ImageFont.load_default(32)
    left, top, right, bottom = font.getbbox(text)
    image = Image.new("RGB", (right - left + 8, bottom - top + 8), "ivory")
    ImageDraw.Draw(image).text((4 - left, 4 - top), text, "navy", font)
    return image


def draw_photo_of(places):
    """Each word with its top left corner at (x, y)."""
    photo = Image.new("RGB", (400, 240), "ivory")
    for word, place in places.items():
        photo.paste(draw_word(word), place)
    return photo


def write_words(folder, words=WORDS):
    """A `gt.txt` data set of these words."""
    (folder / "images").mkdir(parents=True)
    for index, word in enumerate(words):
        draw_word(word).save(folder / f"images/{index}.png")
    lines = [f"images/{index}.png\t{word}\n" for index, word in enumerate(words)]
    (folder / "gt.txt").write_text("".join(lines), encoding="utf-8")
    return folder


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0, check_stride=False)


def load_pixels(picture, image_size, channels):
    return Preprocessing(image_size, channels).resize(open_image(picture)).transpose(2, 0, 1)
