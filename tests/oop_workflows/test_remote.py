"""The same results from an object store, and inside a program that has Ray running."""

import json
import subprocess
import sys

import numpy as np
import s3fs

from oop_workflows import crops, evaluate, export, read_proposals, show


def test_everything_works_from_and_to_s3(bars, s3, tmp_path):
    store, remote = s3fs.S3FileSystem(**s3.options, use_listings_cache=False), {"storage_options": s3.options}
    store.put(f"{bars.photos}/", f"{s3.url}/photos", recursive=True)
    store.put_file(str(bars.coco), f"{s3.url}/coco.json")
    bars.search(f"{s3.url}/photos", f"{s3.url}/out", **remote)
    assert np.array_equal(
        read_proposals(f"{s3.url}/out", **remote)["a.png"].boxes, read_proposals(bars.output)["a.png"].boxes
    )
    for output, gt, target in (
        (f"{s3.url}/out", f"{s3.url}/coco.json", f"{s3.url}/made"),
        (bars.output, bars.coco, tmp_path),
    ):
        for format in "detectron2", "mmdet", "coco", "dota", "yolo-obb", "csv", "cvat", "ultralytics":
            export(output, f"{target}/{format}", format, gt=gt, **remote)
        show(output, f"{target}/pictures", gt=gt, **remote)
        show(output, f"{target}/gallery.html", **remote)
        crops(output, f"{target}/files", top_k=1, executor="inline", **remote)
        crops(output, f"{target}/tars", top_k=1, tar=True, executor="inline", **remote)
        assert crops(output, f"{target}/tars", top_k=1, tar=True, **remote).images == 0
    made = [
        path for path in tmp_path.rglob("[!.]*") if path.is_file() and not {"_index", "_crops.json"} & set(path.parts)
    ]
    assert len(made) == 44
    for path in made:
        content = store.cat_file(f"{s3.url}/made/{path.relative_to(tmp_path)}")
        # A gallery names its run.
        assert content.replace(f"{s3.url}/out".encode(), bytes(bars.output)) == path.read_bytes(), path


def test_a_programs_own_ray_is_used_and_left_running(bars, ray_cluster, tmp_path):
    import ray

    bars.search(bars.photos, tmp_path / "out", executor="auto")
    assert read_proposals(tmp_path / "out").to_pandas().equals(bars.rows)
    assert crops(tmp_path / "out", tmp_path / "crops", top_k=2, executor="ray").crops == 8
    assert (
        evaluate(tmp_path / "out", gt=bars.coco, executor="ray").ar
        == evaluate(bars.output, bars.coco, executor="inline").ar
    )
    assert ray.get(ray.put(7)) == 7


FORKING_LOADER = """
import json, multiprocessing, sys
import oop_workflows

reader = oop_workflows.read_proposals(sys.argv[1], top_k=3, storage_options=json.loads(sys.argv[2]))

def count(image_id):
    return len(reader[image_id])

with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(count, ["a.png", "blank.png"]))
"""


def test_a_reader_on_s3_survives_a_data_loaders_fork(bars, s3):
    bars.search(bars.photos, f"{s3.url}/out", storage_options=s3.options)
    command = [sys.executable, "-c", FORKING_LOADER, f"{s3.url}/out", json.dumps(s3.options)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == "[3, 0]", done.stderr
