"""Counts and exit statuses, when inputs come and go."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import oop_workflows
from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, heartbeat, writer
from oop_workflows import UnfinishedRunWarning, read_proposals, status
from tests import kit
from tests.kit import expected, found, png, shades, tar, write


def killed(search, *words):
    """A run that is planned, and searches nothing."""
    with mock.patch.object(writer, "publish", side_effect=kit.Killed), pytest.raises(kit.Killed):
        search(*words)


def cropped(oop, *options):
    exit_status, said = oop("crops", "out", "-o", "crops", "--top-k", 1, "--executor", "inline", *options)
    assert exit_status == 0, said
    return set(pd.read_parquet("crops/_index").image_id)


@pytest.mark.parametrize("files", [shades(7, 10), {"a.tar": tar(shades(7, 10))}])
def test_images_that_vanish_unsearched_leave_the_run_incomplete_until_pruned(search, oop, files):
    write(Path("in"), shades(4))
    killed(search, write(Path("in/disk"), files).parent)
    shutil.move("in/disk", "unmounted")
    for _ in range(2):
        exit_status, said = search("in")
        assert exit_status == 1 and "7 of its images were never searched" in said and "--prune" in said
    with pytest.warns(UnfinishedRunWarning, match="7 of 11"):
        reader = read_proposals("out")
    assert len(reader) == 4 and set(reader) == cropped(oop) == set(shades(4))
    exit_status, said = search("in", "--prune")
    assert exit_status == 0 and "pruned     7 images" in said and "010.png" in said
    assert (status("out").total, found("out")) == (4, expected(4))


def test_other_inputs_are_neither_vanished_nor_pruned_nor_taken_as_done(search, oop):
    killed(search, write(Path("day1"), shades(4) | {"a.tar": tar(shades(1, 9))}))
    exit_status, said = search(write(Path("day2"), shades(2, 50)), "--prune")
    assert exit_status == 1 and "did not name" in said and status("out").pending == 5
    assert search("day1")[0] == 0
    (Path("day1") / "000.png").rename("away.png")
    assert search("day2", "--prune")[0] == 0
    Path("away.png").rename("day1/000.png")
    assert (status("out").vanished, len(cropped(oop))) == (0, 7)


def test_prune_drops_results_only_of_files_that_are_really_gone(search):
    write(Path("in"), shades(4) | {"a.tar": tar(shades(2, 10)), "b.tar": tar(shades(1, 20))})
    search("in", write(Path("listed"), shades(2, 30) | {"all.txt": b"030.png\n031.png"}) / "all.txt")
    write(Path("listed"), {"all.txt": b"031.png"})
    Path("in/000.png").unlink()
    report = search(
        "in",
        "listed/all.txt",
        "--prune",
        "--json",
        *("--exclude", "001.png", "--exclude", "b.tar"),
        "--exclude",
        "010.png",
    )
    assert json.loads(report[1])["pruned_ids"] == ["in/000.png"] and len(found("out")) == 8
    shutil.rmtree("in")
    assert search("typo", "--prune")[0] == search("in")[0] == 2
    assert search("in", "--prune")[0] == 0 and set(found("out")) == {"listed/030.png", "listed/031.png"}
    shutil.rmtree("listed")
    assert search("listed", "--prune")[0] == 2 and len(found("out")) == 2


def test_excluded_images_that_were_planned_can_be_given_up(search):
    killed(search, write(Path("in"), shades(2) | {"val/x.png": png(5), "val/0.tar": tar(shades(2))}))
    assert search("in", "--exclude", "val/*")[0] == 1
    assert (search("in", "--exclude", "val/*", "--prune")[0], found("out")) == (0, expected(2))


def test_exit_status_follows_the_named_present_images_and_their_newest_batch(search):
    bad = {f"bad{number}.png": b"?" * (number + 1) for number in range(3)}
    assert search(write(Path("in"), shades(9)))[0] == 0
    for _ in range(2):
        exit_status, said = search(write(Path("in"), bad))
        assert exit_status == 1 and "3 of 3 images failed in the newest batch" in said and "--retry-failed" in said
    assert search(write(Path("other"), shades(2, 50)))[0] == 0
    assert search("in")[0] == 1 and search("in", "--exclude", "bad*")[0] == 0
    for name in bad:
        Path("in", name).unlink()
    assert search("in", "--max-failed", 0)[0] == 0


@pytest.mark.parametrize(
    ("option", "pattern", "folders"),
    [("--exclude", "val/*", {"train"}), ("--include", "train/*", {"train"}), ("--include", "*.png", {"train", "val"})],
)
def test_globs_treat_an_archive_as_a_folder(search, option, pattern, folders):
    files = {"0.tar": tar(shades(1)), "x.png": png(1)}
    search(
        write(Path("in"), {f"{f}/{name}": data for f in ("train", "val") for name, data in files.items()}),
        option,
        pattern,
    )
    assert set(found("out")) == {f"{folder}/{name}" for folder in folders for name in ("0.tar/000.png", "x.png")}


def test_json_is_this_invocations_result(search):
    write(Path("in"), shades(2) | {"notes.txt": b"", "a.zip": kit.zipped({"x.json": b"{}", "y.png": png(3)})})
    first, second = (json.loads(search("in", "--json")[1]) for _ in range(2))
    assert (first["processed"], second["processed"], second["done"], second["error"]) == (3, 0, 3, None)
    assert second["skipped"] == {".json": 1, ".txt": 1} and not second["running"]
    assert "does not exist" in json.JSONDecoder().raw_decode(search("typo", "--json")[1])[0]["error"]


@pytest.mark.parametrize("target", ["gallery.html", "pictures"])
def test_show_and_crops_need_the_very_files_and_take_their_new_place(search, oop, target):
    write(Path("in"), {name: data.ljust(99, b"\0") for name, data in shades(5).items()} | {"a.tar": tar(shades(1, 9))})
    search("in")
    Path("in").rename("elsewhere")
    exit_status, said = oop("show", "out", "-o", target)
    assert exit_status == 1 and "--input" in said and not Path(target).exists()
    write(Path("elsewhere"), {"001.png": png(77).ljust(99, b"\0")})
    exit_status, said = oop("show", "out", "-o", target, "--input", "elsewhere")
    assert exit_status == 0 and "Drew 5 images" in said and "001.png has changed" in said
    exit_status, said = oop("crops", "out", "-o", "crops", "--top-k", 1, "--executor", "inline", "--input", "elsewhere")
    assert exit_status == 1 and "001.png has changed" in said and len(list(Path("crops").rglob("*.jpg"))) == 5
    assert search("elsewhere", "--moved-from", "in")[0] == 0 and len(cropped(oop)) == 6


def test_the_first_of_two_runs_to_finish_succeeds_while_the_other_lives(search):
    is_searching, may_go_on = threading.Event(), threading.Event()

    class Held(kit.ByShade):
        def __call__(self, rgb, size):
            if rgb[0, 0, 0] >= 50:
                is_searching.set()
                may_go_on.wait()
            return super().__call__(rgb, size)

    def run(folder):
        return search(folder, "--json")

    slow, quick = write(Path("slow"), shades(4, 50)), write(Path("quick"), shades(2))
    with mock.patch("oop_dist.runs.method.Method.build", lambda self: Held(None)), ThreadPoolExecutor(1) as thread:
        other = thread.submit(oop_workflows.run, slow, "out", executor="inline")
        try:
            is_searching.wait()
            exit_status, said = run(quick)
            assert (exit_status, json.loads(said)["complete"], json.loads(said)["pending"]) == (0, False, 4)
            # Once the other run has said which shards are its own, it no longer answers for a dead run's.
            output = Output.open("out")
            while heartbeat.live_drivers(output.storage, output.layout, output.state().files) != [(1, [[0, 0]])]:
                time.sleep(0.05)
            assert status("out").workers == 1 and "workers    1" in str(status("out"))
            killed(search, write(Path("dead"), shades(1, 20)))
            assert run(quick)[0] == 1
            run("dead")
        finally:
            may_go_on.set()
    assert other.result().complete and status("out").workers == 0


def test_waiting_for_workers_does_not_count_in_the_rate(search, monkeypatch):
    clock, slots = [1000.0], Workers.slots

    def wait_an_hour_once(workers):
        if not workers.waited:
            workers.waited += 3600
            clock[0] += 3602
        return slots(workers)

    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr(Workers, "slots", wait_an_hour_once)
    search(write(Path("in"), shades(6)))
    assert status("out").rate == 3


def test_keys_of_parquet_rows(search):
    def keys():
        return kit.images("out").sample_key.tolist()

    columns = {"id": [7, 7], "name": ["x", "y"], "jpg": [png(1), png(2)]}
    exit_status, said = search(write(Path("in"), {"a.parquet": kit.parquet(columns)}))
    assert exit_status == 2 and "column id repeats" in said and "--key-column" in said
    assert "has id, name, jpg" in search("in", "--key-column", "typo")[1]
    assert (search("in", "--key-column", "id")[0], keys()) == (0, ["7", "7"])
    assert "nothing processed" in search("in", "--key-column", "name")[1] and keys() == ["x", "y"]
    search(write(Path("in"), {"a.parquet": kit.parquet(columns | {"uid": ["u", "v"]})}))
    assert keys() == ["u", "v"]


def test_an_image_that_was_only_probed_is_not_counted_as_zoomed(search, monkeypatch):
    monkeypatch.setattr(kit.ByShade, "search_image", lambda self, at: (self(at.rgb, at.size), int(at.rgb[0, 0, 0])))
    search(write(Path("in"), shades(4, 1)))
    assert (kit.images("out").n_views.tolist(), status("out").zoomed) == ([1, 2, 3, 4], 2)
