import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import oop_kernels.settings
from oop_dist.errors import IncompleteError
from oop_dist.executors.jobs import Execution
from oop_dist.output import Output, Shard
from oop_dist.runs import planning, tar_parts
from oop_dist.runs.plan.files import Assignment
from oop_dist.runs.search import batching, searching
from oop_dist.runs.search.batching import Work
from oop_dist.sources.archives import tars
from oop_dist.sources.file_kinds import Selection
from oop_dist.storage import Storage
from oop_dist.storage.disk import LocalBackend
from oop_kernels.errors import OopError, UsageError
from oop_workflows import status
from tests import kit
from tests.kit import expected, found, images, png, run, shades, tar, write


def snapshot(out):
    return {file.url: file.version for file in Storage().walk(str(out))}


def during_first_search(monkeypatch, action):
    search = searching.Searcher.__call__

    def once(self, content):
        monkeypatch.setattr(searching.Searcher, "__call__", search)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(action).result()
        return search(self, content)

    monkeypatch.setattr(searching.Searcher, "__call__", once)


def test_finished_run_is_recognised_without_opening_a_shard(folder, out, monkeypatch):
    run(folder, out)
    before, opened, read = snapshot(out), [], LocalBackend.read
    monkeypatch.setattr(LocalBackend, "read", lambda self, url, *span: opened.append(url) or read(self, url, *span))
    outcome = run(folder, out)
    assert (outcome.computed, outcome.state.done_or_failed, snapshot(out)) == (0, 7, before)
    assert opened and all("/_run/" in url for url in opened)


def test_copied_output_and_lost_progress_file_cost_nothing(folder, out, tmp_path):
    run(folder, out)
    shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copy)
    (out / "_run/progress.json").write_text("{")
    assert run(folder, out).computed == run(folder, tmp_path / "copy").computed == 0


@pytest.mark.parametrize("name", ["shard=000001/proposals.parquet", "_images/shard=000001/images.parquet"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:99])])
def test_lost_or_cut_shard_file_is_redone(folder, out, name, harm):
    run(folder, out)
    harm(out / name)
    assert [shard.number for shard in Output.open(out).state().pending] == [1]
    assert (run(folder, out).computed, found(out)) == (3, expected(7, 10))


def test_grown_dataset_costs_only_its_new_images(folder, out, tmp_path):
    run(folder, out)
    before = {url: version for url, version in snapshot(out).items() if url.endswith(".parquet")}
    write(folder, shades(2))  # these sort first
    outcome = run([folder, write(tmp_path / "later", shades(1, 10))], out)
    assert outcome.computed == 3
    assert before.items() <= snapshot(out).items()
    assert found(out) == expected(7, 10) | expected(2) | {"later/010.png": 10}


def test_changed_images_are_redone_and_vanished_ones_kept(folder, out):
    run(folder, out)
    shards = images(out).shard.to_dict()
    (folder / "010.png").unlink()
    assert run(folder, out).computed == 0
    outcome = run(write(folder, {"011.png": png(99)}), out)
    assert (outcome.computed, sum(shard.gone for shard in outcome.state.finished)) == (1, 1)
    assert found(out) == expected(7, 10) | {"011.png": 99}
    outcome = run(write(folder, {"010.png": png(98)}), out)
    assert (outcome.computed, found(out)["010.png"], images(out).shard.to_dict()) == (1, 98, shards)


@pytest.mark.parametrize("pack", [tar, kit.zipped])
def test_rewritten_archive_costs_only_what_differs(tmp_path, out, pack):
    name = "a.tar" if pack is tar else "a.zip"
    folder = write(tmp_path / "in", {name: pack(shades(5)), "loose.png": png(7)})
    run(folder, out)
    outcome = run(write(folder, {name: pack(shades(1, 50) | shades(4, 1) | {"002.png": png(77)})}), out)
    everything = expected(5, prefix=f"{name}/") | {f"{name}/050.png": 50, f"{name}/002.png": 77, "loose.png": 7}
    assert (outcome.computed, found(out)) == (2, everything)
    (folder / name).unlink()
    outcome = run(folder, out)
    assert (outcome.computed, outcome.state.complete, found(out)) == (0, True, everything)


def test_dataset_downloaded_again_is_searched_only_where_it_differs(folder, out):
    run(folder, out)
    assert len(png(11)) == len(png(21))
    write(folder, shades(7, start=10) | {"011.png": png(21)})
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    assert (run(folder, out).computed, found(out)) == (1, expected(7, 10) | {"011.png": 21})
    before = snapshot(out)
    assert (run(folder, out).computed, snapshot(out)) == (0, before)


def test_every_shard_is_in_one_batch_and_the_last_batches_are_single_shards():
    pending = [Work(Shard(number, 32, 0, *[""] * 5, 0, 0), False, Assignment()) for number in range(94)]
    batches = batching._tapered(pending, slots=2)
    assert [entry for batch in batches for entry in batch] == pending
    assert (len(batches[0]), [len(batch) for batch in batches[-4:]]) == (6, [1, 1, 1, 1])


def test_failed_images_stay_failed_until_retried(folder, out, monkeypatch):
    write(folder, {"011.png": png(kit.RAISE), "012.png": b"", "013.png": png(kit.NOTHING)})
    assert run(folder, out).state.failed_by_cause == {"error": 1, "empty": 1}
    search = searching.Searcher.__call__
    monkeypatch.setattr(searching.Searcher, "__call__", lambda self, content: search(self, content and png(55)))
    assert run(folder, out).computed == 0
    assert run(folder, out, retry_failed=True).computed == 2
    assert found(out) == expected(7, 10) | {"011.png": 55, "012.png": "empty", "013.png": None}
    assert run(folder, out).computed == 0


def test_other_settings_are_refused_by_name(folder, out, monkeypatch):
    run(folder, out)
    before = snapshot(out)
    with pytest.raises(UsageError, match=r"top-k\) was 1000 and is now 5"):
        run(folder, out, top_k=5)
    monkeypatch.setattr(oop_kernels.settings, "ALGORITHM_VERSION", 99)
    with pytest.raises(UsageError, match="made by another release"):
        run(folder, out)
    assert snapshot(out) == before


def test_newer_format_is_refused(folder, out):
    run(folder, out)
    (out / "_run/run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UsageError, match="format 99"):
        run(folder, out)


def test_overwrite_removes_only_our_files_and_only_for_good_inputs(folder, out, tmp_path):
    run(folder, out)
    theirs = {"_notes.txt": b"mine", "_run/notes.txt": b"mine", "shard=000002/_mine.parquet": b"mine"}
    write(out, theirs)
    with pytest.raises(UsageError, match="does not exist"):
        run(tmp_path / "typo", out, overwrite=True)
    assert found(out) == expected(7, 10)
    run(folder / "012.png", out, top_k=5, overwrite=True)
    assert found(out) == expected(1, 12)
    assert all((out / name).read_bytes() == b"mine" for name in theirs)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["thesis.tex", "shard=000000/proposals.parquet"])
def test_foreign_folder_is_refused(folder, out, overwrite, name):
    before = snapshot(write(out, {name: b"precious"}))
    with pytest.raises(UsageError, match="not empty"):
        run(folder, out, overwrite=overwrite)
    assert snapshot(out) == before


def test_simultaneous_runs_agree(folder, out):
    write(folder, {"a.tar": tar(shades(5))})
    with ThreadPoolExecutor(3) as threads:
        outcomes = list(threads.map(lambda size: run(folder, out, shard_size=size), [2, 3, 4]))
    assert all(outcome.state.complete for outcome in outcomes)
    assert found(out) == expected(7, 10) | expected(5, prefix="a.tar/")


def test_overtaken_run_leaves_an_overwritten_output_alone(folder, out, monkeypatch):
    during_first_search(monkeypatch, lambda: run(folder / "016.png", out, top_k=5, overwrite=True))
    with pytest.raises(IncompleteError, match="taken over"):
        run(folder, out)
    assert found(out) == expected(1, 16)


def test_overtaken_run_does_not_restore_a_changed_image(folder, out, monkeypatch):
    during_first_search(monkeypatch, lambda: run(write(folder, {"010.png": png(99)}), out))
    run(folder, out)
    assert found(out) == expected(7, 10) | {"010.png": 99}


@pytest.mark.parametrize(
    "mistake",
    [
        {"files": {"a.tar": tar(shades(2))}, "selection": Selection(include=("*.jpeg",))},
        {"files": {"a.tar": tar([("x.png", png(1)), ("./x.png", png(2))])}},
        {"files": {"a.zip": b"cut off"}},
        {"files": shades(2), "proposer": lambda settings: __import__("absent_library")},
        {"files": shades(2), "execution": Execution("ray", address="nowhere")},
    ],
)
def test_overwrite_erases_nothing_until_the_new_run_is_known_to_be_valid(folder, out, tmp_path, mistake):
    run(folder, out)
    before, options = snapshot(out), dict(mistake)
    with pytest.raises(OopError):
        run(write(tmp_path / "new", options.pop("files")), out, overwrite=True, top_k=5, **options)
    assert before.items() <= snapshot(out).items()
    assert (run(folder, out).computed, found(out)) == (0, expected(7, 10))


def test_status_after_many_additions_takes_few_requests(folder, out, monkeypatch):
    for shade in range(30):
        run(write(folder, shades(1, 100 + shade)), out)
    requests, read = [], LocalBackend.read
    monkeypatch.setattr(LocalBackend, "read", lambda self, url, *span: requests.append(url) or read(self, url, *span))
    state = Output.open(out).state()
    assert (state.done_or_failed, len(requests) <= 12) == (37, True)
    (out / "_run/snapshot.json").unlink()
    assert replace(Output.open(out).state().manifest, since_snapshot=0) == replace(state.manifest, since_snapshot=0)


@pytest.fixture
def summed(monkeypatch):
    """The names of the members that indexing has read. It is killed at the seventh."""
    summed, checksum = [], tars._checksum

    def die_at_the_seventh(stream, entry):
        summed.append(entry.name)
        if len(summed) == 7:
            raise kit.Killed
        return checksum(stream, entry)

    monkeypatch.setattr(tars, "_checksum", die_at_the_seventh)
    return summed


def test_indexing_a_long_tar_resumes_where_it_was_killed(tmp_path, out, summed, monkeypatch):
    members = [pair for name, data in shades(10).items() for pair in [(name, data), (f"{name}.json", b"{}")]]
    archive = write(tmp_path, {"a.tar": tar(members)}) / "a.tar"
    monkeypatch.setattr(tar_parts, "PART_BYTES", 4096)  # two images and their notes
    with pytest.raises(kit.Killed):
        run(archive, out)
    assert not run(write(tmp_path / "other", shades(1, 50)), out).state.complete
    state = run(archive, out).state
    assert summed[7:] == list(shades(4, 6))
    assert found(out) == expected(10, prefix="a.tar/") | {"other/050.png": 50}
    assert state.complete and state.manifest.archives[str(archive)].skipped == {".json": 10}
    assert not (out / "_run/indexing").exists()


def test_indexing_shows_its_total_and_keeps_what_it_has_finished(tmp_path, out, summed, monkeypatch, capsys):
    folder = write(tmp_path / "in", {f"{shade}.tar": tar(shades(1, shade)) for shade in range(9)})
    monkeypatch.setattr(planning, "_SECONDS_PER_GENERATION", 0)
    with pytest.raises(kit.Killed):
        run(folder, out, Execution("inline", progress=True))
    counts = status(out)
    assert "Indexing: 1/9" in capsys.readouterr().err and counts.planning and counts.archives_indexed >= 4
    assert f"indexed    {counts.archives_indexed} of 9 archives" in str(counts)
    assert run(folder, out).state.complete and len(summed) == 7 + 9 - counts.archives_indexed


def test_another_programs_record_does_not_make_a_folder_ours(folder, out):
    before = snapshot(write(out, {"_run/run.json": b'{"epochs": 3}'}))
    with pytest.raises(UsageError, match="not empty"):
        run(folder, out, overwrite=True)
    assert snapshot(out) == before


def test_a_run_with_a_damaged_record_can_be_overwritten(folder, out):
    run(folder, out)
    assert run(folder, write(out, {"_run/run.json": b"{"}), overwrite=True).computed == 7


def test_a_refused_first_command_leaves_a_run_that_has_started_beside_it(folder, out, monkeypatch):
    def refuse_after_another_run(_):
        monkeypatch.undo()
        run(folder, out)
        raise UsageError("Refused.")

    monkeypatch.setattr("oop_dist.runs.planning.Planner.plan", refuse_after_another_run)
    with pytest.raises(UsageError, match="Refused"):
        run(folder, out)
    assert found(out) == expected(7, 10)
