import io
import json
from importlib.resources import files

import cv2
import numpy as np
import pytest
import skimage.color
import skimage.data

from oop_kernels.errors import UsageError
from oop_kernels.paper import colours
from oop_kernels.paper.channels import MARGIN, NEUTRAL, channels, to_cells
from oop_kernels.paper.edges import gradient_magnitude, shipped_forest, thin_edges
from oop_kernels.paper.forest import LEVELS, Forest

PHOTO = to_cells(skimage.data.coffee())
MODEL = (files("oop_kernels") / "models" / "forest.npz").read_bytes()


def test_the_palette_is_the_fewest_frequent_bins_that_cover_the_image_and_others_go_to_the_nearest():
    palette = colours.quantise(PHOTO)
    bins, inverse, counts = np.unique(
        PHOTO.reshape(-1, 3) // (256 / 12), axis=0, return_inverse=True, return_counts=True
    )
    covered = np.cumsum(np.sort(counts)[::-1]) / counts.sum()
    assert covered[len(palette.colours) - 2] < 0.95 <= covered[len(palette.colours) - 1]
    distances = np.linalg.norm(skimage.color.rgb2lab((bins + 0.5) / 12)[:, None] - palette.colours, axis=2)[inverse]
    chosen = distances[np.arange(len(distances)), palette.indices.ravel()]
    np.testing.assert_allclose(chosen, distances.min(axis=1), atol=1)
    assert np.mean(chosen < 1) >= 0.95


def test_a_small_object_on_plain_ground_keeps_its_colour_and_stands_out():
    rgb = np.full((100, 100, 3), (20, 120, 30), np.uint8)
    rgb[40:45, 40:45] = 230, 30, 200
    prior = colours.background_prior(colours.quantise(rgb))
    assert prior[42, 42] > 0.9
    assert prior[10, 10] == 0


def test_the_background_prior_is_equation_3():
    palette = colours.quantise(PHOTO)
    border = np.ones(PHOTO.shape[:2], bool)
    border[10:-10, 15:-15] = False
    distances = np.linalg.norm(palette.colours[:, None] - palette.colours[palette.indices[border]], axis=2)
    likeness = np.exp(-distances / colours.COLOUR_FALLOFF).sum(axis=1)
    expected = (1 - likeness / likeness.max())[palette.indices]
    np.testing.assert_allclose(colours.background_prior(palette), expected, atol=1e-4)


def test_the_gradient_cue_is_a_ramps_slope():
    ramp = np.broadcast_to((np.arange(20, dtype=np.uint8)[:, None] * np.uint8([6, 8, 0])), (9, 20, 3)).copy()
    np.testing.assert_allclose(gradient_magnitude(ramp)[:, 1:-1], 10 / 40, rtol=1e-5)


def test_the_forest_agrees_with_a_plain_walk_down_each_tree():
    rgb = PHOTO[30:64, 100:142]
    forest, planes = shipped_forest(), channels(rgb, cv2.cvtColor(to_cells(rgb), cv2.COLOR_RGB2Lab))
    votes, voters = np.zeros((2, *planes.shape[1:]))
    for y in range(MARGIN - 2, planes.shape[1] - MARGIN + 4, 2):
        for x in range(MARGIN - 2, planes.shape[2] - MARGIN + 4, 2):
            for tree in forest.trees[(x + y) // 2 % 2 :: 2]:
                node = 0
                while tree.is_split[node]:
                    split = np.count_nonzero(tree.is_split[:node])
                    *probes, threshold = tree.tests[split].tolist()
                    first, second = (int(planes[k, y + dy, x + dx]) for k, dy, dx in forest.probes[probes].tolist())
                    node = 2 * split + 1 + (first - second + NEUTRAL > threshold)
                votes[y - 4 : y + 4, x - 4 : x + 4] += tree.leaves[np.count_nonzero(~tree.is_split[:node])] / LEVELS
                voters[y - 4 : y + 4, x - 4 : x + 4] += 1
    inside = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    np.testing.assert_allclose(forest.edges(planes), votes[inside] / voters[inside], rtol=1e-5)


def test_thinned_edges_lie_on_a_discs_rim_with_radial_normals():
    y, x = np.indices((121, 141)) - np.array([60, 70])[:, None, None]
    edges, normals = thin_edges(np.where(np.hypot(x, y)[..., None] < 40, (200, 60, 40), (40, 90, 160)).astype(np.uint8))
    strong = edges > 0.2
    assert 200 < strong.sum() < 400  # the rim is 251 pixels long
    assert np.abs(np.hypot(x, y)[strong] - 40).max() < 2
    assert np.abs(np.sin(normals - np.arctan2(y, x))[strong]).mean() < 0.1
    assert ((normals >= 0) & (normals < np.pi)).all()


def test_the_forest_tells_a_boundary_from_texture_of_equal_contrast():
    grain = np.random.default_rng(0).integers(2, size=(40, 40)).repeat(3, 0).repeat(3, 1)
    halves = np.broadcast_to(np.arange(120) >= 60, grain.shape)
    texture, boundary = (thin_edges(np.dstack([80 + 90 * image] * 3).astype(np.uint8))[0] for image in (grain, halves))
    assert boundary[:, 57:63].max(axis=1).mean() > 2 * texture[:, 57:63].max(axis=1).mean()


def test_the_shipped_forest_is_small():
    assert len(MODEL) <= 3_000_000


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("probes", lambda probes: probes * 3, "damaged"),
        ("tests0", lambda tests: tests + 60_000, "damaged"),
        ("is_split1", lambda is_split: is_split[::-1], "damaged"),
        ("leaves2", lambda leaves: leaves[:-1], "damaged"),
        ("about", lambda _: np.array(json.dumps({"format": 99})), "format 99"),
    ],
)
def test_a_spoilt_forest_is_refused_before_any_kernel_reads_it(name, spoil, message):
    arrays, buffer = dict(np.load(io.BytesIO(MODEL))), io.BytesIO()
    np.savez(buffer, **arrays | {name: spoil(arrays[name])})
    with pytest.raises(UsageError, match=message):
        Forest.from_bytes(buffer.getvalue())
