"""The cluster guide, run as it stands but without the programs that submit its commands."""

import json

import numpy as np
import s3fs

from tests import kit
from tests.oop_workflows.test_guides import code, follow

GUIDE = "run-on-a-cluster.md"


def test_tars_in_a_bucket_reach_a_data_loader(bars, oop, s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bucket, photo = s3fs.S3FileSystem(**s3.options), (bars.photos / "a.png").read_bytes()
    bucket.pipe(f"{s3.url}/train/00001.tar", kit.tar({"c.png": photo}))
    bucket.pipe(f"{s3.url}/train/00002.tar", kit.tar({"b.png": photo, "a.png": photo}))
    answers = follow(GUIDE, oop, lambda words: words.extend(s3.flags), s3.url)
    status = json.loads(answers["status"])
    assert (status["complete"], status["running"], status["workers"], status["done"]) == (True, False, 0, 3)
    assert len(kit.images(f"{s3.url}/trial", s3.options)) == 3

    # Arrow's own S3 client would ask AWS for the bucket's region, so the Python steps read a copy.
    bucket.get(f"{s3.url}/", "copy/", recursive=True)
    exec(code(GUIDE, "python").replace("s3://bucket", "copy"), names := {})
    exported, streamed = names["boxes_by_key"]("00002.tar"), dict(names["examples"](0, 1, 0, 1))
    assert list(exported) == ["b", "a"] and len(streamed) == 3
    assert np.array_equal(exported["a"], streamed["00002.tar/a.png"][:5])
