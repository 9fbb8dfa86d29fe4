import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from discs import disc_table, discs, iou, saved
from PIL import Image


@pytest.fixture
def run(shell, patch_encoder, disc_posterior):
    """In a folder with four images, the mask of the first, and the model of that mask."""
    table = disc_table(Path(), range(4))
    for mask in table["mask"][1:]:
        os.remove(mask)
    disc_posterior.save("discs.fewbayes")
    Path("encoder").symlink_to(patch_encoder)
    return shell


def files_in(*folders):
    return {path: path.read_bytes() for each in folders for path in Path(each).rglob("*") if path.is_file()}


def test_a_folder_and_one_mask_give_labels_uncertainty_areas_and_a_page(run, disc_posterior):
    saved(Path("masks/0.png"), 255 * discs(0)[1])
    Path("images/3.png").rename(odd := "images/=3&amp;'.png")
    before = files_in("images", "masks")
    run("predict images --masks masks -o out --encoder encoder")
    assert files_in("images", "masks") == before
    table = pd.read_csv("out/areas.csv")
    assert table["image"].tolist() == [str(Path(each)) for each in ("images/1.png", "images/2.png", odd)]
    same = disc_posterior.predict(table)
    np.testing.assert_array_equal(
        table[["area_255", "area_255_upper"]], same.to_frame()[["area_1", "area_1_upper"]]
    )
    for place, path in enumerate(table["label_image"]):
        np.testing.assert_array_equal(Image.open(Path("out", path)), 255 * same.label[place])
        uncertainty = Image.open(Path("out/uncertainty", Path(path).name))
        np.testing.assert_allclose(uncertainty, 255 * same.entropy[place] / np.log(2), atol=0.6)
    page = Path("out/index.html").read_text(encoding="utf-8")
    qualities = re.findall(r"quality (\d\.\d\d)", page)
    assert (len(qualities), qualities) == (3, sorted(qualities))
    assert ("=3&amp;amp;&#39;.png" in page, re.findall(r'(?:src|href)="(?!data:)', page)) == (True, [])


def test_a_model_is_saved_updated_asked_what_to_outline_and_used_elsewhere(run):
    run("adapt images --masks masks -o model --encoder encoder")
    chosen = pd.read_csv(io.StringIO(run("suggest images --masks masks --model model -n 1").out))
    assert (list(chosen), chosen["image"].item() != "images/0.png") == (["image", "score"], True)
    assert "already learnt" in run("update model images --masks masks -o model", 2).err
    saved(Path("masks/1.TIF"), discs(1)[1])
    assert "lacks 1 mask" in run("predict images --masks masks --model model").err
    assert "from 2 masks" in run("update model images --masks masks -o model").err
    saved(Path("other/a.png"), discs(7, (50, 45))[0])
    saved(Path("other/A.tif"), discs(8)[0])
    run("predict other/a.png --model model -o out")
    run("predict other --model model -o out")
    assert iou(np.asarray(Image.open("out/labels/A.png")), discs(8)[1]) > 0.85
    assert iou(np.asarray(Image.open("out/labels/a-2.png")), discs(7, (50, 45))[1]) > 0.85


def test_a_table_names_files_from_its_own_folder_and_scribbled_images_are_predicted_too(run):
    strokes = np.array([[255, 0, 0], [0, 0, 255]], np.uint8)[discs(0)[1]]
    strokes[::2] = 0
    saved(Path("masks/0.png"), strokes)
    Path("lists").mkdir()
    Path("lists/all.csv").write_text(
        "well,photo,drawn\n=A1,../images/0.png,../masks/0.png\nB2,../images/1.png,\n"
    )
    run("predict lists/all.csv --image photo --mask drawn --unlabelled black -o out --encoder encoder")
    table = pd.read_csv("out/areas.csv")
    assert (table["well"].tolist(), "area_#0000ff_lower" in table) == (["'=A1", "B2"], True)
    assert iou(np.asarray(Image.open("out/labels/1.png"))[..., 2], discs(1)[1]) > 0.8


def test_a_broken_image_leaves_the_results_of_those_before_it(run):
    Path("images/2.png").write_bytes(Path("images/2.png").read_bytes()[:300])
    assert re.search(
        r"Only 2 of the 4 .*2\.png is not a readable",
        run("predict images --model discs.fewbayes -o out", 2).err,
        re.S,
    )
    assert (len(pd.read_csv("out/areas.csv")), len(files_in("out"))) == (2, 6)


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_results_are_as_private_as_the_images(run):
    os.chmod("images/2.png", 0o600)
    run("predict images --model discs.fewbayes -o out")
    assert {path.stat().st_mode & 0o077 for path in [Path("out"), *Path("out").rglob("*")]} == {0}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict images --masks masks -o images", "which this command reads"),
        ("predict images --masks masks -o masks", "which this command reads"),
        ("predict images --masks labels -o .", "labels, which this command reads"),
        ("predict images --masks masks -o linked", "which this command reads"),
        ("predict images --model discs.fewbayes -o .", r"replace labels.0\.png, which is not an earlier"),
        ("predict imagse --masks masks -o out", "imagse"),
        ("predict images --masks masks -o images/1.png", "names a file"),
        ("predict images --masks images -o out", "folder of their own"),
        ("predict images --masks absent -o out", "Cannot read the folder absent"),
        ("predict images --masks linked -o out", "holds no masks"),
        ("predict masks --masks images -o out", r"mask images.1\.png has no image"),
        ("predict images --masks stray -o out", r"0_mask\.png has no image"),
        ("predict images --masks twice -o out", "has two masks"),
        ("predict labels --masks masks -o out", "has a whole mask"),
        ("predict images --mask masks -o out", "with --masks"),
        ("predict images --unlabelled 0 -o out", "with --masks"),
        ("predict clinic.csv --masks masks", "not a folder of images"),
        ("predict images --masks masks --horizon 2", "--horizon is not for images"),
        ("predict images --masks masks --target y", "--target is not for images"),
        ("predict images --masks masks --model prior.fewbayes", "not made from masks"),
        ("suggest images --model discs.fewbayes --strategy thompson", "a mask has none"),
        ("adapt images --model discs.fewbayes -o model", "fewbayes update"),
        ("update discs.fewbayes images -o model", "Name the masks"),
        ("explain clinic.csv --model discs.fewbayes -o page.html", "made from masks"),
    ],
)
def test_slips_are_refused_and_change_nothing(run, line, message):
    for folder in ("labels", "twice"):
        shutil.copytree("masks", folder)
    saved(Path("twice/0.tif"), discs(0)[1])
    saved(Path("stray/0_mask.png"), discs(0)[1])
    Path("linked").mkdir()
    Path("linked/labels").symlink_to("../images")
    before = files_in(".")
    assert re.search(message, run(line, 2).err)
    assert files_in(".") == before
