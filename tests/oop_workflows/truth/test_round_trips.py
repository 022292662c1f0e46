"""Each export in `TARGETS` reads back as the same boxes. GeoJSON is in test_map_polygons.py; pickles are not read."""

import pytest
from shapely import Polygon

from oop_kernels import geometry
from oop_workflows import export, read_truth
from oop_workflows.truth import pair

TARGETS = {
    "cvat": ["a.xml", "folder"],
    "label-studio": ["a.json", "folder"],
    "coco-dataset": ["a.json", "folder"],
    "ultralytics": ["folder"],
    "mat": ["a.mat"],
    "geoparquet": ["a.parquet"],
    "coco": ["a.json"],
    "dota": ["folder", "a.txt"],
    "yolo-obb": ["folder"],
    "csv": ["a.csv"],
}


@pytest.mark.parametrize("boxes", ["oriented", "upright"])
@pytest.mark.parametrize(("format", "name"), [(format, name) for format in TARGETS for name in TARGETS[format]])
def test_an_export_reads_back(bars, tmp_path, format, name, boxes):
    export(bars.output, tmp_path / name, format, boxes=boxes, ids="path" if format == "coco" else None)
    truth, image_ids = read_truth(tmp_path / name), list(bars.boxes)
    pairing = pair(truth, image_ids)
    assert len(pairing.images) == len(image_ids)
    assert len(truth.objects) == len(bars.rows)
    for image, label in zip(pairing.images, pairing.labels, strict=True):
        rows = bars.rows[bars.rows.image_id == image_ids[image]]
        upright = geometry.from_upright(rows[["x1", "y1", "x2", "y2"]])
        written = rows[["cx", "cy", "w", "h", "angle"]] if boxes == "oriented" else upright
        read = truth.objects_of(label, bars.size).boxes
        for ours, theirs in zip(*(map(Polygon, geometry.corners(side)) for side in (written, read)), strict=True):
            assert ours.intersection(theirs).area / ours.union(theirs).area > 0.99
