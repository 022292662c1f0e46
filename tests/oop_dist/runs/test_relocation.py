import os
import shutil
import zlib

import pytest

from oop_dist.sources import checksums
from oop_dist.storage import Storage
from tests import kit
from tests.kit import expected, found, images, interrupted_run, png, run, shades, tar, write

FILES = shades(4, 10) | {"sub/a.tar": tar(shades(2)), "sub/x.png": png(20), "bad.png": b"?"}
RESULTS = expected(4, 10) | expected(2, prefix="sub/a.tar/") | {"sub/x.png": 20, "bad.png": "not an image"}


def frames(start):
    """A day's frames: always the same names and sizes."""
    return {f"{number}.png": png(start + number).ljust(99, b"\0") for number in range(6)}


@pytest.mark.parametrize("place", ["new", "far/away/old"])
@pytest.mark.parametrize(
    "transfer", [shutil.move, lambda old, new: shutil.copytree(old, new, copy_function=shutil.copy)]
)
def test_moved_or_copied_dataset_keeps_its_ids_and_is_not_searched_again(tmp_path, out, place, transfer):
    run(write(tmp_path / "old", FILES), out)
    transfer(tmp_path / "old", new := tmp_path / place)
    outcome = run(write(new, {"added.png": png(30)}), out)
    assert (outcome.computed, outcome.state.complete, found(out)) == (1, True, RESULTS | {"added.png": 30})
    assert images(out).source.str.startswith(f"{new}/").all()
    assert run(new, out).state.manifest.generation == outcome.state.manifest.generation


def test_copy_to_s3_and_back(tmp_path, out, s3):
    run(write(tmp_path / "old", FILES), out, storage=(storage := Storage(s3.options)))
    for name, content in FILES.items():
        storage.write(f"{s3.url}/photos/{name}", content)
    for place in f"{s3.url}/photos", tmp_path / "old":
        assert (run(place, out, storage=storage).computed, found(out)) == (0, RESULTS)
        assert images(out).source.str.startswith(f"{place}/").all()


def test_a_file_edited_or_deleted_during_a_move_is_noticed(tmp_path, out):
    run(write(tmp_path / "old", frames(10)), out)
    new = (tmp_path / "old").rename(tmp_path / "new")
    (new / "0.png").unlink()
    times = (new / "1.png").stat()
    os.utime(write(new, {"1.png": frames(50)["1.png"]}) / "1.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    outcome = run(new, out)
    assert (outcome.computed, sum(shard.gone for shard in outcome.state.finished)) == (1, 1)
    assert found(out) == {f"{number}.png": 10 + number for number in range(6)} | {"1.png": 51}


@pytest.mark.parametrize("is_first_day_gone", [False, True])
def test_another_days_frames_are_no_move(tmp_path, out, is_first_day_gone):
    blank = {f"blank{number}.png": png(0) for number in range(20)}
    days = write(tmp_path / "day1", frames(10) | blank), write(tmp_path / "day2", frames(50) | blank)
    for path in tmp_path.glob("day*/*"):
        os.utime(path, (1, 1))
    run(days[0], out)
    if is_first_day_gone:
        shutil.rmtree(days[0])
    assert run(days[1], out).computed == 26
    assert (found(out)["0.png"], found(out)["day2/0.png"]) == (10, 50)


def test_a_shared_file_is_a_duplicate_and_no_move(folder, out, tmp_path):
    run(write(folder, {"icons/logo.png": png(1)}), out)
    run(write(tmp_path / "other", {"icons/logo.png": png(1)}), out)
    assert {"icons/logo.png", "other/icons/logo.png"} <= found(out).keys()


def test_a_file_shared_with_a_folder_that_is_gone_does_not_put_its_results_at_risk(tmp_path, out):
    run(write(tmp_path / "day1", shades(4, 10) | {"logo.png": png(1)}), out)
    shutil.rmtree(tmp_path / "day1")
    outcome = run(write(tmp_path / "day2", shades(4, 50) | {"logo.png": png(1)}), out, prune=True)
    assert found(out) == expected(4, 10) | expected(4, 50, "day2/") | {"logo.png": 1, "day2/logo.png": 1}
    assert not any(shard.gone for shard in outcome.state.finished)


@pytest.mark.parametrize("shards", [0, 1, 9])
def test_results_follow_a_renamed_folder(tmp_path, out, shards):
    duplicates = {"sub/y.png": png(20), "sub/z.png": png(20)}
    interrupted_run(folder := write(tmp_path / "in", FILES | duplicates), out, shards)
    (folder / "sub").rename(folder / "renamed")
    outcome = run(folder, out)
    everything = RESULTS | dict.fromkeys(duplicates, 20)
    assert found(out) == {name.replace("sub/", "renamed/"): shade for name, shade in everything.items()}
    assert outcome.state.complete and (shards < 9 or outcome.computed == 0)


def test_a_rename_needs_the_old_file_gone_and_a_match_one_to_one(folder, out):
    run(folder, out)
    (folder / "010.png").rename(folder / "renamed.png")
    shutil.copy(folder / "011.png", folder / "copy.png")
    shutil.copy(folder / "012.png", folder / "first.png")
    (folder / "012.png").rename(folder / "second.png")
    assert run(folder, out).computed == 3
    assert found(out) == expected(6, 11) | {"renamed.png": 10, "copy.png": 11, "first.png": 12, "second.png": 12}


def test_equal_size_and_crc_are_not_taken_for_equal_content(tmp_path, out):
    # Whatever comes before it, a message's own CRC-32 at its end brings the whole to one constant.
    first, second = (data + zlib.crc32(data).to_bytes(4, "little") for data in list(frames(10).values())[:2])
    assert checksums.checksum_of(first, checksums.WEAK) == checksums.checksum_of(second, checksums.WEAK)
    run(folder := write(tmp_path / "in", {"a.png": first, "kept.png": first + b"!"}), out)
    (folder / "a.png").unlink()
    run(write(folder, {"b.png": second}), out)
    assert found(out) == {"a.png": 10, "b.png": 11, "kept.png": 10}


def test_new_files_at_the_old_place_of_moved_ones_get_other_ids(tmp_path, out):
    run([write(tmp_path / "data/a", frames(10)), other := write(tmp_path / "data/b", shades(1))], out)
    run([(tmp_path / "data/a").rename(tmp_path / "data/c"), other], out)
    run(write(tmp_path / "data/a", frames(50)), out)
    assert sorted(found(out).values()) == [0, *range(10, 16), *range(50, 56)] and found(out)["a/0.png"] == 10


def test_a_large_raster_is_recognised_by_samples(tmp_path, out, monkeypatch):
    monkeypatch.setattr("oop_dist.sources.loading._MOST_FETCHED", 0)
    run(write(tmp_path / "in", {"a.tif": kit.encoded(kit.photo(), "TIFF")}), out)
    (tmp_path / "in/a.tif").rename(tmp_path / "in/b.tif")
    assert (run(tmp_path / "in", out).computed, list(found(out))) == (0, ["b.tif"])


def test_before_any_search_a_move_is_told_from_another_day_by_file_times(tmp_path, out):
    interrupted_run(write(tmp_path / "day1", frames(10)), out, 0)
    moved = (tmp_path / "day1").rename(tmp_path / "moved")
    for path in write(tmp_path / "day2", frames(50)).iterdir():
        os.utime(path, (1, 1))
    assert not run(tmp_path / "day2", out).state.complete
    assert run(moved, out).state.complete and (found(out)["0.png"], len(found(out))) == (10, 12)
