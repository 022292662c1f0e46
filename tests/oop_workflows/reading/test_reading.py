import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from oop_dist.output import catalogue, shard_index
from oop_dist.storage import Storage
from oop_kernels import OopError, UsageError
from oop_workflows import UnfinishedRunWarning, read_proposals
from tests import kit

STORED = Path(__file__).parents[2] / "stored"


def assert_same(proposals, rows):
    assert np.array_equal(proposals.boxes, rows[["cx", "cy", "w", "h", "angle"]])
    assert np.array_equal(proposals.upright, rows[["x1", "y1", "x2", "y2"]])
    assert np.array_equal(proposals.scores, rows.score)


def test_every_way_of_reading_gives_the_rows_that_pandas_reads(bars):
    reader = pickle.loads(pickle.dumps(read_proposals(bars.output)))
    assert sorted(reader) == sorted(bars.ids) and len(reader) == 6
    for image_id, streamed in reader.items():
        assert image_id in reader
        assert_same(streamed, bars.rows[bars.rows.image_id == image_id])
        assert_same(reader[image_id], bars.rows[bars.rows.image_id == image_id])
    assert sum(map(len, reader.values())) == len(bars.rows) > 0
    pd.testing.assert_frame_equal(reader.to_pandas(), bars.rows)


def test_filters_by_image_rank_and_score(bars):
    rows, images = bars.rows, ["a.png", "b.v2.png", "blank.png"]
    least = float(rows.query("image_id == 'a.png'").score.iloc[2])
    expected = rows[rows.image_id.isin(images) & (rows.proposal_rank < 5) & (rows.score >= least)]
    reader = read_proposals(bars.output, images, top_k=5, min_score=least)
    assert list(reader) == images and "=1+1.png" not in reader
    pd.testing.assert_frame_equal(reader.to_pandas(), expected.reset_index(drop=True))
    for image_id, streamed in reader.items():
        assert_same(streamed, expected[expected.image_id == image_id])
        assert_same(reader[image_id], expected[expected.image_id == image_id])


def test_unknown_images_and_runs_are_named(bars):
    with pytest.raises(KeyError, match="'a' is not among"):
        read_proposals(bars.output)["a"]
    assert read_proposals(bars.output).get(7) is None
    with pytest.raises(UsageError, match="'z' is not among"):
        read_proposals(bars.output, ["a.png", "z"])
    with pytest.raises(UsageError, match="not the output"):
        read_proposals(bars.photos)


def test_an_unfinished_run_warns_and_gives_what_is_finished(bars, unfinished):
    with pytest.warns(UnfinishedRunWarning, match="2 of 6 images are pending"):
        reader = read_proposals(unfinished)
    assert set(bars.ids) - set(reader) == {"=1+1.png", "a.png"}
    assert len(reader["b.v2.png"]) > 0 and "a.png" not in reader


@pytest.fixture
def requests(monkeypatch):
    """The verb and URL of every operation on storage from now on."""
    asked, do = [], Storage._do
    monkeypatch.setattr(Storage, "_do", lambda self, *request: asked.append(request[:2]) or do(self, *request))
    return asked


def shade_of(proposals):
    return int(proposals.scores[0]) if len(proposals) else None


@pytest.mark.parametrize("footer_guess", [2**17, 100])
def test_a_look_up_in_a_shard_seen_before_is_one_request(tmp_path, requests, monkeypatch, footer_guess):
    monkeypatch.setattr(shard_index, "_USUAL_FOOTER", footer_guess)
    # The second of the three row groups would hold no row, and is not written.
    shades = {f"{n:03d}.png": kit.NOTHING if 32 <= n < 64 or n % 7 == 0 else n for n in range(100)}
    folder = kit.write(tmp_path / "in", {name: kit.png(shade) for name, shade in shades.items()})
    kit.run(folder, tmp_path / "out", shard_size=100)
    reader = read_proposals(tmp_path / "out")
    assert "000.png" in reader
    for name, shade in shades.items():
        requests.clear()
        assert reader[name].scores.tolist() == ([] if shade == kit.NOTHING else [shade] * 3)
        assert len(requests) == (shade != kit.NOTHING)


def test_ids_in_no_order_are_found_and_their_shards_remembered(tmp_path, requests):
    members = [(f"{shade:03d}.png", kit.png(shade)) for shade in np.random.default_rng(0).permutation(60).tolist()]
    kit.run(kit.write(tmp_path, {"a.tar": kit.tar(members)}) / "a.tar", tmp_path / "out", shard_size=6)
    reader = read_proposals(tmp_path / "out")
    assert [shade_of(reader[f"a.tar/{shade:03d}.png"]) for shade in range(60)] == list(range(60))
    copied = pickle.loads(pickle.dumps(reader))
    requests.clear()
    assert "a.tar/030.jpg" not in copied and not requests
    assert shade_of(copied["a.tar/030.png"]) == 30 and len({url for _, url in requests}) == 1


def test_a_shard_that_changes_under_a_reader_gives_right_boxes_or_an_error(tmp_path):
    folder, out = kit.write(tmp_path / "in", kit.shades(3, 10)), tmp_path / "out"
    kit.run(folder, out)
    reader = read_proposals(out)
    assert shade_of(reader["012.png"]) == 12
    kit.run(kit.write(folder, {"010.png": kit.png(kit.NOTHING)}), out)
    with pytest.raises(OopError, match="out of date"):
        reader["011.png"]
    (file,) = out.glob("shard=*/*")
    file.write_bytes(b"PAR1" + bytes(40) + file.read_bytes()[44:])
    with pytest.raises(OopError, match="damaged"):
        read_proposals(out)["011.png"]


def test_ranks_and_workers_read_each_image_once_and_only_their_own_shards(tmp_path, requests):
    kit.run(kit.write(tmp_path / "in", kit.shades(35)), tmp_path / "out", shard_size=3)
    reader, seen, files = read_proposals(tmp_path / "out", top_k=1), [], []
    for rank in range(2):
        assert abs(len(reader.split(rank, 2)) - 35 / 2) <= 3
        for worker in range(4):
            own = reader.split(rank, 2).split(worker, 4)
            requests.clear()
            found = {image_id: proposals.scores.tolist() for image_id, proposals in own.items()}
            files += set(requests)
            assert len(own) == len(found) and ("000.png" in own) == (rank == worker == 0)
            seen += found.items()
    assert seen == [(name, [shade]) for name, shade in kit.expected(35).items()]
    assert len(files) == len(set(files))
    few = read_proposals(tmp_path / "out", ["001.png", "030.png"])
    assert [list(few.split(index, 3)) for index in range(3)] == [["001.png"], ["030.png"], []]
    assert few.split(2, 3).split(0, 2).to_pandas().empty
    with pytest.raises(UsageError, match="not 2 of 2"):
        reader.split(2, 2)


def test_a_large_run_opens_without_a_listing_until_it_changes(tmp_path, requests, monkeypatch):
    monkeypatch.setattr(catalogue, "_LEAST_SHARDS", 2)
    folder, out = kit.write(tmp_path / "in", kit.shades(6)), tmp_path / "out"
    stored = Path(kit.run(folder, out).output.layout.catalogue)
    requests.clear()
    reader = read_proposals(out)
    assert [verb for verb, _ in requests] == ["read"] * 3
    assert {image_id: shade_of(reader[image_id]) for image_id in reader} == kit.expected(6)

    earlier = stored.read_bytes()
    kit.interrupted_run(kit.write(folder, kit.shades(3, 6)), out, shards=0)
    with pytest.warns(UnfinishedRunWarning, match="3 of 9"):
        read_proposals(out)
    kit.run(kit.write(tmp_path / "other", kit.shades(6, 20)), out, overwrite=True)
    for content in earlier, earlier[:30], b"", b"text":
        stored.write_bytes(content)
        assert list(read_proposals(out)) == list(kit.expected(6, 20))


def test_classes_and_objects_choose_boxes_in_every_way_of_reading(tmp_path):
    folder = kit.write(tmp_path / "in", kit.shades(2) | {"none.png": kit.png(kit.NOTHING)})
    kit.run(folder, tmp_path / "out", proposer=kit.WithClasses, detector=kit.DETECTOR)
    # An image's three boxes are equal, and are scored by its shade; the threshold is 0.5.
    for limits, expected in [
        ({}, [["even", "odd", "even"], ["odd", "even", "odd"], []]),
        ({"classes": "odd"}, [["odd"], ["odd", "odd"], []]),
        ({"objects": True}, [[], ["odd"], []]),
    ]:
        reader = read_proposals(tmp_path / "out", **limits)
        assert [list(reader[image_id].classes) for image_id in reader] == expected
        assert [list(proposals.classes) for proposals in reader.values()] == expected
        assert reader.to_pandas().class_name.tolist() == [name for names in expected for name in names]
    with pytest.raises(UsageError, match="no class 'car'"):
        read_proposals(tmp_path / "out", classes=["car"])


@pytest.mark.parametrize("run", sorted(STORED.glob("*/finished")), ids=lambda path: path.parent.name)
def test_look_ups_in_the_runs_of_earlier_releases(run):
    reader, rows = read_proposals(run), pd.read_parquet(run)
    assert set(reader) >= set(rows.image_id) != set()
    for image_id in reader:
        assert_same(reader[image_id], rows[rows.image_id == image_id])
