import numpy as np
import pytest
from PIL import Image

from oop_kernels.imaging.pixels import as_rgb, as_visible_rgb
from tests.kit import photo

RGB = np.asarray(photo(320, 240))


def contrast(rgb, original=RGB):
    """The gain from `original` to `rgb`, which must show the same thing."""
    assert np.corrcoef(rgb.ravel(), original.ravel())[0, 1] > 0.98
    return rgb.std() / original.std()


@pytest.mark.parametrize(("dtype", "step"), [("u2", 1), ("i8", 1), ("u2", 257), ("f2", 1 / 255), ("f8", 1 / 255)])
def test_8_bit_content_is_never_stretched(dtype, step):
    dull = RGB // 8 + 40
    assert np.array_equal(as_rgb((dull * float(step)).astype(dtype)), dull)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"), [("u2", 1, 29_000), ("f4", 0.01, 290), ("f8", 1e-9, -1), ("i2", 9, -999)]
)
def test_a_narrow_range_is_spread(dtype, gain, offset):
    assert contrast(as_rgb((RGB * float(gain) + offset).astype(dtype))) > 0.9


@pytest.mark.parametrize(("side", "value", "least"), [(1, 65535, 0.9), (20, 65535, 0.45), (150, -9999, 0.45)])
def test_hot_pixels_glints_and_fill_values_do_not_flatten_an_image(side, value, least):
    deep = RGB * 3.0 + 500
    deep[:side, :side] = value
    assert contrast(as_rgb(deep)[150:], RGB[150:]) > least


@pytest.mark.parametrize("noise", [0, 0.4, 20])
@pytest.mark.parametrize("sign", [1, -1])
def test_sparse_objects_stand_out_from_a_quiet_ground(noise, sign):
    deep = np.random.default_rng(0).normal(9000, noise, (1000, 1000))
    deep[500:520, 500:550] += sign * 5000  # 0.1% of the pixels
    rgb = as_rgb(np.rint(deep).astype(np.uint16))
    assert rgb[:400].std() < 6 and sign * (rgb[500:520, 500:550].mean() - rgb[:400].mean()) > 200


GROUNDS = {
    "flat": lambda rng, shape: np.zeros(shape),
    "noisy": lambda rng, shape: rng.normal(100, 5, shape),
    "clipped": lambda rng, shape: rng.normal(0, 20, shape).clip(0),
    "speckled": lambda rng, shape: rng.exponential(20, shape),
}


@pytest.mark.parametrize("ground", GROUNDS)
@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize(("side", "values"), [(2, [4000] * 3), (12, [1500, 3000, 30_000]), (30, [1000, 3000, 3100])])
def test_small_objects_on_a_dark_ground_survive_with_or_without_a_hot_pixel(ground, dtype, side, values):
    deep = GROUNDS[ground](np.random.default_rng(0), (400, 600))
    for number, value in enumerate(values):
        deep[100 : 100 + side, 100 + 100 * number :][:, :side] = value
    clean = as_rgb(deep.astype(dtype))
    deep[-1, -1] = 65535
    spoilt = as_rgb(deep.astype(dtype))
    assert clean[100, 100:400:100].min() > 60 and np.percentile(clean[200:], 99) < 50
    assert np.abs(spoilt[:-1].astype(int) - clean[:-1]).max() <= 6


@pytest.mark.parametrize("cast", [(1, 1, 1), (0.5, 1, 0.6), (1, 0.6, 0.25), (1, 1, 0)])
def test_a_deep_photo_keeps_its_balance(cast):
    linear = (RGB / 255) ** 2.2 * cast
    assert np.corrcoef(as_rgb((linear * 40_000 + 200).astype(np.uint16)).ravel(), linear.ravel())[0, 1] > 0.998


def test_a_dim_band_that_follows_the_others_is_a_colour():
    sepia = RGB[..., :1] * np.array([1, 0.5, 0.15])
    assert np.corrcoef(as_rgb(sepia * 100).ravel(), sepia.ravel())[0, 1] > 0.998


@pytest.mark.parametrize(
    ("gains", "offsets"), [((1, 0.2, 30), (0, 0, 0)), ((40, 1, 5), (9, 9, 9)), ((1, 1, 1), (0, 0, 9000))]
)
def test_bands_that_are_not_colours_each_get_their_own_stretch(gains, offsets):
    bands = np.dstack([RGB[..., 0], RGB[::-1, :, 1], RGB[:, ::-1, 2]])
    rgb = as_rgb(bands * np.float32(gains) + offsets)
    assert all(contrast(rgb[..., band], bands[..., band]) > 0.9 for band in range(3))


def hidden_forms(hidden):
    yield np.where(hidden[..., None], np.nan, RGB / 255)
    yield np.ma.masked_array(RGB, np.dstack([hidden] * 3))
    yield (rgba := np.dstack([RGB, ~hidden * np.uint8(255)]))
    yield Image.fromarray(rgba)
    yield rgba * np.uint16(257)


def test_nan_masks_and_alpha_hide_pixels_alike():
    hidden = np.add.outer(np.arange(240), np.arange(320)) < 150
    (first, _), *others = map(as_visible_rgb, hidden_forms(hidden))
    assert np.array_equal(first[~hidden], RGB[~hidden])
    assert all(np.array_equal(rgb, first) and np.array_equal(visible, ~hidden) for rgb, visible in others)


def test_the_border_of_hidden_pixels_is_no_edge():
    ramp = np.tile(np.linspace(20, 230, 320), (240, 1)).round()
    ramp[np.add.outer(np.arange(240), np.arange(320)) < 200] = np.nan
    rgb = as_rgb(ramp).astype(int)
    assert max(np.abs(np.diff(rgb, axis=axis)).max() for axis in (0, 1)) <= 6


@pytest.mark.parametrize("grey", [0, 128, 255])
@pytest.mark.parametrize("extent", [40, 200])
def test_shapes_on_a_clear_ground_show_whatever_is_under_it(grey, extent):
    rgba = np.dstack([RGB, np.zeros_like(RGB[..., 0])])
    rgba[20 : 20 + extent, 20 : 40 + extent] = grey, grey, grey, 255
    rgb, visible = as_visible_rgb(rgba)
    (ground,) = np.unique(rgb[rgba[..., 3] == 0])
    assert abs(int(ground) - grey) > 100 and visible[10:30, 10:30].all() and not visible[:, 300:].any()


def test_a_fourth_channel_that_is_not_alpha_hides_nothing():
    rgb, visible = as_visible_rgb(np.dstack([RGB, RGB[..., 0] * (RGB[..., 1] > 128)]))
    assert visible is None and np.array_equal(rgb, RGB)


def test_an_image_with_nothing_visible():
    assert not as_visible_rgb(np.full((9, 9), np.nan))[1].any()
