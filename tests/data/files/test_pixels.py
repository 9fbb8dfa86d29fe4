import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from discs import saved
from PIL import Image

from fewbayes import InputError
from fewbayes.data.files.pixels import read_pixels

DEEP = np.random.default_rng(0).integers(0, 4096, (6, 9, 3), np.uint16)
TURNED = Image.Exif()
TURNED[0x0112] = 6


@pytest.mark.parametrize("values", [DEEP, DEEP[..., 0], np.dstack([DEEP, np.full((6, 9), 65535, np.uint16)])])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_all_sixteen_bits_are_read(tmp_path, values, suffix):
    path = tmp_path / f"deep.{suffix}"
    if suffix == "png":
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    else:
        tifffile.imwrite(path, values, compression="lzw")
    np.testing.assert_array_equal(read_pixels(str(path)), np.atleast_3d(values)[..., :3])


def test_a_deep_tiff_may_be_planar_big_endian_and_turned(tmp_path):
    options = {"photometric": "rgb", "planarconfig": "separate", "byteorder": ">"}
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(DEEP, 2, 0), extratags=[(0x0112, "H", 1, 6)], **options)
    np.testing.assert_array_equal(read_pixels(str(tmp_path / "a.tif")), np.rot90(DEEP, -1))


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_a_photo_is_turned_as_its_tag_says(tmp_path, suffix):
    ramp = np.tile(np.arange(0, 240, 10, np.uint8), (16, 1))
    found = read_pixels(saved(tmp_path / f"a.{suffix}", ramp, exif=TURNED))
    np.testing.assert_allclose(found[..., 0], np.rot90(ramp, -1), atol=3)


def test_pixels_that_are_not_numbers_are_as_dark_as_the_darkest(tmp_path):
    path = saved(tmp_path / "a.tif", np.array([[np.nan, 2, 5, np.inf]], np.float32))
    assert read_pixels(path).ravel().tolist() == [2, 2, 5, 2]


def test_a_stack_is_refused_but_a_phones_previews_are_not(tmp_path):
    pages = {"save_all": True, "append_images": [Image.new("RGB", (9, 6))] * 2}
    with pytest.raises(InputError, match=r"stack\.tif is a stack of 3 pages"):
        read_pixels(saved(tmp_path / "stack.tif", Image.new("RGB", (9, 6)), **pages))
    assert read_pixels(saved(tmp_path / "a.jpg", Image.new("RGB", (9, 6)), format="MPO", **pages)).shape == (
        6,
        9,
        3,
    )


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    file = bytearray(imagecodecs.png_encode(DEEP))
    file[16:24] = struct.pack(">II", 9000, 9000)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    (tmp_path / "huge.png").write_bytes(file)
    with pytest.raises(InputError, match=r"huge\.png is 9,000 by 9,000 pixels, and the limit is 80,000,000"):
        read_pixels(str(tmp_path / "huge.png"))


def test_a_truncated_deep_image_is_named(tmp_path):
    (tmp_path / "cut.png").write_bytes(imagecodecs.png_encode(DEEP)[:150])
    with pytest.raises(InputError, match=r"cut\.png is not a readable image"):
        read_pixels(str(tmp_path / "cut.png"))
