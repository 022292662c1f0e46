import re
from dataclasses import fields
from pathlib import Path

import pytest

from oop_dist.storage import Storage
from oop_kernels.errors import UsageError
from oop_workflows.training.image_sets import ImageSet, read_sets

DOCS = Path(__file__).parents[3] / "docs"
SHIPS = '[ships]\nimages = "a"\ngt = "b"\n'


def read(folder, text, encoding="utf-8"):
    (folder / "sets.toml").write_bytes(text.encode(encoding))
    return read_sets(folder / "sets.toml", Storage(), holdout=0.2)


def test_paths_are_relative_to_the_file_as_windows_saves_it(tmp_path):
    text = SHIPS + '[more]\nimages = ["s3://bucket/c", "../d/*.jpg"]\n'
    ships, more = read(tmp_path, text.replace("\n", "\r\n"), "utf-8-sig")
    assert ships == ImageSet("ships", [str(tmp_path / "a")], str(tmp_path / "b"), holdout=0.2)
    assert more.images == ["s3://bucket/c", str(tmp_path.parent / "d/*.jpg")]


def test_a_set_names_its_bands(tmp_path):
    assert read(tmp_path, SHIPS + "bands = [4, 3, 2]")[0].decoding == {"ignore_exif": False, "bands": (4, 3, 2)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHIPS + "bands = [0, 1, 2]", "counted from 1"),
        ("", "names no labelled set"),
        (SHIPS + SHIPS, "not valid TOML.*line 4"),
        ('images = "a"', "`images` is not a set"),
        ('[ships]\ngt = "b"', r"\[ships\] has no `images`"),
        (SHIPS + "shares = 1", "unknown key `shares`"),
        (SHIPS + 'share = "30%"', "must be a number above 0"),
        (SHIPS + "share = nan", "must be a number above 0"),
        (SHIPS + 'labels = "labels/"', 'must be "wanted" or'),
        (SHIPS + 'share = 1\n[more]\nimages = "c"', r"\[more\] has no `share`"),
        (SHIPS + '[more]\nimages = "c"\nimage_list = "d"', "needs `gt`"),
        (SHIPS + '[more]\nimages = "c"\nsearch = 0', "would teach nothing"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


def test_the_manual_describes_every_key_and_its_files_are_valid(tmp_path):
    manual = (DOCS / "training.md").read_text()
    assert all(f"`{field.name}`" in manual for field in fields(ImageSet)[1:])
    assert len(read(tmp_path, re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])) == 3
    assert sum(one.share for one in read_sets(DOCS / "broad-sets.toml", Storage())) == pytest.approx(100, abs=0.1)
