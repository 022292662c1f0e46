import json
import shutil
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oop_dist.executors.jobs import Execution
from oop_dist.runs import driver
from oop_dist.sources.file_kinds import Selection
from oop_dist.storage import Storage
from oop_kernels import Proposals, Settings, geometry
from oop_kernels.errors import OopError, UsageError
from oop_workflows.cli import invoke
from oop_workflows.evaluation.evaluate import evaluate
from tests import kit

HEADER = "image_id,class,cx,cy,w,h,angle\n"
UPRIGHT = ["x1", "y1", "x2", "y2"]


def make_run(folder, boxes_by_name, output=None, storage=None):
    """A real run of 400×300 images whose proposals are the given oriented boxes. None makes a broken file."""
    (folder / "photos").mkdir(parents=True)
    listed = list(boxes_by_name.values())
    for level, (name, boxes) in enumerate(boxes_by_name.items()):
        Image.new("L", (400, 300), level).save(folder / "photos" / name, "png")
        if boxes is None:
            (folder / "photos" / name).write_text("broken")

    class Given(kit.StandIn):
        def __call__(self, rgb, size):
            boxes = geometry.le90(listed[rgb[0, 0, 0]])
            return Proposals(boxes, geometry.hull(boxes), np.linspace(1, 0.1, len(boxes)))

    output, method = output or str(folder / "run"), kit.StandInMethod(Settings("paper"), stand_in=Given)
    request = driver.Request((folder / "photos",), output, method, storage or Storage(), Selection(), shard_size=2)
    driver.run(request, Execution("inline"))
    return output


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Five objects in the run: matched at IoU 1, 0.75 (by the eleventh box) and 1, missed, and in a failed image."""
    folder, far = tmp_path_factory.mktemp("scene"), [[390, 290, 8, 8, 0]]
    proposals = {
        "a.png": [[100, 100, 160, 80, 0.625], *far * 9, [300, 50, 30, 20, 0]],
        "b.png": [[50, 50, 60, 40, 0]],
        "broken.png": None,
        "nothing.png": far,
        "unlabelled.png": far,
    }
    (folder / "truth.csv").write_text(
        HEADER
        + "a.png,ship,100,100,160,80,0.625\na.png,car,300,50,40,20,0\nb.png,car,50,50,60,40,0\n"
        + "b.png,<script>alert(1)</script>$x^$,200,200,20,10,0.2\nbroken.png,car,50,50,20,20,0\nnothing.png,,,,,,\n"
        + "absent.png,car,50,50,20,20,0\n"
    )
    return make_run(folder, proposals), folder / "truth.csv"


def test_recall_splits_and_what_was_left_out(scene):
    result = evaluate(*scene).to_dict()
    assert (result["boxes"], result["objects"]) == ("oriented", 5)
    assert [result["ar"][budget] for budget in ("10", "100", "1000")] == [0.4, 0.5, 0.5]
    assert [result["recall"][iou]["100"] for iou in ("0.5", "0.75", "0.8")] == [0.6, 0.6, 0.4]
    assert result["mean_best_overlap"]["100"] == 0.55

    def split(by):
        return {name: (group["objects"], group["ar"]["100"]) for name, group in result[f"by_{by}"].items()}

    assert split("class")["car"] == (3, 0.5)
    assert split("size") == {"small": (3, 0.166667), "medium": (1, 1), "large": (1, 1)}
    assert split("tilt") == {"0-5°": (3, 0.5), "5-15°": (1, 0), "30-45°": (1, 1)}
    images = result["images"]
    assert (images["evaluated"], images["absent_objects"]) == (4, 1)
    for kind, name in (("failed", "broken.png"), ("absent", "absent.png"), ("unlabelled", "unlabelled.png")):
        assert images[kind] == {"count": 1, "examples": (name,)}
        assert name in str(evaluate(*scene))


def test_precision_and_the_best_threshold(scene, capsys):
    """Scores of 1 go to two hits and a box in an empty image; the third hit has the lowest score of all 13."""
    run, truth = scene
    assert invoke(["eval", run, "--gt", str(truth), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["operating_point"] == pytest.approx({"min_score": 1, "precision": 2 / 3, "recall": 2 / 5}, abs=1e-6)
    assert result["ap50"] == pytest.approx(2 / 5 * 2 / 3 + 1 / 5 * 3 / 13, abs=1e-6)
    assert result["precision_recall"][-1]["recall"] == 3 / 5
    assert "unlabelled objects count against precision" in str(evaluate(*scene))
    assert evaluate(*scene, min_score=2).to_dict()["operating_point"] is None


@pytest.mark.parametrize("form", ["upright", "oriented"])
def test_limits_apply_to_runs_and_tables_alike(scene, tmp_path, form):
    """NMS leaves one of the nine equal boxes, which brings the third hit into the first ten."""
    run, truth = scene
    rows = pd.read_parquet(run)
    rows.to_parquet(tmp_path / "scored.parquet")
    rows.drop(columns="score").to_parquet(tmp_path / "ranked.parquet")
    outputs = [run, tmp_path / "scored.parquet", tmp_path / "ranked.parquet"]
    compared = evaluate(outputs, truth, boxes=form, nms=0.5)
    assert [result.stats.hits[3, 0] for result in compared.runs] == [3, 3, 3]
    assert [result.operating_point[:2] for result in compared.runs[:2]] == [(0.099975, 3 / 5)] * 2  # 0.1, as stored
    assert "--min-score 0.099975 --nms 0.5" in str(compared)
    assert "ranked.parquet: Precision is not measured" in str(compared)
    assert compared.to_dict()["runs"][2]["ap50"] is None
    with pytest.raises(UsageError, match="needs a score"):
        evaluate(outputs, truth, min_score=0.5)


def test_the_command_prints_tables_or_json(scene, capsys):
    run, truth = scene
    assert invoke(["eval", run, "--gt", str(truth), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ar"]["100"] == 0.5
    assert invoke(["eval", run, "--gt", str(truth), "--boxes", "upright"]) == 0
    assert "Recall of upright boxes" in capsys.readouterr().out
    assert invoke(["eval", run, "--gt", str(truth), "--boxes", "round"]) == 2
    assert invoke(["eval", f"{run}-typo", "--gt", str(truth)]) == 2
    assert invoke(["eval", run, "--gt", str(truth), "--report", str(truth)]) == 2


def test_local_workers_give_the_same_result(scene):
    assert evaluate(*scene, executor="local", workers=1).to_dict() == evaluate(*scene).to_dict()


@pytest.mark.parametrize("form", ["upright", "oriented"])
def test_another_methods_table_in_any_row_order(scene, tmp_path, form):
    run, truth = scene
    shuffled = pd.read_parquet(run).sample(frac=1, random_state=0)
    shuffled.drop(columns="score").to_parquet(tmp_path / "ranked.parquet")
    shuffled.drop(columns="proposal_rank").to_csv(tmp_path / "scored.csv", sep=";", decimal=",")
    (tmp_path / "list.txt").write_text("a\nb.png\n")
    outputs = [run, tmp_path / "ranked.parquet", tmp_path / "scored.csv"]
    compared = evaluate(outputs, truth, boxes=form, image_list=tmp_path / "list.txt")
    assert [result.stats.ar(10) for result in compared.runs] == pytest.approx([0.5] * 3, abs=0.002)
    assert [result.stats.ar(100) for result in compared.runs] == pytest.approx([0.625] * 3, abs=0.002)
    assert "different images" not in str(compared)
    assert "different images" in str(evaluate(outputs, truth))


def test_proposals_in_degrees_are_refused(scene, tmp_path):
    (tmp_path / "degrees.csv").write_text(f"{HEADER}a.png,,100,100,160,80,35.8\n")
    with pytest.raises(OopError, match="must be radians"):
        evaluate(tmp_path / "degrees.csv", scene[1])
    (tmp_path / "other.csv").write_text("image_id,cx,cy,w,h,angle_ccw\na.png,100,100,160,80,0.6\n")
    with pytest.raises(OopError, match="one called angle"):
        evaluate(tmp_path / "other.csv", scene[1])


def test_yolo_labels_take_their_size_from_the_run(scene, tmp_path):
    (tmp_path / "b.txt").write_text(f"0 {50 / 400} {50 / 300} {60 / 400} {40 / 300}\n")
    (tmp_path / "broken.txt").write_text("0 .1 .1 .2 .1 .2 .2 .1 .2\n")
    [result] = evaluate(scene[0], tmp_path).runs
    assert {name: stats.recall(1, 0.95) for name, stats in result.split("size").items()} == {"medium": 1, "unknown": 0}
    pd.read_parquet(scene[0]).to_parquet(tmp_path / "other.pq")
    with pytest.raises(UsageError, match="together with a run"):
        evaluate(tmp_path / "other.pq", tmp_path, gt_format="yolo")
    assert evaluate([tmp_path / "other.pq", scene[0]], tmp_path, gt_format="yolo").stats.recall(1, 0.95) == 1


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.png,800,600,1,1,9,9", r"truth\.csv labels a\.png as 800×600 pixels, but the image is 400×300"),
        ("z.png,400,300,1,1,9,9", r"None of the 1 labelled images \(such as z\.png\)"),
        ("a.png,400,300,,,,", "hold no objects"),
    ],
)
def test_labels_that_do_not_fit_the_run(scene, tmp_path, rows, cause):
    (tmp_path / "truth.csv").write_text(f"filename,width,height,xmin,ymin,xmax,ymax\n{rows}\n")
    with pytest.raises(OopError, match=cause):
        evaluate(scene[0], tmp_path / "truth.csv")


def test_an_unfinished_run_says_so(scene, tmp_path):
    shutil.copytree(scene[0], tmp_path / "run")
    shutil.rmtree(min((tmp_path / "run/_images").glob("shard=*")))
    assert "unfinished: 2 of 5 images are pending" in str(evaluate(tmp_path / "run", scene[1]))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_keeps_names_as_text(scene, tmp_path):
    run = shutil.copytree(scene[0], tmp_path / '<marquee>"run')
    evaluate(run, scene[1], report=tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert (page.tags.count("img"), page.tags.count("image")) == (6, 1)
    assert "--min-score 1" in page.text and "unlabelled objects count against precision" in page.text
    assert all(link.startswith("data:") for link in page.links)
    assert not {"script", "marquee"} & set(page.tags)
    assert "<script>alert(1)</script>$x^$ in b.png" in page.text


def test_a_run_its_labels_and_its_report_on_s3(s3, tmp_path):
    storage = Storage(s3.options)
    run = make_run(tmp_path, {"a.png": [[50, 50, 40, 20, 0]]}, f"{s3.url}/run", storage)
    storage.write(f"{s3.url}/truth.csv", f"{HEADER}a,car,50,50,40,20,0\na,car,250,50,40,20,0\n".encode())
    assert evaluate(run, f"{s3.url}/truth.csv", report=f"{s3.url}/r.html", storage_options=s3.options).ar[10] == 0.5
    assert b"data:image/jpeg" in storage.read(f"{s3.url}/r.html")


def test_memory_does_not_grow_with_the_proposals(tmp_path):
    def peak(images):
        names = np.array([f"{image}.jpg" for image in range(images)])
        truth = pd.DataFrame({"image_id": names, **dict(zip(UPRIGHT, (0.0, 0.0, 9.0, 9.0), strict=True))})
        truth.to_parquet(tmp_path / "truth.parquet")
        scores = np.random.default_rng(0).uniform(0.5, 0.6, 300 * images)
        truth.loc[truth.index.repeat(300)].assign(score=scores).to_parquet(tmp_path / "boxes.parquet")
        tracemalloc.start()
        assert evaluate(tmp_path / "boxes.parquet", tmp_path / "truth.parquet").ar[10] == 1
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)
    assert peak(4000) < 1.3 * peak(1000)


def pycocotools_recall(truth_file, proposals, budgets):
    """(thresholds, budgets) with classes ignored."""
    truth = COCO(str(truth_file))
    found = [
        {"image_id": int(name[:-4]), "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": -rank}
        for name, rank, x1, y1, x2, y2 in proposals[["image_id", "proposal_rank", *UPRIGHT]].itertuples(index=False)
    ]
    scorer = COCOeval(truth, truth.loadRes(found), "bbox")
    scorer.params.useCats, scorer.params.maxDets = 0, budgets
    scorer.evaluate()
    scorer.accumulate()
    return scorer.eval["recall"][:, 0, 0]


def write_coco(path, boxes_by_image, crowds=()):
    annotations = [
        {"image_id": image, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1, "iscrowd": crowd}
        for crowd, listed in enumerate([boxes_by_image, crowds])
        for image, boxes in enumerate(listed)
        for x1, y1, x2, y2 in np.array(boxes, float).tolist()
    ]
    document = {
        "info": {},
        "images": [{"id": image, "file_name": f"{image}.png"} for image in range(len(boxes_by_image))],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [{"id": number, **found} for number, found in enumerate(annotations, start=1)],
    }
    path.write_text(json.dumps(document))
    return path


def test_recall_equals_pycocotools_where_objects_do_not_compete(tmp_path):
    random = np.random.default_rng(0)
    cells = np.array([[x, y, x + 70, y + 60] for x in (20, 160, 300) for y in (30, 180)])
    truths = [cells + random.uniform(-10, 10, cells.shape) for _ in range(9)]
    near = [truth[random.integers(0, 6, 120)] + random.normal(0, 7, (120, 4)) for truth in truths]
    run = make_run(tmp_path, {f"{image}.png": geometry.from_upright(boxes) for image, boxes in enumerate(near)})
    truth = write_coco(tmp_path / "truth.json", truths, crowds=[[[0, 0, 400, 150]]])
    stats, budgets = evaluate(run, truth).stats, [1, 10, 100]
    ours = [[stats.recall(budget, percent / 100) for budget in budgets] for percent in range(50, 100, 5)]
    np.testing.assert_allclose(ours, pycocotools_recall(truth, pd.read_parquet(run), budgets))
    assert 0.2 < stats.ar(10) < stats.ar(100) < 0.9


def test_matching_by_iou_differs_from_pycocotools_matching_by_rank(tmp_path):
    """The first box fits the tall object best, but the second fits it better still, and fits nothing else."""
    truth = write_coco(tmp_path / "truth.json", [[[0, 0, 100, 100], [0, 0, 100, 48]]])
    run = make_run(tmp_path, {"0.png": geometry.from_upright([[0, 0, 100, 80], [0, 0, 100, 100]])})
    assert evaluate(run, truth).stats.recall(10) == 1
    assert pycocotools_recall(truth, pd.read_parquet(run), [1, 10, 100])[0, 1] == 0.5


@pytest.mark.cluster
def test_ray_gives_the_same_result(scene, ray_cluster, tmp_path):
    pd.read_parquet(scene[0]).to_parquet(tmp_path / "other.parquet")
    outputs = [scene[0], tmp_path / "other.parquet"]
    assert (
        evaluate(outputs, scene[1], executor="ray").to_dict()
        == evaluate(outputs, scene[1], executor="inline").to_dict()
    )


@pytest.mark.cluster
def test_dask_gives_the_same_result(scene):
    assert evaluate(*scene, executor="dask", workers=2).to_dict() == evaluate(*scene, executor="inline").to_dict()
