"""Runs that earlier releases wrote stay readable, and are not continued."""

import contextlib
import shutil
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

from oop_dist.decoding import open_image
from oop_dist.output import Output
from oop_dist.sources import checksums
from oop_dist.sources.loading import fetch_images
from oop_workflows import UnfinishedRunWarning, crops, read_proposals, status
from tests import kit

STORED, RECORDED = Path(__file__).parents[1] / "stored", Path("/tmp/oop-stored")
RELEASES = ["0.1.0", "0.2.0"]


@pytest.fixture
def here(release, tmp_path, monkeypatch):
    """A copy of the release's folder, linked from the path that its runs recorded."""
    with FileLock(f"{RECORDED}.lock"):
        RECORDED.unlink(missing_ok=True)
        RECORDED.symlink_to(shutil.copytree(STORED / release, tmp_path / "stored", copy_function=shutil.copy))
        monkeypatch.chdir(tmp_path)
        yield RECORDED
        RECORDED.unlink()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("release", "name"),
    [*((release, name) for release in RELEASES for name in ("finished", "unfinished")), ("0.1.0", "misreported")],
)
def test_every_command_reads_it_and_leaves_it_unchanged(here, oop, release, name):
    Path("labels.csv").write_text("image_id,x1,y1,x2,y2\na.jpg,5,5,40,40\n")
    for command, *options in (
        ["status"],
        ["eval", "--gt", "labels.csv", "--report", "report.html"],
        ["show", "-o", "one.png", "--image", "a.jpg"],
        ["crops", "-o", "cut", "--top-k", "1", "--executor", "inline"],
        ["export", "-o", "all.csv", "--format", "csv", "--partial"],
    ):
        exit_status, said = oop(command, here / name, *options)
        assert exit_status == 0, said
    assert contents(here / name) == contents(STORED / release / name)


@pytest.mark.parametrize("release", ["0.1.0"])
def test_images_that_were_never_searched_are_pending_again(here):
    found = status(here / "misreported")
    assert (found.complete, found.total, found.pending, found.vanished) == (False, 8, 3, 3)
    with pytest.warns(UnfinishedRunWarning):
        reader = read_proposals(here / "misreported")
    assert len(reader) == len(list(reader)) == 5


@pytest.mark.parametrize("release", RELEASES)
def test_it_is_not_continued(here, oop, release):
    exit_status, said = oop("run", here / "photos", "-o", here / "unfinished", "--top-k", 5)
    assert exit_status == 2 and "not continued" in said and "--overwrite" in said
    assert contents(here / "unfinished") == contents(STORED / release / "unfinished")
    kit.run(kit.write(Path("new"), kit.shades(1)), here / "unfinished", overwrite=True)
    assert kit.found(here / "unfinished") == kit.expected(1)


@pytest.mark.parametrize("release", RELEASES)
def test_its_checksums_verify_images_in_a_new_place(here, oop):
    moved = (here / "photos").rename(here / "elsewhere")
    (moved / "a.jpg").write_bytes((moved / "a.jpg").read_bytes()[:-1] + b"!")
    exit_status, said = oop("show", here / "finished", "-o", "pictures", "--input", moved)
    assert exit_status == 0 and "a.jpg has changed" in said
    assert f"Drew {status(here / 'finished').done - 1} images" in said


@pytest.mark.parametrize("release", ["0.2.0"])
def test_its_rasters_keep_their_sidecars(here):
    output = Output.open(here / "finished")
    items = {item.image_id: item for shard in output.state().finished for item in output.searched_items(shard)}
    assert checksums.is_exact(items["map.tif"].checksum)
    ((_, content),) = fetch_images(output.storage, [items["map.tif"]])
    with contextlib.closing(open_image(content)) as image:
        assert image.facts.transform[2] == 100


@pytest.mark.parametrize("release", RELEASES)
def test_its_crops_stay_done(here, release):
    assert crops(here / "finished", here / "crops", top_k=1, size=16, executor="inline").images == 0
    assert len(pd.read_parquet(here / "crops/_index")) == status(here / "finished").done
