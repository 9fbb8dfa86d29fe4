"""Small drawn faces with binary attributes. They stand in for CelebA, which cannot be shipped."""

import numpy as np

SIDE = 16  # pixels
PIXEL_NOISE = 0.45  # This standard deviation makes the faces grainy enough to trouble MAML.
# Each attribute is some boxes: top, bottom, left, right.
ATTRIBUTES = {
    "hat": [(1, 3, 4, 12)],
    "fringe": [(4, 5, 4, 12)],
    "glasses": [(6, 8, 4, 7), (6, 8, 9, 12)],
    "earrings": [(8, 11, 1, 3), (8, 11, 13, 15)],
    "moustache": [(9, 10, 5, 11)],
    "smile": [(10, 11, 4, 5), (10, 11, 11, 12), (11, 12, 5, 11)],
    "beard": [(13, 15, 6, 10)],
    "collar": [(13, 15, 1, 4), (13, 15, 12, 15)],
}


def _layers() -> np.ndarray:
    """A picture of each attribute and then of the head, at three shifts: (shifts, pictures, pixels)."""
    layers = np.zeros((len(ATTRIBUTES) + 1, SIDE, SIDE), np.float32)
    for layer, boxes in zip(layers, ATTRIBUTES.values(), strict=False):
        for top, bottom, left, right in boxes:
            layer[top:bottom, left:right] = 1
    down, across = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2
    layers[-1] = 0.3 * (np.hypot(down / 6, across / 5) < 1)
    shifted = [np.roll(layers, shift, axis=2) for shift in (-1, 0, 1)]
    return np.reshape(shifted, (len(shifted), len(layers), -1))


LAYERS = _layers()


def faces(rng: np.random.Generator, count: int, given: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(count, pixels). The attributes `given` are `present` (count,) or not; the others are coin flips."""
    has = rng.random((count, len(ATTRIBUTES))) < 0.5
    has[:, given] = present[:, None]
    strengths = np.c_[has * rng.uniform(0.4, 1, has.shape), np.ones(count)].astype(np.float32)
    clean = (strengths[:, None] @ LAYERS[rng.integers(len(LAYERS), size=count)])[:, 0]
    return clean + PIXEL_NOISE * rng.standard_normal(clean.shape, np.float32)
