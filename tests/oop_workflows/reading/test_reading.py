import io
import pickle
import tarfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from oop_dist.storage import Storage
from oop_kernels import UsageError
from oop_workflows import UnfinishedRunWarning, read_proposals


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


def test_a_look_up_opens_one_shard_even_if_ids_come_in_no_order(bars, tmp_path, monkeypatch):
    Image.new("RGB", (8, 8)).save(content := io.BytesIO(), "PNG")
    with tarfile.open(tmp_path / "mixed.tar", "w") as tar:
        for number in np.random.default_rng(0).permutation(120):
            member = tarfile.TarInfo(f"{number:03d}.png")
            member.size = content.tell()
            tar.addfile(member, io.BytesIO(content.getvalue()))
    bars.search(tmp_path / "mixed.tar", tmp_path / "out", shard_size=6)
    reader, reads, read = read_proposals(tmp_path / "out"), [], Storage.read
    monkeypatch.setattr(Storage, "read", lambda self, url, *span: reads.append(url) or read(self, url, *span))
    for image_id in list(reader):
        reads.clear()
        assert len(reader[image_id]) == 0
        assert len(reads) <= 6
