import numpy as np
import pytest
import skimage.data
import skimage.transform

from oop_kernels import UsageError, crop

PHOTO = skimage.data.astronaut()


def test_an_upright_box_is_an_exact_slice():
    wide, tall = crop(PHOTO, [[100, 60, 80, 40, 0], [100, 60, 80, 40, -np.pi / 2]])
    assert np.array_equal(wide, PHOTO[40:80, 60:140])
    assert np.array_equal(tall, PHOTO[20:100, 80:120])


def test_long_lays_a_tall_box_level():
    (level,) = crop(PHOTO, [[100, 60, 80, 40, -np.pi / 2]], align="long")
    assert np.array_equal(level, np.rot90(PHOTO[20:100, 80:120], -1))


@pytest.mark.parametrize("degrees", [-44, -20, 10, 44])
def test_a_turned_photo_comes_back_straight(degrees):
    turned = skimage.transform.rotate(PHOTO, -degrees, order=3)
    for box in ([256, 256, 200, 100, np.radians(degrees)], [256, 256, 100, 200, np.radians(degrees + 90)]):
        assert np.abs(crop(turned, [box])[0].astype(int) - PHOTO[206:306, 156:356]).mean() < 2.5


def test_padding_and_size():
    box = [[100, 60, 80, 40, 0]]
    assert np.array_equal(crop(PHOTO, box, padding=0.25)[0], PHOTO[30:90, 40:160])
    assert crop(PHOTO, box, size=20)[0].shape == (10, 20, 3)
    assert crop(PHOTO, box, size=(7, 30))[0].shape == (30, 7, 3)


def test_small_crops_of_fine_texture_do_not_alias():
    stripes = np.tile(np.uint8([0, 255]), (400, 200))
    assert np.ptp(crop(stripes, [[200, 200, 300, 200, 0.3]], size=23)[0]) < 8


def test_empty_and_outlying_boxes_give_pictures():
    assert [piece.shape for piece in crop(PHOTO, [[5, 5, 0, 0, 0], [-900, 0, 4, 2, 0]])] == [(1, 1, 3), (2, 4, 3)]
    assert crop(PHOTO, []) == []


@pytest.mark.parametrize("options", [{"align": "up"}, {"padding": -1}, {"size": 0}, {"size": (1, 2, 3)}, {"size": 1.5}])
def test_wrong_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        crop(PHOTO, [], **options)
