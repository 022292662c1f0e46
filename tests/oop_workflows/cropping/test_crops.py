import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skimage.data
from PIL import Image

from oop_kernels import OopError, crop
from oop_workflows import crops, read_proposals
from oop_workflows.destinations import safe_path


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def pixels(file):
    return np.asarray(Image.open(file))


def test_files_hold_what_the_python_call_gives(bars, tmp_path, oop):
    options = ["--top-k", 3, "--padding", 0.1, "--size", "32x16", "--align", "long", "--format", "png"]
    assert oop("crops", bars.output, "-o", tmp_path, *options, "--executor", "inline")[0] == 0
    index = pd.read_parquet(tmp_path / "_index")
    assert len(index) == 12
    for image_id, box in bars.boxes.items():
        expected = crop(
            bars.photo(box), read_proposals(bars.output)[image_id][:3], align="long", padding=0.1, size=(32, 16)
        )
        files = index[index.image_id == image_id].file
        assert files.tolist() == [f"{image_id}/000{rank}.png" for rank in range(3)]
        assert np.array_equal([pixels(tmp_path / file) for file in files], expected)


def test_tars_follow_webdataset_and_workers_agree_with_one_process(bars, tmp_path):
    crops(bars.output, tmp_path / "inline", top_k=2, tar=True, executor="inline")
    crops(bars.output, tmp_path / "workers", top_k=2, tar=True, executor="local", workers=2)
    assert contents(tmp_path / "inline") == contents(tmp_path / "workers")
    samples = {}
    for path in sorted((tmp_path / "inline").glob("*.tar")):
        with tarfile.open(path) as tar:
            for member in tar:
                key, extension = member.name.split(".")
                samples.setdefault(key, {})[extension] = tar.extractfile(member).read()
    assert len(samples) == 8
    for sample in samples.values():
        about = json.loads(sample["json"])
        expected = crop(
            bars.photo(bars.boxes[about["image_id"]]), [about[name] for name in ("cx", "cy", "w", "h", "angle")]
        )
        assert np.abs(pixels(io.BytesIO(sample["jpg"])).astype(int) - expected[0]).mean() < 6


@pytest.mark.parametrize("source", ["output", "photos"])
def test_labelled_boxes_come_out_level_in_a_folder_for_each_class(bars, tmp_path, source):
    crops(getattr(bars, source), tmp_path, gt=bars.coco, align="long", format="png", executor="inline")
    index = pd.read_parquet(tmp_path / "_index")
    assert set(index["class"]) == {"<i>bar/x"} and len({file.split("/")[0] for file in index.file}) == 1
    assert sorted(index.image_id) == sorted(bars.boxes)
    for row in index.itertuples():
        piece, (_, _, w, h, _) = pixels(tmp_path / row.file), bars.boxes[row.image_id]
        assert piece.shape == (h, w, 3)
        assert (piece[2:-2, 2 : int(0.8 * w) - 2] == (230, 40, 40)).all() and (piece[2:-2, -10:-2] == 255).all()


@pytest.mark.parametrize("tar", [False, True])
def test_repeating_does_only_what_is_missing_or_changed(bars, tmp_path, tar):
    photos, output = shutil.copytree(bars.photos, tmp_path / "photos"), tmp_path / "out"
    bars.search(photos, output)

    def cut(name):
        return crops(output, tmp_path / name, top_k=2, size=16, tar=tar, executor="inline")

    assert (cut("crops").images, cut("crops").images) == (6, 0)
    min((tmp_path / "crops").glob("*.tar" if tar else "_index/*")).unlink()
    assert cut("crops").images == 2
    shutil.copyfile(photos / "blank.png", photos / "a.png")
    shutil.copyfile(photos / "b.v2.png", photos / "new.png")
    bars.search(photos, output)
    again = cut("crops")
    assert (again.images, again.images_done_before) == (3, 4)
    cut("fresh")
    assert contents(tmp_path / "crops") == contents(tmp_path / "fresh")


def test_other_settings_are_refused_and_overwriting_spares_other_files(bars, tmp_path):
    crops(bars.output, tmp_path, top_k=2, executor="inline")
    (tmp_path / "a.png/mine.jpg").write_bytes(b"mine")
    with pytest.raises(OopError, match="top-k 2, not 1"):
        crops(bars.output, tmp_path, top_k=1)
    crops(bars.output, tmp_path, top_k=1, overwrite=True, executor="inline")
    assert sorted(path.name for path in (tmp_path / "a.png").iterdir()) == ["0000.jpg", "mine.jpg"]
    with pytest.raises(OopError, match="other than crops"):
        crops(bars.output, bars.photos, overwrite=True)


def test_a_deleted_crop_is_cut_again_and_an_edited_one_is_kept(bars, tmp_path, caplog):
    options = {"top_k": 2, "executor": "inline"}
    crops(bars.output, tmp_path, **options)
    before = contents(tmp_path)
    (tmp_path / "a.png/0000.jpg").unlink()
    crops(bars.output, tmp_path, **options)
    assert contents(tmp_path) == before
    (tmp_path / "a.png/0001.jpg").write_bytes(b"edited")
    assert crops(bars.output, tmp_path, **options).images == 0
    (tmp_path / "a.png/0000.jpg").unlink()
    with pytest.raises(OopError, match=r"0001\.jpg has been edited"):
        crops(bars.output, tmp_path, **options)
    (tmp_path / "b.v2.png/0000.jpg").write_bytes(b"edited")
    crops(bars.output, tmp_path, **options, overwrite=True)
    assert contents(tmp_path) == before and not caplog.text
    (tmp_path / "a.png/0001.jpg").write_bytes(b"edited")
    crops(bars.output, tmp_path, **options | {"top_k": 1}, overwrite=True)
    assert (tmp_path / "a.png/0001.jpg").read_bytes() == b"edited" and not (tmp_path / "b.v2.png/0001.jpg").exists()
    assert "1 earlier files" in caplog.text


def test_images_that_change_shards_keep_one_set_of_crops(bars, tmp_path):
    for shard_size in 2, 3:
        bars.search(bars.photos, tmp_path / "out", shard_size=shard_size, overwrite=True, top_k=shard_size)
        crops(tmp_path / "out", tmp_path / "crops", executor="inline")
    crops(tmp_path / "out", tmp_path / "fresh", executor="inline")
    assert contents(tmp_path / "crops") == contents(tmp_path / "fresh")


@pytest.mark.parametrize("name", ["files", "tars"])
def test_a_folder_of_release_0_2_goes_on_and_keeps_the_crops_of_a_vanished_image(tmp_path, name):
    here = shutil.copytree(Path(__file__).parents[2] / "stored/0.2.0-crops", tmp_path / "here")
    record = here / name / "_crops.json"
    record.write_text(record.read_text().replace("/tmp/oop-stored-crops", str(here)))
    (here / "photos/a.png").unlink()
    Image.new("RGB", (16, 16), "lime").save(here / "photos/b.png")
    options = {"gt": here / "labels.csv", "format": "png", "tar": name == "tars", "executor": "inline"}
    with pytest.raises(OopError, match="no record shows"):
        crops(here / "photos", here / name, **options)
    crops(here / "photos", here / name, **options, overwrite=True)
    colours = {}
    for row in pd.read_parquet(here / name / "_index").itertuples():
        content = (here / name / row.file).read_bytes()
        if name == "tars":
            content = tarfile.TarFile(fileobj=io.BytesIO(content)).extractfile(f"{row.key}.png").read()
        colours[row.image_id] = pixels(io.BytesIO(content))[0, 0].tolist()
    assert colours == {"a.png": [255, 0, 0], "b.png": [0, 255, 0]}


def test_a_reduced_decode_gives_the_same_crop(tmp_path):
    photo = Image.fromarray(skimage.data.coffee()).resize((2403, 1601))
    photo.save(tmp_path / "big.jpg", quality=95)
    (tmp_path / "boxes.csv").write_text("image_id,x1,y1,x2,y2\nbig.jpg,700,100,1700,900\n")
    crops(tmp_path / "big.jpg", tmp_path / "crops", gt=tmp_path / "boxes.csv", size=100, format="png")
    (file,) = (tmp_path / "crops").rglob("*.png")
    expected = photo.resize((100, 80), Image.Resampling.BOX, (700, 100, 1700, 900))
    assert np.abs(pixels(file).astype(int) - expected).mean() < 3


def test_names_from_an_archive_stay_inside_the_target(bars, tmp_path, oop):
    names = [
        "../../up.png",
        f"{tmp_path}/absolute.png",
        "a/../../../b.png",
        "a\\..\\..\\back.png",
        "long" * 90 + ".png",
    ]
    content = (bars.photos / "a.png").read_bytes()
    with tarfile.open(tmp_path / "odd.tar", "w") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    bars.search(tmp_path / "odd.tar", tmp_path / "out", shard_size=9)
    target = tmp_path / "1/2/3/target"
    for command, *options in ("crops", "--top-k", 1), ("show",), ("export", "--format", "yolo-obb"):
        before = contents(tmp_path)
        assert oop(command, tmp_path / "out", "-o", target / command, *options)[0] == 0
        added = contents(tmp_path).keys() - before.keys()
        assert all(name.startswith(f"1/2/3/target/{command}/") for name in added)
        assert sum(name.endswith((".jpg", ".png", ".txt")) for name in added) == len(names)


def test_safe_paths_keep_ordinary_ids_and_tell_odd_ones_apart():
    assert safe_path("2024/a b [1]: 50%..é.jpg") == "2024/a b [1]: 50%..é.jpg"
    odd = ["../x", "./x", "/x", "x", ".../x", "\0/x", "_/x"]
    assert len(set(map(safe_path, odd))) == len(odd)
    assert not {"", ".", ".."} & {part for name in odd for part in safe_path(name).split("/")}


def test_labels_that_disregard_exif_orientation(bars, tmp_path, oop):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(bars.photos / "a.png").save(tmp_path / "a.png", exif=exif)
    for command, target in (["crops", "crops"], ["show", "pictures"]):
        words = [command, tmp_path / "a.png", "--gt", bars.coco, "-q", "-o"]
        status, said = oop(*words, tmp_path / f"{target}-turned")
        assert status == 1 and "--ignore-exif" in said
        assert oop(*words, tmp_path / target, "--ignore-exif")[0] == 0
        assert oop(command, bars.output, "-o", tmp_path / "run", "--ignore-exif")[0] == 2
    crops(bars.photos / "a.png", tmp_path / "plain", gt=bars.coco)
    (cut,), (plain,) = ((tmp_path / name).rglob("*.jpg") for name in ("crops", "plain"))
    assert cut.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("option", ["gt", "image_list"])
def test_a_second_split_does_not_remove_the_firsts_crops(bars, tmp_path, option):
    crops(bars.photos, tmp_path / "crops", gt=bars.coco)
    before, other = contents(tmp_path / "crops"), tmp_path / "val.csv"
    other.write_text("image_id,x1,y1,x2,y2\na.png,0,0,50,50\n" if option == "gt" else "a.png\n")
    with pytest.raises(OopError, match="--overwrite"):
        crops(bars.photos, tmp_path / "crops", **{"gt": bars.coco, option: other})
    assert contents(tmp_path / "crops") == before


def test_a_deleted_photo_names_the_way_on(bars, tmp_path):
    photos = shutil.copytree(bars.photos, tmp_path / "photos")
    bars.search(photos, tmp_path / "out")
    (photos / "a.png").unlink()
    options = {"top_k": 1, "executor": "inline"}
    with pytest.raises(OopError, match=r"a\.png does not exist\. Wrote 3 crops.*after `oop run`"):
        crops(tmp_path / "out", tmp_path / "crops", **options)
    bars.search(photos, tmp_path / "out")
    assert crops(tmp_path / "out", tmp_path / "crops", **options).unreadable == ["a.png"]


@pytest.mark.parametrize("tar", [False, True])
@pytest.mark.parametrize("source", ["run", "run with labels", "photos with labels"])
def test_crops_outlive_their_sources(bars, tmp_path, tar, source):
    photos, output = shutil.copytree(bars.photos, tmp_path / "photos"), tmp_path / "out"
    options = {"tar": tar, "executor": "inline"} | ({"gt": bars.coco} if "labels" in source else {"top_k": 2})

    def cut():
        bars.search(photos, output, shard_size=9)
        crops(photos if "photos" in source else output, tmp_path / "crops", **options)
        index = pd.read_parquet(tmp_path / "crops/_index").set_index(["image_id", "number"])
        if not tar:
            return {name: (tmp_path / "crops" / file).read_bytes() for name, file in index.file.items()}
        with tarfile.open(tmp_path / "crops/000000.tar") as archive:
            return {name: archive.extractfile(f"{key}.jpg").read() for name, key in index.key.items()}

    before = cut()
    for name in "a.png", "=1+1.png":
        (photos / name).unlink()
    (photos / "b.v2.png").touch()
    assert cut() == before and len(before) >= 4


def test_crops_follow_a_renamed_image_and_go_with_a_pruned_one(bars, tmp_path):
    photos, output = shutil.copytree(bars.photos, tmp_path / "photos"), tmp_path / "out"
    bars.search(photos, output)
    crops(output, tmp_path / "crops", top_k=1, executor="inline")
    (photos / "deep").rename(photos / "other")
    (photos / "a.png").unlink()
    bars.search(photos, output, prune=True)
    for name in "crops", "fresh":
        crops(output, tmp_path / name, top_k=1, executor="inline")
    assert contents(tmp_path / "crops") == contents(tmp_path / "fresh")
    assert {path.name for path in (tmp_path / "crops").glob("[!_.]*")} == {"=1+1.png", "b.v2.png", "other"}


def test_crops_says_how_much_it_is_about_to_write(bars, tmp_path, oop):
    status, said = oop("crops", bars.output, "-o", tmp_path, "--executor", "inline")
    assert status == 0 and f"About to write {len(list(tmp_path.rglob('*.jpg')))} files" in said
    assert "About" not in oop("crops", bars.output, "-o", tmp_path, "--executor", "inline")[1]


def test_crops_survives_an_image_that_crashes_the_decoder(bars, tmp_path, monkeypatch):
    """Workers import `sitecustomize`, which here makes opening one photo fatal."""
    (tmp_path / "sitecustomize.py").write_text(f"""
import os
from oop_dist import decoding
def open_image(content, *arguments, real=decoding.open_image, **options):
    if content == {(bars.photos / "a.png").read_bytes()!r}:
        os.abort()
    return real(content, *arguments, **options)
decoding.open_image = open_image
""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cut = crops(bars.output, tmp_path / "crops", top_k=1, workers=1)
    assert (cut.crops, cut.unreadable) == (3, ["a.png"])
