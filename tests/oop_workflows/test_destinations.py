import shutil

import pandas as pd
import pytest

from oop_dist.sources import list_images
from oop_dist.storage import Storage
from oop_kernels.errors import UsageError
from oop_workflows.destinations import write_folder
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
        "show out -o one.png --image a.png --no-maps",
    ):
        assert oop(*command.split())[0] == 0
    assert image_ids(here) == image_ids(f"{here}/**/*") == photos
    assert "a.png/0000.jpg" in image_ids(here / "crops")
    write(here, {"one.png": png(1)})
    assert image_ids(here) == photos | {"one.png"}


def test_a_folder_of_ours_is_skipped_on_s3_and_edits_in_it_are_kept(s3):
    storage, folder = Storage(s3.options), f"{s3.url}/export"
    storage.write(f"{s3.url}/photo.png", png(1))
    for shade in 2, 3:
        write_folder(storage, folder, [("!first.png", png(shade)), ("labels/a.txt", b"0")])
    assert image_ids(s3.url, storage) == {"photo.png"}
    storage.write(f"{folder}/labels/a.txt", b"1")
    with pytest.raises(UsageError, match=r"a\.txt, which has been edited"):
        write_folder(storage, folder, [("!first.png", png(4)), ("labels/a.txt", b"0")])
    assert [storage.read(f"{folder}/{name}") for name in ("!first.png", "labels/a.txt")] == [png(3), b"1"]
