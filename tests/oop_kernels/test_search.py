import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from oop_kernels import geometry
from oop_kernels.overlap import iou_matrix
from oop_kernels.paper.channels import STRIDE
from oop_kernels.paper.colours import Palette
from oop_kernels.paper.locality import colour_field
from oop_kernels.search import Schedule, gaussian_pattern, paths, search

SIDE = 160  # cells
Y, X = (np.indices((SIDE, SIDE)) + 0.5) * STRIDE


def field_of(likelihood, indices=None):
    indices = np.zeros(likelihood.shape, np.uint8) if indices is None else indices.astype(np.uint8)
    return colour_field(likelihood.astype(np.float32), Palette(np.zeros((2, 3), np.float32), indices))


def plain_round(likelihood, kernel, upright=False):
    """Eq. 7, 9 and 13, over every pixel."""
    cx, cy, cxx, cxy, cyy = kernel
    offsets = np.stack([X - cx, Y - cy]).reshape(2, -1)
    squared = np.sum(offsets * np.linalg.solve([[cxx, cxy], [cxy, cyy]], offsets), axis=0)
    tau = likelihood.ravel() * np.exp(-squared / 2) * (squared <= 9)
    tau /= tau.sum()
    covariance = 1.5 * (tau * offsets) @ offsets.T
    centre = tau @ X.ravel(), tau @ Y.ravel()
    return np.array([*centre, covariance[0, 0], 0 if upright else covariance[0, 1], covariance[1, 1]])


def rectangle(cx, cy, w, h, angle):
    along = (X - cx) * np.cos(angle) + (Y - cy) * np.sin(angle)
    across = (Y - cy) * np.cos(angle) - (X - cx) * np.sin(angle)
    return (np.abs(along) <= w / 2) & (np.abs(across) <= h / 2)


def overlaps(first, second):
    return np.diag(iou_matrix(geometry.boxes_from_kernels(first), geometry.boxes_from_kernels(second)))


@pytest.fixture(scope="module")
def hills():
    values = gaussian_filter(np.random.default_rng(0).standard_normal((SIDE, SIDE)), 8)
    return np.clip(values / values.max() + 0.2, 0.02, 1)


def random_seeds(count, upright=False):
    boxes = np.random.default_rng(1).uniform([30, 30, 25, 25, -1.5], [290, 290, 90, 90, 1.5], (count, 5))
    return geometry.kernels_from_boxes(boxes * [1, 1, 1, 1, not upright])


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize(("points", "least", "typical"), [(8192, 0.98, 0.99), (48, 0.7, 0.88)])
def test_rounds_agree_with_the_every_pixel_equations(hills, upright, points, least, typical):
    expected = seeds = random_seeds(25, upright)
    for _ in range(3):
        expected = np.array([plain_round(hills, kernel, upright) for kernel in expected])
    found = search(field_of(hills), seeds, Schedule(rounds=3, points=points, tolerance=0, upright=upright))
    agreement = overlaps(found.kernels, expected)
    assert agreement.min() > least
    assert np.median(agreement) > typical
    assert np.median(overlaps(seeds, expected)) < 0.6  # so standing still would not pass


@pytest.mark.parametrize("degrees", range(-90, 90, 15))
def test_a_uniform_rectangle_is_a_fixed_point(degrees):
    box = np.array([160, 150, 170, 70, np.radians(degrees)])
    seed = geometry.kernels_from_boxes([150, 145, 30, 30, 0])
    found = search(field_of(rectangle(*box)), seed, Schedule(points=4096))
    result = geometry.boxes_from_kernels(found.kernels)
    assert iou_matrix(result, box).item() > 0.9
    assert abs((np.degrees(result[0, 4]) - degrees + 90) % 180 - 90) < 2
    assert found.round[0] < 30


def test_only_colours_found_near_the_seed_count_wherever_they_are():
    left, right = (100, 160, 120, 100, 0), (220, 160, 120, 100, 0)
    both, seed = rectangle(*left) | rectangle(*right), geometry.kernels_from_boxes([80, 160, 25, 25, 0])
    one_colour = search(field_of(both), seed, Schedule(points=1024)).kernels
    two_colours = search(field_of(both, rectangle(*right)), seed, Schedule(points=1024)).kernels
    assert iou_matrix(geometry.boxes_from_kernels(one_colour), (160, 160, 240, 100, 0)).item() > 0.85
    assert iou_matrix(geometry.boxes_from_kernels(two_colours), left).item() > 0.85


def test_kept_iterates_name_their_seed_and_round(hills):
    seeds, schedule = random_seeds(4), Schedule(rounds=6, tolerance=0, keep=(0, 2))
    found, every = search(field_of(hills), seeds, schedule), paths(field_of(hills), seeds, schedule)
    assert found.seed.tolist() == np.repeat(range(4), 3).tolist()
    assert found.round.tolist() == [0, 2, 6] * 4
    np.testing.assert_array_equal(found.kernels, every[found.seed, found.round])
    np.testing.assert_array_equal(every[:, 0], seeds)


def test_iterates_too_like_the_last_one_kept_are_left_out(hills):
    schedule = Schedule(rounds=6, tolerance=0, keep=(1, 2, 3), novelty=1e6)
    assert search(field_of(hills), random_seeds(1), schedule).round.tolist() == [1, 6]


def test_a_kernel_with_nothing_under_it_is_dropped():
    seeds = geometry.kernels_from_boxes([[280, 280, 20, 20, 0], [60, 60, 20, 20, 0], [-1e6, 1e7, 20, 20, 0]])
    field = field_of(rectangle(60, 60, 50, 50, 0))
    assert search(field, seeds, Schedule()).seed.tolist() == [1]
    np.testing.assert_array_equal(paths(field, seeds, Schedule())[0, -1], seeds[0])
    assert len(search(field, seeds[:0], Schedule()).kernels) == 0


def test_the_pattern_has_the_moments_of_the_cut_gaussian():
    samples = np.random.default_rng(0).standard_normal((2, 1_000_000))
    pattern = gaussian_pattern(48)
    np.testing.assert_allclose(pattern.mean(axis=1), 0, atol=1e-6)
    np.testing.assert_allclose(np.cov(pattern, bias=True), np.cov(samples[:, np.hypot(*samples) <= 3]), atol=0.005)
