"""Runs that release 0.1.0 wrote stay readable, and can be finished and added to."""

import json
import shutil
from pathlib import Path

import pandas as pd
import polars
import pytest
from filelock import FileLock

from oop_workflows import UnfinishedRunWarning, crops, read_proposals, run, status
from tests import kit

STORED, RECORDED = Path(__file__).parents[1] / "stored/0.1.0", Path("/tmp/oop-stored")
SAME = {"model": "voc", "zoom": False, "top_k": 5, "executor": "inline"}
IDS = {"a.jpg", "b.jpg", "broken.jpg", "sub/c.jpg", "sub/d.jpg", "sub/e.jpg", "z.tar.gz/f.jpg", "z.tar.gz/g.jpg"}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A copy of the stored folder, linked from the path that its runs recorded."""
    with FileLock(f"{RECORDED}.lock"):
        RECORDED.unlink(missing_ok=True)
        RECORDED.symlink_to(shutil.copytree(STORED, tmp_path / "stored", copy_function=shutil.copy))
        monkeypatch.chdir(tmp_path)
        yield RECORDED
        RECORDED.unlink()


def boxes(output, image_ids):
    rows = kit.table(output).drop(columns="shard")
    return rows[rows.image_id.isin(image_ids)].reset_index(drop=True)


@pytest.mark.parametrize("name", ["finished", "unfinished", "misreported"])
def test_every_command_reads_it_and_leaves_it_unchanged(here, oop, name):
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
    files = [path.relative_to(here) for path in (here / name).rglob("*") if path.is_file()]
    assert all((here / path).read_bytes() == (STORED / path).read_bytes() for path in files)


def test_images_that_were_never_searched_are_pending_again(here):
    found = status(here / "misreported")
    assert (found.complete, found.total, found.pending, found.vanished) == (False, 8, 3, 3)
    with pytest.warns(UnfinishedRunWarning):
        reader = read_proposals(here / "misreported")
    assert len(reader) == len(list(reader)) == 5


@pytest.mark.parametrize("name", ["finished", "unfinished", "misreported"])
def test_it_is_finished_and_added_to_without_loss(here, name):
    before = status(here / name)
    searched = set(kit.images(here / name).index)
    kit.write(here / "photos", {"new.png": kit.encoded(kit.photo(), "PNG")})
    summary = run(here / "photos", here / name, **SAME)
    # The copy has new file times, and 0.1.0 kept no checksum of an image that failed.
    assert summary.processed == before.pending + 1 + before.failed
    assert (summary.complete, set(kit.images(here / name).index)) == (True, IDS | {"new.png"})
    assert boxes(here / name, searched).equals(boxes(STORED / name, searched))
    assert json.loads((here / name / "_run/run.json").read_text())["format"] == 2


def test_new_columns_are_null_for_old_shards_in_every_reader(here):
    more = kit.write(here / "more", {"new.png": kit.encoded(kit.photo(), "PNG")})
    run(more, here / "finished", **SAME)
    views = pd.read_parquet(here / "finished/_images").set_index("image_id").n_views
    assert (views.dropna().to_dict(), len(views)) == ({"more/new.png": 1}, 9)
    assert polars.read_parquet(here / "finished/_images/shard=*/*.parquet")["n_views"].null_count() == 8


def test_its_data_can_be_moved_and_then_renamed(here):
    (here / "photos").rename(here / "elsewhere")
    assert run(here / "elsewhere", here / "finished", **SAME).processed == 1  # the broken one
    assert kit.table(here / "finished").equals(kit.table(STORED / "finished"))
    (here / "photos").symlink_to("elsewhere")
    (here / "photos/sub").rename(here / "photos/other")
    run(here / "photos", here / "misreported", **SAME, prune=True)
    assert set(kit.images(here / "misreported").index) == {name.replace("sub/", "other/") for name in IDS}


def test_the_refusal_names_the_options_that_go_on_with_it(here, oop):
    exit_status, said = oop("run", here / "photos", "-o", here / "unfinished")
    assert exit_status == 2 and "give --top-k 5 --model voc --no-zoom;" in said


def test_its_crops_stay_done_and_outlive_their_sources(here):
    def cut():
        return crops(here / "finished", here / "crops", top_k=1, size=16, executor="inline")

    assert cut().images == 0
    (here / "photos/a.jpg").unlink()
    run(here / "photos", here / "finished", **SAME)
    cut()
    assert set(pd.read_parquet(here / "crops/_index").image_id) == IDS - {"broken.jpg"}
    assert (here / "crops/a.jpg/0000.jpg").read_bytes() == (STORED / "crops/a.jpg/0000.jpg").read_bytes()
