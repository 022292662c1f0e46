"""Moves are stated, renames are proved by a hash, and a result is reused only for the same bytes."""

import os
import shutil
import zlib

import pytest

from oop_dist.sources import checksums
from oop_dist.sources.file_kinds import Selection
from oop_dist.storage import Storage
from oop_kernels.errors import UsageError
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
    run(old := write(tmp_path / "old", FILES), out)
    transfer(old, new := tmp_path / place)
    outcome = run(write(new, {"added.png": png(30)}), out, moved_from=[old])
    assert (outcome.computed, outcome.state.complete, found(out)) == (1, True, RESULTS | {"added.png": 30})
    assert images(out).source.str.startswith(f"{new}/").all()
    for again in [old], []:
        assert run(new, out, moved_from=again).state.manifest.generation == outcome.state.manifest.generation


def test_copy_to_s3_and_back(tmp_path, out, s3):
    run(local := write(tmp_path / "old", FILES), out, storage=(storage := Storage(s3.options)))
    for name, content in FILES.items():
        storage.write(f"{s3.url}/photos/{name}", content)
    for old, new in (local, f"{s3.url}/photos"), (f"{s3.url}/photos", local):
        assert (run(new, out, storage=storage, moved_from=[old]).computed, found(out)) == (0, RESULTS)
        assert images(out).source.str.startswith(f"{new}/").all()


@pytest.mark.parametrize(
    ("inputs", "stated"),
    [
        (["{}/a", "{}/b"], ["old"]),
        (["{}/a", "{}/b"], ["old/a", "old/b"]),
        (["{}/*/*.png"], ["old/*/*.png"]),
        (["{}/all.txt"], ["old/all.txt"]),
        (["{}/x.tar"], ["old/x.tar"]),
    ],
)
def test_any_kind_of_input_can_move(tmp_path, out, inputs, stated):
    files = {f"{folder}/{name}": data for folder, at in (("a", 10), ("b", 50)) for name, data in frames(at).items()}
    write(tmp_path / "old", files | {"all.txt": "\n".join(files).encode(), "x.tar": tar(files)})
    run([tmp_path / name.format("old") for name in inputs], out)
    before = found(out)
    (tmp_path / "old").rename(tmp_path / "new")
    moved = [tmp_path / name.format("new") for name in inputs]
    with pytest.raises(UsageError, match="--moved-from"):
        run(moved, out)
    assert (run(moved, out, moved_from=[tmp_path / old for old in stated]).computed, found(out)) == (0, before)


def test_a_move_that_does_not_fit_changes_nothing(tmp_path, out):
    run(old := write(tmp_path / "old", frames(10)), out)
    twins = [write(tmp_path / name, frames(50)) for name in ("b", "c")]
    for inputs, stated, message in [
        (write(tmp_path / "other", shades(2)), old, "no new file"),
        (twins[0], tmp_path / "typo", "no new file"),
        (twins, old, "both have the names"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(inputs, out, moved_from=[stated])
    assert run(old, out).state.manifest.generation == 1


def test_files_that_were_edited_deleted_or_excluded_during_a_move(tmp_path, out):
    run(old := write(tmp_path / "old", frames(10)), out)
    new = old.rename(tmp_path / "new")
    (new / "0.png").unlink()
    times = (new / "1.png").stat()
    os.utime(write(new, {"1.png": frames(50)["1.png"]}) / "1.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    outcome = run(new, out, moved_from=[old], selection=Selection(exclude=("2.png",)))
    assert (outcome.computed, outcome.state.complete) == (1, True)
    assert sum(shard.gone for shard in outcome.state.finished) == 1
    assert found(out) == {f"{number}.png": 10 + number for number in range(6)} | {"1.png": 51}


@pytest.mark.parametrize("is_first_gone", [False, True])
def test_a_camera_whose_frames_are_mostly_equal_is_no_move(tmp_path, out, is_first_gone):
    first, second = write(tmp_path / "a", frames(10)), write(tmp_path / "b", frames(10) | {"0.png": png(50)})
    run(first, out)
    if is_first_gone:
        shutil.rmtree(first)
        with pytest.raises(UsageError, match=f"--moved-from {first} .*--not-moved"):
            run(second, out)
    assert run(second, out, not_moved=is_first_gone).computed == 6
    assert (found(out)["0.png"], found(out)["b/0.png"], len(found(out))) == (10, 50, 12)
    assert run(write(second, {"6.png": png(1)}), out).computed == 1


def test_a_few_names_shared_with_a_folder_that_is_gone_raise_no_question(tmp_path, out):
    run(write(tmp_path / "day1", shades(4, 10) | {"logo.png": png(1)}), out)
    shutil.rmtree(tmp_path / "day1")
    outcome = run(write(tmp_path / "day2", shades(4, 50) | {"logo.png": png(1)}), out, prune=True)
    assert found(out) == expected(4, 10) | expected(4, 50, "day2/") | {"logo.png": 1, "day2/logo.png": 1}
    assert not any(shard.gone for shard in outcome.state.finished)


def test_a_dataset_can_move_before_any_search(tmp_path, out):
    interrupted_run(old := write(tmp_path / "old", FILES), out, 0)
    assert run(old.rename(tmp_path / "new"), out, moved_from=[old]).state.complete and found(out) == RESULTS


def test_results_follow_a_renamed_folder_of_images(tmp_path, out):
    files = {"x.png": png(1), "sub/x.png": png(2), "sub/y.png": png(20), "sub/z.png": png(20)}
    run(folder := write(tmp_path / "in", files), out)
    (folder / "sub").rename(folder / "renamed")
    assert run(folder, out).computed == 0
    assert found(out) == {"x.png": 1, "renamed/x.png": 2, "renamed/y.png": 20, "renamed/z.png": 20}


def test_a_rename_needs_the_old_file_gone_and_a_match_one_to_one(folder, out):
    run(folder, out)
    (folder / "010.png").rename(folder / "renamed.png")
    shutil.copy(folder / "011.png", folder / "copy.png")
    shutil.copy(folder / "012.png", folder / "first.png")
    (folder / "012.png").rename(folder / "second.png")
    assert run(folder, out).computed == 3
    assert found(out) == expected(6, 11) | {"renamed.png": 10, "copy.png": 11, "first.png": 12, "second.png": 12}


def test_a_file_that_takes_the_place_of_one_with_its_size_and_time_is_searched(tmp_path, out):
    folder = write(tmp_path / "in", frames(10))
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    run(folder, out)
    (folder / "1.png").rename(folder / "0.png")
    run(folder, out)
    assert found(out)["0.png"] == 11


def test_equal_size_and_crc_are_not_taken_for_equal_content(tmp_path, out):
    # Whatever comes before it, a message's own CRC-32 at its end brings the whole to one constant.
    first, second = (data + zlib.crc32(data).to_bytes(4, "little") for data in list(frames(10).values())[:2])
    assert zlib.crc32(first) == zlib.crc32(second)
    run(folder := write(tmp_path / "in", {"a.png": first, "t.tar": tar({"x.png": first})}), out)
    (folder / "a.png").unlink()
    run(write(folder, {"b.png": second, "t.tar": tar({"x.png": second})}), out)
    assert found(out) == {"a.png": 10, "b.png": 11, "t.tar/x.png": 11}
    # A worker keeps the last archive open, with some of its bytes.
    for content in first, second:
        run(write(tmp_path / "tars", {"t.tar": tar({"x.png": content, "y.png": content})}), tmp_path / "other")
    assert found(tmp_path / "other") == {"t.tar/x.png": 11, "t.tar/y.png": 11}


def test_new_files_at_the_old_place_of_moved_ones_get_other_ids(tmp_path, out):
    run([old := write(tmp_path / "data/a", frames(10)), other := write(tmp_path / "data/b", shades(1))], out)
    run([old.rename(tmp_path / "data/c"), other], out, moved_from=[old])
    run(write(old, frames(50)), out)
    assert sorted(found(out).values()) == [0, *range(10, 16), *range(50, 56)] and found(out)["a/0.png"] == 10


def test_a_raster_too_large_to_hash_is_searched_again(tmp_path, out, monkeypatch):
    monkeypatch.setattr(checksums, "MOST_HASHED", 0)
    folder = write(tmp_path / "in", {"a.tif": kit.encoded(kit.photo(), "TIFF")})
    assert [run(folder, out).computed for _ in range(2)] == [1, 0]
    os.utime(folder / "a.tif", (1, 1))
    assert run(folder, out).computed == 1
    assert run(folder.rename(tmp_path / "new"), out, moved_from=[folder]).computed == 1
