"""Made-up sets of images with masks. Lighting varies within a set, and outlines are a little off."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import data

Pair = tuple[np.ndarray, np.ndarray]  # an image of 8 bits, and its class numbers


def _field(rng: np.random.Generator, shape: tuple[int, int], scale: float) -> np.ndarray:
    values = ndimage.gaussian_filter(rng.normal(size=shape), scale, mode="wrap")
    return (values - values.mean()) / values.std()


def _bent(rng: np.random.Generator, shape: tuple[int, int], scale: float, by: float) -> np.ndarray:
    """The pixels' coordinates, each moved smoothly by about `by`."""
    return np.indices(shape) + by * np.stack([_field(rng, shape, scale) for _ in range(2)])


def _finished(rng: np.random.Generator, image: np.ndarray, mask: np.ndarray, slip: float) -> Pair:
    """The mask as a hand would draw it, `slip` pixels from the truth."""
    drawn = ndimage.map_coordinates(
        mask.astype(np.uint8), _bent(rng, mask.shape, 6, slip), order=0, mode="nearest"
    )
    return (255 * image.clip(0, 1)).round().astype(np.uint8), drawn


def _ellipse(rng: np.random.Generator, at: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
    turn, stretch = np.exp(1j * rng.uniform(0, np.pi)), rng.uniform(1, 1.3)
    offset = ((at[0] - centre[0]) + 1j * (at[1] - centre[1])) * turn
    return np.hypot(offset.real * stretch, offset.imag / stretch) < radius


def _photo(rng: np.random.Generator, photo: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A standardised part of a photograph of a texture."""
    photo = np.rot90(ndimage.zoom(photo.astype(float), rng.uniform(0.65, 0.9), order=1), rng.integers(4))
    top, left = rng.integers(np.subtract(photo.shape, shape))
    part = photo[top : top + shape[0], left : left + shape[1]]
    return (part - part.mean()) / part.std()


def nuclei(rng: np.random.Generator) -> Pair:
    """Glowing nuclei on a hazy ground. The exposure changes up to fourfold between images."""
    shape = (256, 256)
    at, light, size = _bent(rng, shape, 6, 1), np.zeros(shape), rng.uniform(7, 14)
    for _ in range(rng.integers(3, 45)):
        light[_ellipse(rng, at, rng.uniform(0, 256, 2), size * rng.uniform(0.7, 1.3))] = rng.uniform(0.25, 1)
    glow = ndimage.gaussian_filter(light * np.exp(0.25 * _field(rng, shape, 1.5)), rng.uniform(0.8, 2.2))
    haze = rng.uniform(0.03, 0.3) * np.exp(0.35 * _field(rng, shape, 20)) + 0.3 * ndimage.gaussian_filter(
        light, 9
    )
    image = (glow + haze + rng.uniform(0.02, 0.08) * rng.normal(size=shape)) * 0.7 * 4 ** rng.uniform(-1, 0)
    return _finished(rng, image, light > 0, 0.6)


def stained_cells(rng: np.random.Generator) -> Pair:
    """Cells with a nucleus, among debris that is not outlined. Stains and white balance vary."""
    shape = (160, 160)
    at, mask, density = _bent(rng, shape, 8, 2), np.zeros(shape, int), np.zeros((*shape, 2))
    for _ in range(rng.integers(3, 12)):
        density[_ellipse(rng, at, rng.uniform(0, 160, 2), rng.uniform(5, 14)), 0] = rng.uniform(0.1, 0.45)
    for _ in range(rng.integers(1, 4)):
        centre, radius = rng.uniform(30, 130, 2), rng.uniform(20, 36)
        cell = _ellipse(rng, at, centre, radius)
        core = cell & _ellipse(rng, at, centre + rng.normal(0, 5, 2), radius * rng.uniform(0.35, 0.7))
        mask[cell], density[cell] = 1, rng.uniform([0.2, 0.05], [0.5, 0.3])
        mask[core], density[core] = 2, rng.uniform([0.3, 0.45], [0.6, 1.1])
    grain = np.exp(0.2 * _field(rng, shape, rng.uniform(1, 3)))[..., None]
    stains = np.array([[0.2, 1, 0.5], [1, 1.1, 0.35]]) * np.exp(rng.normal(0, 0.3, (2, 3)))
    blurred = ndimage.gaussian_filter(density * grain, (*[rng.uniform(1, 2.5)] * 2, 0))
    white = rng.uniform(0.65, 1.1) * np.exp(rng.normal(0, 0.1, 3))
    return _finished(rng, white * np.exp(-blurred @ stains) + rng.normal(0, 0.015, (*shape, 3)), mask, 1)


def fissures(rng: np.random.Generator) -> Pair:
    """A few thin dark lines across gravel, among dark stains that are not outlined."""
    shape = (200, 280)
    path = np.zeros(shape, bool)
    for _ in range(rng.integers(1, 4)):
        heading = rng.uniform(0, 2 * np.pi) + ndimage.gaussian_filter1d(rng.normal(0, 3, 600), 8)
        walk = np.cumsum([np.sin(heading), np.cos(heading)], 1).T / 2
        points = (walk - walk[300] + rng.uniform(0.2, 0.8, 2) * shape).astype(int)
        path[tuple(points[((points >= 0) & (points < shape)).all(1)].T)] = True
    distance = ndimage.distance_transform_edt(~path)
    depth = rng.uniform(0.15, 0.4) * np.exp(0.5 * _field(rng, shape, 3) - distance**2 / rng.uniform(0.6, 2))
    stains = 0.25 * (_field(rng, shape, 4) - 2.2).clip(0, 1)
    ground = 1 + rng.uniform(0.03, 0.07) * _photo(rng, data.gravel(), shape) + 0.04 * _field(rng, shape, 25)
    grey = (ground - depth - stains + rng.normal(0, 0.04, shape)) * rng.uniform(0.4, 0.7)
    return _finished(rng, grey[..., None] * np.exp(rng.normal(0, 0.07, 3)), distance <= 1, 0.7)


def walls(rng: np.random.Generator) -> Pair:
    """The walls between cells, which hold dark rings and grains of their own."""
    shape = (256, 256)
    at = _bent(rng, shape, 7, 3)
    nearest, _ = KDTree(rng.uniform(0, 256, (rng.integers(25, 70), 2))).query(np.moveaxis(at, 0, -1), 2)
    gap, width = nearest[..., 1] - nearest[..., 0], 3.5 * np.exp(0.3 * _field(rng, shape, 8))
    wall = np.exp(-((gap / width) ** 2)) * np.exp(0.4 * _field(rng, shape, 6))
    rings = 0.7 * np.exp(-(((_field(rng, shape, 3.5) - 1.4) / 0.25) ** 2))
    grain = 0.25 * _photo(rng, data.grass(), shape) + 0.15 * _field(rng, shape, 10)
    dark = ndimage.gaussian_filter(np.maximum(wall, rings) + grain, 0.7)
    image = rng.uniform(0.5, 0.7) - rng.uniform(0.2, 0.3) * dark + rng.normal(0, 0.05, shape)
    return _finished(rng, image, gap < 1.2 * width, 1)


def textures(rng: np.random.Generator) -> Pair:
    """Patches of brick, grass and gravel, whose brightness says nothing about which is which."""
    shape = (224, 224)
    mask = np.argmax([_field(rng, shape, 18) + rng.normal(0, 0.4) for _ in range(3)], 0)
    photos = (data.brick(), data.grass(), data.gravel())
    layers = [rng.uniform(0.35, 0.65) + rng.uniform(0.08, 0.15) * _photo(rng, each, shape) for each in photos]
    return _finished(rng, np.choose(mask, layers), mask, 1)


def pores(rng: np.random.Generator) -> Pair:
    """Dark pores in steady light. They cover from almost none of the image to most of it."""
    shape = (192, 192)
    mask = _field(rng, shape, rng.uniform(3, 6)) > rng.uniform(-1, 2)
    solid = ndimage.gaussian_filter(1.0 - mask, 1.5)
    image = 0.3 + 0.3 * solid + 0.04 * _field(rng, shape, 2) + rng.normal(0, 0.06, shape)
    return _finished(rng, image, mask, 0.6)


KINDS: dict[str, Callable[[np.random.Generator], Pair]] = {
    each.__name__: each for each in (nuclei, stained_cells, fissures, walls, textures, pores)
}


def scribbled(mask: np.ndarray, rng: np.random.Generator, blank: int = 255) -> np.ndarray:
    """Four short strokes in each class, which keep away from its edges where it is thick enough."""
    strokes, (rows, columns) = np.full_like(mask, blank), np.indices(mask.shape)
    for value in np.setdiff1d(mask, blank):
        depth = ndimage.distance_transform_edt(mask == value)
        inside = depth >= min(3, np.median(depth[depth > 0]))
        for row, column in rng.choice(np.argwhere(inside), 4):
            offset = ((rows - row) + 1j * (columns - column)) * np.exp(1j * rng.uniform(0, np.pi))
            strokes[inside & (abs(offset.real) < min(mask.shape) / 5) & (abs(offset.imag) < 2)] = value
    return strokes
