"""The compact table."""

import io
import shutil
import tarfile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import s3fs

import oop_workflows
from oop_kernels import UsageError
from oop_workflows import export
from tests import kit

MEMBERS = {
    "z.png": kit.png(1),
    "broken.png": b"no picture",
    "m.png": kit.png(2),
    "a.png": kit.png(3),
    "y.png": kit.png(4),
}


@pytest.fixture
def shards(tmp_path):
    """Two tars, whose members are not in the order of their names and span several shards, and a plain file."""
    for name in "train/00002.tar", "val/00002.tar":
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        with tarfile.open(tmp_path / "in" / name, "w") as tar:
            for member, content in MEMBERS.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))
    kit.write(tmp_path / "in", {"plain.png": kit.png(5)})
    kit.run(tmp_path / "in", tmp_path / "out", shard_size=2)
    return tmp_path / "in"


def test_a_file_lies_beside_each_archive_in_its_order(shards, tmp_path):
    export(tmp_path / "out", shards, "parquet", top_k=2, executor="inline")
    table, run = pq.read_table(shards / "train/00002.tar.parquet").to_pylist(), kit.table(tmp_path / "out")
    assert [row["sample_key"] for row in table] == ["z", "broken", "m", "a", "y"]
    assert table[1]["status"] == "failed" and table[1]["boxes"] == []
    for row in table:
        expected = run[run.image_id == row["image_id"]].head(2)
        assert row["scores"] == expected.score.tolist()
        assert row["boxes"] == expected[["cx", "cy", "w", "h", "angle"]].to_numpy().tolist()
        assert row["upright"] == expected[["x1", "y1", "x2", "y2"]].to_numpy().tolist()
    (plain,) = shards.glob("shard-*.parquet")
    assert pd.read_parquet(plain).image_id.tolist() == ["plain.png"]
    kit.run(shards, tmp_path / "out", shard_size=2)
    assert export(tmp_path / "out", shards, "parquet", top_k=2, executor="inline").images_done_before == 11


def test_repeating_writes_only_what_is_missing_or_outdated(shards, tmp_path):
    def repeat(**options):
        return export(tmp_path / "out", tmp_path / "top.parquet", "parquet", **{"executor": "inline"} | options).images

    assert (repeat(executor="local", workers=1), repeat(), repeat(top_k=1), repeat(top_k=1)) == (11, 0, 11, 0)
    (tmp_path / "top.parquet/val/00002.tar.parquet").unlink()
    assert repeat(top_k=1) == 5
    shutil.rmtree(shards / "val")
    kit.write(shards, {"plain.png": kit.png(6)})
    kit.run(shards, tmp_path / "out", shard_size=2, prune=True)
    assert repeat(top_k=1) == 1 and len(pd.read_parquet(tmp_path / "top.parquet")) == 6
    (tmp_path / "top.parquet/train/00002.tar.parquet").write_bytes(b"mine")
    with pytest.raises(UsageError, match="has been edited"):
        repeat(top_k=1)


def test_a_fitted_run_has_lists_of_classes(fitted, tmp_path):
    export(fitted, tmp_path, "parquet", objects=True, boxes="upright", executor="inline")
    table = pd.read_parquet(tmp_path)
    assert "boxes" not in table and np.stack(table.classes).tolist() == [["größe<&>", "=car"]] * 3


def test_workers_write_and_resume_beside_archives_on_s3(shards, s3):
    store, remote = s3fs.S3FileSystem(**s3.options, use_listings_cache=False), {"storage_options": s3.options}
    store.put(f"{shards}/", f"{s3.url}/in", recursive=True)
    oop_workflows.run(f"{s3.url}/in", f"{s3.url}/out", preset="paper", shard_size=2, executor="inline", **remote)

    def repeat(executor):
        return export(
            f"{s3.url}/out", f"{s3.url}/in", "parquet", top_k=2, executor=executor, workers=1, **remote
        ).images

    assert (repeat("local"), repeat("inline")) == (11, 0)
    store.rm_file(url := f"{s3.url}/in/val/00002.tar.parquet")
    assert repeat("inline") == 5
    assert pq.read_table(io.BytesIO(store.cat_file(url)))["sample_key"].to_pylist() == ["z", "broken", "m", "a", "y"]
