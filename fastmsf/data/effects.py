"""What light, a lens and a codec do to a picture, on whole float batches on any device.

Synthesis and augmentation share these. Images are (batch, channels, height, width) in [-1, 1]. Each
image's few settings are drawn on the host, so choosing which images get an effect never waits for a GPU.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from .._plumbing.devices import to_device

Values = NDArray[Any]
"""One value for each image, on the host."""

HOST = torch.device("cpu")


class Dice:
    """Draws one random value for each of `count` images."""

    def __init__(self, random: np.random.Generator, count: int) -> None:
        self.random, self.count = random, count

    def uniform(self, low: float | Values, high: float | Values) -> Values:
        return low + (high - low) * self.random.random(self.count)

    def log_uniform(self, low: float, high: float) -> Values:
        return np.exp(self.uniform(math.log(low), math.log(high)))

    def normal(self, deviation: float | Values) -> Values:
        """Normal values, cut off at 2.5 deviations."""
        return np.asarray(deviation * self.random.standard_normal(self.count).clip(-2.5, 2.5))

    def chance(self, probability: float | Values) -> Values:
        return self.random.random(self.count) < probability

    def sign(self) -> Values:
        return np.where(self.chance(0.5), 1.0, -1.0)

    def some(self, probability: float | Values) -> tuple[Values, "Dice"]:
        """The rows of a random share of the images, and dice for just those."""
        rows = np.flatnonzero(self.chance(probability))
        return rows, Dice(self.random, len(rows))


def each(values: Values, device: torch.device = HOST) -> Tensor:
    """Host values as a (batch, 1, 1, 1) tensor."""
    return to_device(torch.from_numpy(values.astype(np.float32).reshape(-1, 1, 1, 1)), device)


def pixel_centres(height: int, width: int, device: torch.device = HOST) -> tuple[Tensor, Tensor]:
    """The x (width,) and y (height, 1) of each pixel, where the picture's edges are at -1 and 1."""
    x, y = (torch.arange(1 - n, n, 2, device=device, dtype=torch.float32) / n for n in (width, height))
    return x, y[:, None]


def sample(images: Tensor, x: Tensor, y: Tensor, padding: str = "border") -> Tensor:
    """Read `images` at positions that broadcast to (batch, 1, height, width), in `pixel_centres` units."""
    # Building the pairs as complex numbers is several times faster than stacking on the last axis.
    grid = torch.view_as_real(torch.complex(x, y))[:, 0]
    return functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def spread(images: Tensor) -> Tensor:
    """Each image's deviation about its channels' means, (batch, 1, 1, 1): a measure of contrast."""
    centred = images - images.mean((2, 3), keepdim=True)
    return centred.square_().mean((1, 2, 3), keepdim=True).sqrt_()


def relight(images: Tensor, dice: Dice) -> Tensor:
    """Uneven light: a gradient, and a patch of shade or glare with a hard or a soft edge."""
    device = images.device
    x, y = pixel_centres(images.shape[2], images.shape[3], device)
    angle, hardness = dice.uniform(0, 2 * math.pi), dice.log_uniform(0.7, 12)
    edge = each(hardness * np.cos(angle), device) * (x - each(dice.uniform(-0.8, 0.8), device))
    edge = (edge + each(hardness * np.sin(angle) * 0.5, device) * y).sigmoid_()
    gradient = each(dice.normal(0.15), device) * x + (each(dice.normal(0.1), device) * y + 1)
    images = torch.addcmul(gradient - 1, images, gradient)
    glare = dice.chance(0.3)
    # Light that is added or taken away hides faint text first.
    strength = each(dice.uniform(0, 1.5), device) * spread(images).clamp_(max=0.35)
    return images.lerp_(each(np.where(glare, 1.0, -1.0), device), edge.mul_(strength))


def veil(images: Tensor, dice: Dice) -> Tensor:
    """Smooth reflections up to several times as strong as the text, as on a display's glass."""
    height, width = images.shape[2:]
    knots = dice.random.uniform(-1, 1, (dice.count, 1, 3, 2 + width // height)).astype(np.float32)
    light = functional.interpolate(
        to_device(torch.from_numpy(knots), images.device), (height, width), mode="bicubic"
    )
    contrast = spread(images) * each(dice.uniform(1, 6), images.device)
    return torch.addcmul(images, light, contrast).div_(contrast + 1)


def blur(
    images: Tensor, sigma: tuple[Values, Values], motion: tuple[Values, Values], ghost: Values, halo: Values
) -> Tensor:
    """A Gaussian blur and a straight smear, both (x, y) in pixels, then sharpening of strength `halo`.

    A shaking camera lingers at its path's ends: `ghost`, from 0 to 1, turns the smear into a double image.
    """
    height, width, device = images.shape[2], images.shape[3], images.device
    # The transform wraps round, so pad; these sizes also factor well.
    top, left = 4 + -height % 8 // 2, 8 + -(width + 16) % 32 // 2
    padded = functional.pad(images, (left, left + width % 2, top, top + height % 2), mode="replicate")
    across = torch.fft.rfftfreq(padded.shape[3], device=device, dtype=torch.float32)
    down = torch.fft.fftfreq(padded.shape[2], device=device, dtype=torch.float32)[:, None]

    def gaussian(deviation: Values, frequency: Tensor) -> Tensor:
        # The floor keeps products out of the denormal range, where a CPU crawls.
        return (each(-2 * (math.pi * deviation) ** 2, device) * frequency.square()).clamp_(min=-8).exp_()

    response = gaussian(sigma[0], across) * gaussian(sigma[1], down)
    sharpening = torch.addcmul(each(1 + halo, device), each(-halo, device), response.pow(3))
    phase = (each(math.pi * motion[0], device) * across + each(math.pi * motion[1], device) * down).abs_()
    phase.clamp_(min=1e-4)
    response.mul_(sharpening).mul_(phase.sin().div_(phase).lerp_(phase.cos(), each(ghost, device)))
    blurred: Tensor = torch.fft.irfft2(torch.fft.rfft2(padded).mul_(response), s=padded.shape[2:])
    return blurred[:, :, top : top + height, left : left + width]


def overexpose(images: Tensor, dice: Dice) -> Tensor:
    """Clip the highlights of blurred pictures, so that lit letters swell and dark ones wither."""
    low, high = images.amin((1, 2, 3), keepdim=True), images.amax((1, 2, 3), keepdim=True)
    kept = each(dice.uniform(0.45, 0.85), images.device)
    return torch.minimum((images - low) / kept + low, high)


def zoom(images: Tensor, across: Values, down: Values) -> Tensor:
    """Scale each picture about its top left corner, on a canvas of the same size."""
    x, y = pixel_centres(images.shape[2], images.shape[3], images.device)
    return sample(images, (x + 1) / each(across, images.device) - 1, (y + 1) / each(down, images.device) - 1)


def add_noise(images: Tensor, deviation: Tensor, dice: Dice) -> Tensor:
    generator = torch.Generator(images.device).manual_seed(int(dice.random.integers(2**63)))
    noise = torch.randn(images.shape, generator=generator, device=images.device, dtype=images.dtype)
    return torch.addcmul(images, noise, deviation)


@cache
def block_transform(device: torch.device) -> tuple[Tensor, Tensor]:
    """The 8 by 8 cosine transform as a (64, 64) matrix, and a step for each frequency."""
    order = np.arange(8)
    basis = np.cos(np.outer(order, order + 0.5) * math.pi / 8) / 2
    basis[0] /= math.sqrt(2)
    steps = np.maximum(1, np.add.outer(order, order) ** 1.3 / 3.5).ravel()
    matrix, table = (
        torch.tensor(x, dtype=torch.float32, device=device) for x in (np.kron(basis, basis), steps)
    )
    return matrix, table


def compress(images: Tensor, coarseness: Tensor) -> Tensor:
    """JPEG's loss, the rounding of each block's cosine transform; `coarseness` is the finest step."""
    count, channels, height, width = images.shape
    padded = functional.pad(images, (0, -width % 8, 0, -height % 8), mode="replicate")
    rows, columns = channels * padded.shape[2] // 8, padded.shape[3] // 8
    blocks = padded.reshape(count, rows, 8, columns, 8).transpose(2, 3).reshape(count, rows, columns, 64)
    basis, steps = block_transform(images.device)
    steps = steps * coarseness.clamp(min=1e-4)
    blocks = (blocks @ basis.T).div_(steps).round_().mul_(steps) @ basis
    restored = blocks.view(count, rows, columns, 8, 8).transpose(2, 3).reshape(padded.shape)
    return restored[:, :, :height, :width]


def photograph(
    images: Tensor, dice: Dice, severity: Values, text_height: Values, pitch: Values, glaring: bool = False
) -> Tensor:
    """Blur, shrink, add noise, compress and enlarge again, as happens to a small crop of a photo.

    The damage is scaled to the text, whose height and distance between symbols are given in pixels:
    `severity` 0 is a good photo, and 1 is barely legible. With `glaring`, some pictures are overexposed too.
    """
    shaken = dice.chance(0.3 * severity)
    pixels_high = 30 * 0.24 ** (severity * np.where(shaken, 0.85, 1))
    pixels_a_symbol = np.maximum(pixels_high * dice.uniform(0.5, 0.85), 4.2)
    across, down = np.minimum(pixels_a_symbol / pitch, 1), np.minimum(pixels_high / text_height, 1)
    softness = dice.uniform(0.3, 0.55 + 0.3 * severity)
    ghost = dice.chance(0.4) * dice.uniform(0.3, 1)
    angle, length = dice.normal(0.8), shaken * dice.uniform(0.2, 0.5) * (1 - 0.35 * ghost)
    motion = length * np.cos(angle) * pitch, length * np.sin(angle) * text_height * 0.6
    halo = dice.chance(0.3) * dice.uniform(0.3, 2)
    images = blur(images, (softness / across, softness / down), motion, ghost, halo)
    if glaring:
        rows, chosen = dice.some(0.25 * severity**0.5)
        images[rows] = overexpose(images[rows], chosen)

    # Half the pictures are merely out of focus, and keep more pixels than they have detail.
    surplus = np.where(dice.chance(0.5), 1, dice.uniform(1, 2.5))
    across, down = np.minimum(across * surplus, 1), np.minimum(down * surplus, 1)
    contrast = spread(images)
    images = zoom(images, across, down)
    images = add_noise(images, contrast * each(dice.log_uniform(0.012, 0.22), images.device), dice)
    images = compress(images, contrast * each(dice.log_uniform(0.04, 0.7), images.device))
    return zoom(images, 1 / across, 1 / down)
