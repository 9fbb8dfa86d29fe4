import numpy as np
import pytest
from discs import saved
from PIL import Image

from fewbayes import InputError
from fewbayes.data.files.legend import Legend
from fewbayes.data.files.mask_files import MaskValue, read_mask

POSITIONS = np.array([[0, 1, 1], [2, 0, 2]], np.uint8)
COLOURS = np.array([[0, 0, 0], [0, 128, 0], [255, 0, 0]], np.uint8)


def with_palette(numbers, colours):
    image = Image.fromarray(np.asarray(numbers, np.uint8))
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


def legend_of(tmp_path, *masks, unlabelled=None, suffix="png"):
    files = [read_mask(saved(tmp_path / f"{number}.{suffix}", each)) for number, each in enumerate(masks)]
    legend, blank = Legend(), None if unlabelled is None else MaskValue.parse(unlabelled)
    for file in files:
        legend = legend.with_mask(file, blank)
    return legend, [legend.labels(file, blank).tolist() for file in files]


@pytest.mark.parametrize(
    ("mask", "classes"),
    [
        (POSITIONS, [0, 1, 2]),
        (POSITIONS * 100, [0, 100, 200]),
        (POSITIONS.astype(np.uint16) * 1000, [0, 1000, 2000]),
        (with_palette(POSITIONS, COLOURS), [0, 1, 2]),
        (COLOURS[POSITIONS], ["#000000", "#008000", "#ff0000"]),
    ],
)
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_label_image_is_written_as_the_mask_was(tmp_path, mask, classes, suffix):
    legend, (labels,) = legend_of(tmp_path, mask, suffix=suffix)
    assert (legend.classes.tolist(), labels) == (classes, POSITIONS.tolist())
    given, written = (
        Image.open(tmp_path / f"0.{suffix}"),
        Image.open(saved(tmp_path / "out.png", legend.image(POSITIONS))),
    )
    assert written.mode == given.mode
    np.testing.assert_array_equal(written, given)
    np.testing.assert_array_equal(written.convert("RGB"), given.convert("RGB"))


def test_one_mask_saved_in_many_ways_has_the_same_classes(tmp_path):
    inside = POSITIONS > 0
    grey = Image.fromarray(inside.astype(np.uint8) * 255)
    ways = [
        grey,
        Image.fromarray(inside),
        *map(grey.convert, ("RGB", "RGBA", "LA", "P")),
        with_palette(inside, [0] * 3 + [255] * 3),
    ]
    legend, labels = legend_of(tmp_path, *ways)
    assert (legend.classes.tolist(), labels) == ([0, 255], [inside.tolist()] * len(ways))


def test_palettes_are_matched_by_colour_and_bare_numbers_by_entry(tmp_path):
    reordered = with_palette(2 - POSITIONS, COLOURS[::-1])
    legend, labels = legend_of(
        tmp_path, with_palette(POSITIONS, COLOURS), reordered, COLOURS[POSITIONS], POSITIONS
    )
    assert (legend.classes.tolist(), labels) == ([0, 1, 2], [POSITIONS.tolist()] * 4)


def test_a_mask_that_lacks_every_colour_joins_the_coloured_ones(tmp_path):
    legend, labels = legend_of(tmp_path, COLOURS[0 * POSITIONS], COLOURS[POSITIONS])
    assert legend.classes.tolist() == ["#000000", "#008000", "#ff0000"]
    assert labels == [(0 * POSITIONS).tolist(), POSITIONS.tolist()]


@pytest.mark.parametrize("unlabelled", [0, "0", 0.0, "black", "#000", "0, 0, 0", (0, 0, 0)])
@pytest.mark.parametrize("mask", [POSITIONS, COLOURS[POSITIONS], with_palette(POSITIONS, COLOURS)])
def test_the_unlabelled_value_may_be_spelt_in_any_way(tmp_path, mask, unlabelled):
    assert legend_of(tmp_path, mask, unlabelled=unlabelled)[1] == [(POSITIONS.astype(int) - 1).tolist()]


def test_strokes_on_a_clear_layer_are_scribbles(tmp_path):
    layer = np.dstack([COLOURS[POSITIONS], 255 * (POSITIONS > 0).astype(np.uint8)])
    layer[0, 0, :3] = 77  # erased paint keeps its colour
    legend, (labels,) = legend_of(tmp_path, layer, unlabelled="transparent")
    assert (legend.classes.tolist(), labels) == (["#008000", "#ff0000"], (POSITIONS.astype(int) - 1).tolist())
    np.testing.assert_array_equal(
        legend_of(tmp_path, layer)[0].image(np.array([[2]], np.uint8)), [[[0, 0, 0, 0]]]
    )


@pytest.mark.parametrize(
    ("masks", "suffix", "message"),
    [
        ([np.arange(256, dtype=np.uint8).reshape(16, 16)], "png", r"0\.png holds 256 different values"),
        ([np.kron(POSITIONS > 0, np.full((5, 5), 255)).astype(np.uint8)], "jpg", r"0\.jpg .* JPEG"),
        (
            [np.arange(30, dtype=np.uint8)[None] + each for each in (0, 30)],
            "png",
            r"1\.png, the masks hold 60",
        ),
        ([POSITIONS // 2, POSITIONS // 2 * 255], "png", "some hold 0 and 1, and some 0 and 255"),
        ([with_palette(POSITIONS, each) for each in (COLOURS, COLOURS // 2)], "png", r"palette of .*1\.png"),
        ([POSITIONS.astype(np.float32) / 2], "tif", "not whole numbers"),
        ([POSITIONS.astype(np.int32) - 1], "tif", "holds -1"),
    ],
)
def test_masks_whose_classes_are_unclear_are_refused_by_name(tmp_path, masks, suffix, message):
    with pytest.raises(InputError, match=message):
        legend_of(tmp_path, *masks, suffix=suffix)


@pytest.mark.parametrize("given", ["blank", 1.5, True, "300,0,0", ""])
def test_an_unlabelled_value_that_means_nothing_is_refused(given):
    with pytest.raises(InputError, match="pass a number"):
        MaskValue.parse(given)
