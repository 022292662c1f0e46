"""A run follows an image's sidecars as it follows the image."""

import collections
import shutil

import pytest
from PIL import Image

from oop_dist.errors import RefusedError, StorageError
from oop_dist.storage import Storage, urls
from oop_dist.storage.remote import S3Backend
from tests import kit

GREY = Image.new("RGB", (32, 32), "grey")


def world(west):
    return f"2\n0\n0\n-2\n{west + 1}\n499\n".encode()


def wests(out):
    return {name: None if row is None else row[2] for name, row in kit.images(out)["transform"].items()}


@pytest.mark.parametrize("named", ["in", "in/{}", "in/a.*[fg]", "in/list.txt"])
@pytest.mark.parametrize(("image", "sidecar"), [("a.tif", "a.tfw"), ("a.png", "A.PGW")])
def test_an_added_changed_or_removed_world_file_reaches_the_run(tmp_path, named, image, sidecar):
    folder, out = kit.write(tmp_path / "in", {"list.txt": image.encode()}), tmp_path / "out"
    GREY.save(folder / image)

    def run():
        return kit.run(tmp_path / named.format(image), out).computed, wests(out)[image]

    assert run() == (1, None)
    for west in 100, 200:
        kit.write(folder, {sidecar: world(west)})
        assert [run(), run()] == [(1, west), (0, west)]
    kit.write(folder, {sidecar: world(200)})
    assert run() == (0, 200)
    (folder / sidecar).unlink()
    assert run() == (1, None)


def test_a_renamed_or_moved_raster_keeps_its_result_only_with_the_same_sidecars(tmp_path):
    folder, out = (
        kit.write(tmp_path / "in", {"a.tif": kit.encoded(GREY, "TIFF"), "a.tfw": world(100)}),
        tmp_path / "out",
    )
    kit.run(folder, out)
    for old, new, west, computed in ("a", "b", 100, 0), ("b", "c", 200, 1):
        (folder / f"{old}.tif").rename(folder / f"{new}.tif")
        kit.write(folder, {f"{new}.tfw": world(west)})
        assert (kit.run(folder, out).computed, wests(out)) == (computed, {f"{new}.tif": west})
    for name, west, computed in ("copy", 200, 0), ("other", 300, 1):
        copy = kit.write(shutil.copytree(folder, tmp_path / name), {"c.tfw": world(west)})
        assert (kit.run(copy, out, moved_from=[folder]).computed, wests(out)) == (computed, {"c.tif": west})
        folder = copy


@pytest.mark.parametrize("named", ["in", "in/list.txt"])
def test_on_s3_an_image_without_sidecars_costs_one_request(tmp_path, s3, named):
    rasters = {f"{number}.tif": kit.encoded(GREY, "TIFF") for number in range(4)}
    storage = Storage(s3.options)
    for name, content in (rasters | {"0.tfw": world(100), "list.txt": "\n".join(rasters).encode()}).items():
        storage.write(f"{s3.url}/in/{name}", content)
    with kit.s3_requests() as requests:
        kit.run(f"{s3.url}/{named}", tmp_path / "out", storage=Storage(s3.options))
    keys = collections.Counter(urls.name(key) for _, key in requests if urls.name(key)[:1].isdigit())
    assert keys == dict.fromkeys(rasters, 1) | {"0.tfw": 2}  # once for its hash, and once to decode it
    assert sum(operation == "list_objects_v2" for operation, _ in requests) <= 3
    assert wests(tmp_path / "out") == dict.fromkeys(rasters) | {"0.tif": 100}


def test_listed_photos_keep_their_sidecars_in_a_folder_too_large_to_list(tmp_path, s3, monkeypatch):
    files = dict.fromkeys(["a.png", "m.png", "n.png", "z.png"], kit.png(1)) | {"z.pgw": world(100)}
    storage, page = Storage(s3.options), S3Backend._page
    for name, content in (files | {"list.txt": b"a.png\nz.png"}).items():
        storage.write(f"{s3.url}/in/{name}", content)
    monkeypatch.setattr(S3Backend, "_page", lambda *arguments, **options: page(*arguments, **options, MaxKeys=2))
    kit.run(f"{s3.url}/in/list.txt", tmp_path / "out", storage=storage)
    assert wests(tmp_path / "out") == {"a.png": None, "z.png": 100}


def test_a_listing_that_fails_does_not_take_a_sidecar_away(tmp_path, s3, monkeypatch):
    def fail(*_):
        raise StorageError("Cannot list.")

    storage = Storage(s3.options)
    storage.write(image := f"{s3.url}/a.png", kit.png(1))
    storage.write(f"{s3.url}/a.pgw", world(100))
    kit.run(image, tmp_path / "out", storage=storage)
    monkeypatch.setattr(Storage, "pick", fail)
    with pytest.raises(StorageError, match="Cannot list"):
        kit.run(image, tmp_path / "out", storage=storage)
    assert wests(tmp_path / "out") == {"a.png": 100}


def test_where_listing_is_forbidden_a_raster_is_asked_for_its_sidecars(tmp_path, monkeypatch):
    def refuse(*_):
        raise RefusedError("No listing.")

    folder = kit.write(tmp_path / "in", {"a.tif": kit.encoded(GREY, "TIFF"), "a.tfw": world(100)})
    monkeypatch.setattr(Storage, "pick", refuse)
    kit.run(folder / "a.tif", tmp_path / "out")
    assert wests(tmp_path / "out") == {"a.tif": 100}
