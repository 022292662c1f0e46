import os
import shutil

import pandas as pd
import pytest

from oop_dist.sources import list_images
from oop_dist.storage import Storage
from oop_kernels.errors import UsageError
from oop_workflows import export
from oop_workflows.destinations import Destination, Inputs
from tests.kit import png, write


@pytest.fixture
def here(bars, tmp_path, monkeypatch):
    """A working folder that holds the photos, and their run in `out`."""
    monkeypatch.chdir(shutil.copytree(bars.photos, tmp_path / "here"))
    shutil.copy(bars.coco, "labels.json")
    bars.search(".", "out")
    return tmp_path / "here"


def image_ids(location, storage=None):
    return {item.image_id for item in list_images([location], storage or Storage())}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("show out -o index.html", "index.html"),
        ("show out -o one.png --image a.png --no-maps", "one.png"),
        ("show out -o pictures", "pictures/a.png.png"),
        ("eval out --gt labels.json --report index.html", "index.html"),
    ],
)
def test_only_our_own_files_are_replaced(here, oop, command, name):
    write(here, {name: b"<!doctype html>mine"})
    assert oop(*command.split())[0] == 2
    assert (here / name).read_bytes() == b"<!doctype html>mine"
    (here / name).unlink()
    assert [oop(*command.split())[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    "command",
    [
        "eval out --gt labels.json --report out/report.html",
        "show a.png -o out/shard=000000/a.png --preset paper",
        "show out -o out/gallery.html",
        "crops . --gt labels.json -o out/crops",
        "fit . --gt labels.json -o out/weights.json",
        "export out -o out/all.csv --format csv",
        "run . -o out/again --preset paper",
    ],
)
def test_no_command_writes_inside_a_run(here, oop, command):
    before = pd.read_parquet("out")
    status, said = oop(*command.split())
    assert status == 2 and "inside the run" in said
    assert pd.read_parquet("out").equals(before)


def test_what_we_write_inside_the_input_does_not_become_input(here, oop):
    photos = image_ids(here)
    for command in (
        "crops out -o crops --top-k 1 --executor inline",
        "crops out -o deep/tars --top-k 1 --tar --executor inline",
        "show out -o pictures",
        "show out -o deep",
        "show out -o .",
        "export out -o . --format cvat",
        "show out -o one.png --image a.png --no-maps",
    ):
        assert oop(*command.split())[0] == 0
    assert image_ids(here) == image_ids(f"{here}/**/*") == photos
    assert "a.png/0000.jpg" in image_ids(here / "crops") and "a.png.png" in image_ids(here / "pictures")
    write(here, {"one.png": png(1)})
    assert image_ids(here) == photos | {"one.png"}


def test_photos_added_to_a_folder_of_ours_are_found(here, oop):
    photos = image_ids(here)
    assert oop("export", "out", "-o", "set", "--format", "cvat")[0] == 0
    write(here, {"set/images/mine.png": png(1)})
    assert image_ids(here) == photos | {"set/images/mine.png"}


def folder_of(url, storage=None, command="export", source="photos", overwrite=False):
    return Destination.of_folder(url, command, Inputs(storage or Storage(), known_origins=[source]), overwrite)


def test_a_refusal_leaves_the_folder_as_it_was(s3):
    storage, folder = Storage(s3.options), f"{s3.url}/export"
    storage.write(f"{s3.url}/photo.png", png(1))
    for shade in 2, 3:
        folder_of(folder, storage).write([("!first.png", png(shade)), ("labels/a.txt", b"0")])
    assert image_ids(s3.url, storage) == {"photo.png"}
    storage.write(f"{folder}/labels/a.txt", b"1")
    before = set(storage.walk(folder))
    with pytest.raises(UsageError, match=r"a\.txt has been edited"):
        folder_of(folder, storage).write([("!first.png", png(4)), ("new.txt", b"0"), ("labels/a.txt", b"0")])
    assert set(storage.walk(folder)) == before


def test_only_the_same_command_replaces_and_only_the_same_inputs_delete(tmp_path, caplog):
    write(tmp_path, {"same": b"1", "mine": b""})
    folder_of(tmp_path).write((name, b"1") for name in ("same", "edited", "outdated"))
    folder_of(tmp_path, source="other photos").write([("other", b"1")])
    folder_of(tmp_path, command="show").write([("shown", b"1")])
    write(tmp_path, {"edited": b"2"})
    for name in "mine", "edited", "shown":
        with pytest.raises(UsageError, match="--overwrite"):
            folder_of(tmp_path).write([(name, b"3")])
    folder_of(tmp_path, overwrite=True).remove_all_but(set())
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"same", "mine", "edited", "other", "shown"}
    assert "3 earlier files" in caplog.text


def test_an_export_keeps_the_files_of_another_run(bars, here):
    bars.search("b.v2.png", "other")
    export("out", "set", "ultralytics")
    export("other", "set", "ultralytics")
    assert len(list(here.glob("set/images/*"))) == 5


def test_an_edited_copy_of_an_export_is_not_ours(here):
    export("out", "a.pkl", "mmdet")
    shutil.copy("a.pkl", "b.pkl")
    with pytest.raises(UsageError, match="no record shows"):
        export("out", "b.pkl", "mmdet", top_k=1)
    export("out", "b.pkl", "mmdet")  # These are the same bytes.


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_link_leads_to_writing_over_an_input(here, link):
    before = (here / "labels.json").read_bytes()
    link(here / "labels.json", "link.json")
    os.symlink(here, "linked")
    for target, gt in ("link.json", "labels.json"), ("labels.json", "link.json"), ("linked/labels.json", "link.json"):
        with pytest.raises(UsageError, match="is an input"):
            export("out", target, "coco", gt=gt, overwrite=True)
    os.mkdir("set")
    os.symlink(here, "set/images")
    with pytest.raises(UsageError, match="is an input"):
        export("out", "set", "cvat", overwrite=True)
    assert (here / "labels.json").read_bytes() == before


def test_an_export_deletes_neither_its_labels_nor_the_images_of_its_run(bars, here):
    export("out", "set", "yolo-obb", top_k=1)
    with pytest.raises(UsageError, match="is an input"):
        export("out", "set", "yolo-obb", gt="set", overwrite=True)
    export("out", "all", "cvat")
    bars.search([".", "all/images/a.png"], "out")
    export("out", "all", "cvat", images="b.v2.png")
    assert {path.name for path in (here / "all/images").iterdir()} == {"a.png", "b.v2.png"}


def test_the_file_that_names_yolo_classes_is_an_input(here):
    write(here, {"set/mine/a.txt": b"1 0.5 0.5 0.2 0.2", "set/classes.txt": b"zebra\nant\n"})
    with pytest.raises(UsageError, match=r"classes\.txt is an input"):
        export("out", "set", "yolo-obb", keep_labels="set/mine", overwrite=True)
