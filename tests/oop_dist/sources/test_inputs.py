import os
import tarfile
import zipfile

import pytest

from oop_dist.sources import fetching, list_images
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.loading import load_image
from oop_dist.storage import Storage
from oop_kernels.errors import UsageError
from tests.kit import expected, found, images, parquet, png, run, shades, tar, write, zipped

ODD_NAMES = ["a b.JPG", "v1.2.final.Png", "[x] (1) {2}.jpeg", "猫/кот.WebP", "what?*.TIF", "100%.bmp", "#1.avif"]
CLUTTER = ["._a.jpg", "__MACOSX/a.jpg", ".cache/a.jpg", "a.json", "a.jpg.xmp", "notes.txt", "Thumbs.db"]


def ids(*inputs, storage=None, **selection):
    return sorted(item.image_id for item in list_images(inputs, storage or Storage(), Selection(**selection)))


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    """A folder with brackets in its name, a function that fills it, and the storage that reads it."""
    bucket = request.getfixturevalue("s3") if request.param == "s3" else None
    root, storage = f"{bucket.url if bucket else tmp_path}/set [1]", Storage(bucket and bucket.options)
    return root, lambda files: [storage.write(f"{root}/{name}", data) for name, data in files.items()], storage


def test_folder_with_odd_names_and_clutter(place, tmp_path):
    root, put, storage = place
    put({name: png(shade) for shade, name in enumerate(ODD_NAMES + CLUTTER)})
    run(root, tmp_path / "out [2]", storage=storage)
    assert found(tmp_path / "out [2]") == {name: shade for shade, name in enumerate(ODD_NAMES)}
    assert ids(f"{root}/{ODD_NAMES[2]}", f"{root}/{ODD_NAMES[4]}", storage=storage) == [ODD_NAMES[2], ODD_NAMES[4]]


def test_globs_ranges_and_common_root(place):
    root, put, storage = place
    put({"a/1.png": png(1), "a/deep/2.png": png(2), "b/3.jpg": png(3), "top.png": png(4)})
    put({f"t/{number:02d}.tar": tar(shades(1)) for number in range(4)})
    assert ids(f"{root}/*.png", storage=storage) == ["top.png"]
    assert ids(f"{root}/**/*.png", storage=storage) == ["a/1.png", "a/deep/2.png", "top.png"]
    assert ids(f"{root}/[ab]", storage=storage) == ["a/1.png", "a/deep/2.png", "b/3.jpg"]
    assert ids(f"{root}/a/deep/", f"{root}/b", f"{root}/b/3.jpg", storage=storage) == ["a/deep/2.png", "b/3.jpg"]
    assert ids(f"{root}/t/{{01..02}}.tar", storage=storage) == ["01.tar/000.png", "02.tar/000.png"]
    assert ids(root, storage=storage, include=("*.PNG",), exclude=("deep/*", "000.*")) == ["a/1.png", "top.png"]
    for nothing in (f"{root}/t/{{03..04}}.tar", f"{root}/*.bmp", f"{root}/c"):
        with pytest.raises(UsageError, match=r"04\.tar does not exist|Nothing matches|c does not exist"):
            ids(nothing, storage=storage)


def test_list_file(place, tmp_path):
    root, put, storage = place
    put({f"photos/{name}": data for name, data in shades(40).items()})
    lines = ["# chosen", "", *(f"../photos/{name} " for name in shades(39)), f'"{root}/photos/039.png"']
    put({"lists/all.txt": "\r\n".join([*lines, "../photos/lost.png"]).encode("utf-8-sig")})
    run(f"{root}/lists/all.txt", tmp_path / "out", storage=storage, shard_size=50)
    assert found(tmp_path / "out") == expected(40) | {"lost.png": "missing"}


def test_list_written_on_windows(tmp_path):
    write(tmp_path, {"in/a/x.png": png(1), "in/b/y.png": png(2), "in/odd\\z.png": png(3), "in/é.png": png(4)})
    lists = {"all": b".\\a\\x.png\r\n..\\in\\b\\\r\nodd\\z.png", "drive": b"a/x.png\r\nC:\\y.png"}
    lists["ansi"] = "a/x.png\r\né.png".encode("cp1252")
    write(tmp_path / "in", {f"{name}.txt": content for name, content in lists.items()})
    assert ids(tmp_path / "in/all.txt") == ["a/x.png", "b/y.png", "odd\\z.png"]
    for name, message in [("drive", "Windows machine"), ("ansi", "not UTF-8")]:
        with pytest.raises(UsageError, match=message):
            ids(tmp_path / f"in/{name}.txt")


def test_list_that_is_not_one(tmp_path):
    write(tmp_path, {"ids.txt": b"000005\n", "wide.txt": "a.png".encode("utf-16"), "lost.txt": b"a.png"})
    for name, message in [("ids", "list of inputs"), ("wide", "UTF-8"), ("lost", r"a\.png, does not exist")]:
        with pytest.raises(UsageError, match=message):
            ids(tmp_path / f"{name}.txt")


ARCHIVES = {
    "a.tar": tar,
    "gnu.tar": lambda files: tar(files, format=tarfile.GNU_FORMAT),
    "a.tar.gz": lambda files: tar(files, "w:gz"),
    "a.tar.xz": lambda files: tar(files, "w:xz"),
    "a.ZIP": zipped,
    "stored.zip": lambda files: zipped(files, zipfile.ZIP_STORED),
}


def test_archives_are_shared_among_shards(place, tmp_path):
    root, put, storage = place
    members = {name: shade for shade, name in enumerate([*ODD_NAMES, "long" * 40 + ".png"])}
    files = {name: png(shade) for name, shade in members.items()} | dict.fromkeys(CLUTTER, png(0))
    put({name: pack(files) for name, pack in ARCHIVES.items()})
    outcome = run(root, tmp_path / "out", storage=storage, shard_size=5)
    assert found(tmp_path / "out") == {f"{a}/{name}": shade for a in ARCHIVES for name, shade in members.items()}
    assert len(outcome.state.finished) == 2 * len(ARCHIVES)
    items = {item.image_id: item for _, items in outcome.output.lists(outcome.state.finished) for item in items}
    assert load_image(storage, items["a.tar.gz/100%.bmp"]).rgb[0, 0, 0] == 5
    assert images(tmp_path / "out").source["a.tar.gz/100%.bmp"] == f"{root}/a.tar.gz"


def test_webdataset_samples(tmp_path):
    files = {
        "./d/x.jpg": png(1),
        "./d/x.seg.png": png(2),
        "./d/x.json": b"{}",
        "y.left.jpg": png(3),
        "../z.png": png(4),
    }
    write(tmp_path, {"in/a.tar": tar(files)})
    outcome = run(tmp_path / "in", tmp_path / "out")
    keys = {"a.tar/d/x.jpg": "d/x", "a.tar/y.left.jpg": "y", "a.tar/z.png": "../z"}
    assert images(tmp_path / "out").sample_key.to_dict() == keys
    assert [archive.side_images for archive in outcome.state.manifest.archives.values()] == [1]
    assert ids(tmp_path / "in", include=("*.seg.png",)) == ["a.tar/d/x.seg.png"]


def test_joined_tars_and_links(tmp_path):
    write(tmp_path, {"in/a.tar": tar(shades(2)) + tar(shades(2, 2)), "files/x.png": png(7)})
    os.link(tmp_path / "files/x.png", tmp_path / "files/y.png")
    os.symlink("x.png", tmp_path / "files/z.png")
    with tarfile.open(tmp_path / "in/b.tar", "w") as archive:
        archive.add(tmp_path / "files", "f")
    run(tmp_path / "in", tmp_path / "out")
    assert found(tmp_path / "out") == expected(4, prefix="a.tar/") | {f"b.tar/f/{name}.png": 7 for name in "xyz"}


def test_parquet_layouts(place, tmp_path):
    root, put, storage = place
    hugging_face = {"label": range(7), "image": [{"bytes": png(n), "path": f"{n}.png"} for n in range(7)]}
    img2dataset = {"key": ["k0", "k1"], "url": ["u", "v"], "jpg": [png(9), None]}
    put({"h.parquet": parquet(hugging_face, row_group_size=2), "i.parquet": parquet(img2dataset)})
    put({"metadata.parquet": parquet({"key": ["k0"], "url": ["u"]})})
    run(root, tmp_path / "out", storage=storage)
    assert found(tmp_path / "out") == {f"h.parquet/{n}": n for n in range(7)} | {
        "i.parquet/0": 9,
        "i.parquet/1": "empty",
    }
    assert list(images(tmp_path / "out").sample_key[["h.parquet/3", "i.parquet/1"]]) == ["3.png", "k1"]


@pytest.mark.parametrize(
    ("name", "cut", "intact"),
    [
        ("a.tar", 3 * 1024, 3),  # exactly between two members
        ("a.tar", 3 * 1024 + 100, 3),
        ("a.tar", 3 * 1024 + 520, 3),
        ("a.tar", 0, 0),
        ("a.tar.gz", -4, 6),
        ("a.ZIP", -30, 0),
    ],
)
def test_cut_archive_is_incomplete_until_it_is_replaced(tmp_path, name, cut, intact):
    whole = ARCHIVES[name](shades(6))
    folder = write(tmp_path / "in", {name: whole[:cut]})
    for _ in range(2):
        state = run(folder, tmp_path / "out").state
        assert (state.complete, state.done_or_failed) == (False, intact)
        assert list(state.damaged_archives) == [str(folder / name)]
    outcome = run(write(folder, {name: whole}), tmp_path / "out")
    assert (outcome.state.complete, outcome.computed) == (True, 6 - intact)
    assert found(tmp_path / "out") == expected(6, prefix=f"{name}/")


def test_cut_parquet_is_reported(tmp_path):
    write(tmp_path, {"in/a.parquet": parquet({"jpg": [png(1)]})[:-9]})
    assert run(tmp_path / "in", tmp_path / "out").state.damaged_archives


def test_bad_member_of_a_zip_fails_alone(tmp_path):
    data = zipped(shades(3), zipfile.ZIP_STORED).replace(png(1), png(1)[:-1] + b"!")
    run(write(tmp_path / "in", {"a.zip": data}), tmp_path / "out")
    assert found(tmp_path / "out") == expected(3, prefix="a.zip/") | {"a.zip/001.png": "corrupt"}


def test_links_pipes_and_names_that_are_not_utf8(tmp_path):
    folder = write(tmp_path / "in", {os.fsdecode(b"caf\xe9.png"): png(1)})
    (folder / "loop").symlink_to(folder)
    (folder / "more").symlink_to(write(tmp_path / "elsewhere", {"a.png": png(2)}))
    (folder / "dangling.png").symlink_to("nowhere")
    (folder / "itself.png").symlink_to("itself.png")
    os.mkfifo(folder / "pipe.png")
    run(folder, tmp_path / "out")
    assert found(tmp_path / "out") == {"caf\\xe9.png": 1, "more/a.png": 2}


def test_files_too_large_to_read_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(fetching, "_AHEAD_BYTES", 500)
    files = shades(4) | {"001.png": png(1) + bytes(999)}
    run(write(tmp_path / "in", files | {"a.tar": tar(files)}), tmp_path / "out")
    assert found(tmp_path / "out") == expected(4) | expected(4, prefix="a.tar/")


def test_hidden_folders_are_not_even_listed(tmp_path, monkeypatch):
    listed, scan = [], os.scandir
    write(tmp_path / ".in", {"a/x.png": png(1), ".Trashes/y.png": png(2)})
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(os.path.basename(path)) or scan(path))
    assert (ids(tmp_path / ".in"), listed) == (["a/x.png"], [".in", "a"])


def test_output_inside_the_input(tmp_path):
    run(write(tmp_path, shades(2)), tmp_path / "out")
    write(tmp_path, {"out/_pictures/a.png": png(9)})
    assert run(tmp_path, tmp_path / "out").state.manifest.generation == 1


@pytest.mark.parametrize("files", [{"a.json": b"{}"}, {"a.tar": tar({"a.json": b"{}"})}])
def test_no_images_leaves_nothing_behind(tmp_path, files):
    with pytest.raises(UsageError, match="No images"):
        run(write(tmp_path / "in", files), tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_colliding_ids(tmp_path, s3):
    write(tmp_path, {"twice.tar": tar([("x.png", png(1)), ("./x.png", png(2))]), "in/x.png": png(1)})
    (storage := Storage(s3.options)).write(f"{s3.url}/x.png", png(2))
    for inputs in ([tmp_path / "twice.tar"], [tmp_path / "in", s3.url]):
        with pytest.raises(UsageError, match="id"):
            run(inputs, tmp_path / "out", storage=storage)


def test_other_filesystems(tmp_path):
    storage, root = Storage(), f"memory://{tmp_path.name}"
    storage.write(f"{root}/in/deep/a.png", png(1))
    storage.write(f"{root}/in/b.tar", tar(shades(2)))
    run(f"{root}/in", f"{root}/out")
    assert found(f"{root}/out") == {"deep/a.png": 1} | expected(2, prefix="b.tar/")
