import pyarrow.parquet as pq

from oop_dist.runs.scenes import parts as scene_parts
from oop_kernels.proposals import Proposals
from tests import kit


def test_classes_are_in_every_shard_and_survive_a_rewrite(tmp_path):
    files = {"a.png": kit.png(10), "b.png": kit.png(11), "c.png": kit.png(kit.NOTHING), "d.png": b"broken"}
    folder, out = kit.write(tmp_path / "in", files), tmp_path / "out"
    options = {"proposer": kit.WithClasses, "detector": kit.DETECTOR, "shard_size": 2}
    kit.run(folder, out, **options)
    kit.write(folder, {"b.png": kit.png(13)})
    outcome = kit.run(folder, out, **options)

    assert outcome.computed == 1
    assert [pq.read_schema(file).names[-1] for file in out.glob("shard=*/*")] == ["class_name"] * 2
    assert kit.table(out).class_name.tolist() == ["even", "odd", "even", "odd", "even", "odd"]
    read = [list(boxes.classes) for shard in outcome.state.finished for _, boxes in outcome.output.by_image(shard)]
    assert read == [["even", "odd", "even"], ["odd", "even", "odd"], [], []]


def test_a_run_without_a_detector_has_no_classes(tmp_path):
    outcome = kit.run(kit.write(tmp_path / "in", kit.shades(1)), tmp_path / "out")
    assert "class_name" not in kit.table(tmp_path / "out")
    assert [boxes.classes for _, boxes in outcome.output.by_image(outcome.state.finished[0])] == [None]


def test_the_parts_of_a_scene_keep_classes(tmp_path):
    output = kit.run(kit.write(tmp_path / "in", kit.shades(1)), tmp_path / "out").output
    view = Proposals([[4, 3, 4, 2, 0]] * 2, [[0, 0, 8, 6]] * 2, [2, 1], ["ship", "café"])
    parts = scene_parts.SceneParts(output, "key")
    parts.save("part", None, scene_parts.pack([view, Proposals.empty(), view[1:]]))
    unpacked = scene_parts.unpack(parts.load("part")[1])
    assert [list(one.classes) for one in unpacked] == [["ship", "café"], [], ["café"]]
