import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oop_kernels import geometry
from oop_kernels.metrics import matching
from oop_kernels.metrics.matching import pair_scored
from oop_kernels.metrics.precision import PrecisionStats

IMAGES, OBJECTS, PROPOSALS = 12, 15, 60


def spans(count):
    return np.column_stack([np.arange(IMAGES), np.arange(IMAGES) + 1]) * count


@pytest.fixture(scope="module")
def crowds():
    """Objects that overlap each other, so that they compete for proposals; and scores in no order."""
    random = np.random.default_rng(0)
    corners = random.uniform(0, 50, (IMAGES, OBJECTS, 2))
    truth = np.concatenate([corners, corners + random.uniform(25, 40, corners.shape)], axis=2)
    proposals = np.tile(truth, (1, PROPOSALS // OBJECTS, 1)) + random.normal(0, 4, (IMAGES, PROPOSALS, 4))
    scores = random.permutation(IMAGES * PROPOSALS) / 1000
    return np.float32(truth.reshape(-1, 4)), np.float32(proposals.reshape(-1, 4)), np.float32(scores)


def coco(boxes, count, scores):
    data = COCO()
    annotations = [
        {"id": row + 1, "image_id": row // count, "category_id": 1, "iscrowd": 0, "area": 1, "score": scores[row]}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
        for row, (x1, y1, x2, y2) in enumerate(boxes.tolist())
    ]
    images = [{"id": number} for number in range(IMAGES)]
    data.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 1}]}
    data.createIndex()
    return data


def test_hits_ap_and_the_best_threshold_agree_with_pycocotools(crowds):
    truth, proposals, scores = crowds
    scoring = COCOeval(coco(truth, OBJECTS, scores), coco(proposals, PROPOSALS, scores), "bbox")
    scoring.params.iouThrs, scoring.params.recThrs = [0.5], (np.arange(len(truth)) + 0.5) / len(truth)
    scoring.evaluate()
    scoring.accumulate()
    expected = np.zeros(len(scores), bool)
    for image in scoring.evalImgs[:IMAGES]:
        expected[np.array(image["dtIds"]) - 1] = image["dtMatches"][0] > 0

    is_hit = pair_scored(truth, spans(OBJECTS), proposals, spans(PROPOSALS), scores)[1] >= 0
    assert np.array_equal(is_hit, expected)
    stats = PrecisionStats.of(100, scores[:300], is_hit[:300]) + PrecisionStats.of(80, scores[300:], is_hit[300:])
    assert stats.average_precision() == pytest.approx(scoring.eval["precision"][0, :, 0, 0, -1].mean())
    best = stats.operating_point()
    chosen = expected[scores >= best.min_score]
    assert (best.precision, best.recall) == pytest.approx((chosen.mean(), chosen.sum() / len(truth)))
    f1s = [2 * expected[scores >= score].sum() / ((scores >= score).sum() + len(truth)) for score in scores]
    assert best.f1 == pytest.approx(max(f1s)) and best in stats.points(10)


@pytest.mark.parametrize("shape", [np.asarray, geometry.from_upright])
def test_the_index_for_crowded_images_changes_no_result(crowds, monkeypatch, shape):
    truth, proposals, scores = crowds
    arguments = shape(truth), [[0, 100], [100, 180]], shape(proposals), [[0, 400], [400, 720]], scores
    overlaps, taken = pair_scored(*arguments)
    monkeypatch.setattr(matching, "_MOST_UNINDEXED", 90)
    indexed, indexed_taken = pair_scored(*arguments)
    assert (taken >= 0).any() and np.array_equal(taken, indexed_taken)
    assert all(map(np.allclose, overlaps, indexed))


@pytest.mark.parametrize(
    ("score", "threshold"), [(0.7, 0.7), (0.4619140625, 0.46191), (0, 0), (-1.234567, -1.2346), (1234567, 1234500)]
)
def test_thresholds_are_short_decimals_that_keep_their_proposal(score, threshold):
    assert PrecisionStats.of(1, np.float32([score]), np.array([True])).operating_point() == (threshold, 1, 1)


def test_the_histogram_stops_growing():
    random, total = np.random.default_rng(0), PrecisionStats.empty()
    for _ in range(5):
        total += PrecisionStats.of(1, np.float32(random.uniform(0.5, 0.6, 50_000)), np.zeros(50_000, bool))
    assert total.proposals.sum() == 250_000 and len(total.thresholds) <= 10_001
    assert total.operating_point() is None and total.average_precision() == 0
