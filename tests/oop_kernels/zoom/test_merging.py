import numpy as np
import pytest

from oop_kernels import Proposals, geometry
from oop_kernels.zoom.merging import merge_levels, rescore_for_view
from oop_kernels.zoom.views import ViewPlan


def found(*rows):
    rows = np.reshape(rows, (-1, 6))
    return Proposals(rows[:, :5], geometry.hull(rows[:, :5]), rows[:, 5])


def test_words_fall_behind_the_book_that_bears_them_but_cars_not_behind_their_car_park():
    book, car_park = (200, 100, 300, 40, 0, 0.7), (2000, 2000, 1500, 1000, 0, 0.7)
    word, loose_word, car = (200, 100, 60, 20, 0, 0.9), (200, 300, 60, 20, 0, 0.9), (2000, 2000, 60, 20, 0, 0.9)
    scores = merge_levels(found(book, car_park), [found(word, loose_word, car)]).scores
    assert scores[2] < scores[0] == pytest.approx(scores[1])
    assert scores[1] < scores[3] == scores[4] == pytest.approx(0.9)


def test_a_square_that_fills_a_closer_view_falls_behind_the_vehicles():
    candidates = found((250, 250, 400, 400, 0, 0.95), (90, 90, 60, 30, 0, 0.5))
    whole, closer = (rescore_for_view(candidates, ViewPlan((0, 0, 500, 500), 1, level)).scores for level in (0, 1))
    assert whole == pytest.approx([0.95, 0.5])
    assert closer[0] < closer[1] == pytest.approx(0.5)


def test_a_box_unlike_the_crowd_is_marked_down_and_a_lone_one_is_not():
    pair_of_cars = (50, 500, 40, 40, 0, 0.8)
    cars = found(*[(60 * column, 50, 40, 18, 0, 0.7) for column in range(80)])
    scores = merge_levels(found(), [found(pair_of_cars), cars]).scores
    assert scores[0] < scores[1:].min() == pytest.approx(0.7)
    assert merge_levels(found(), [found(pair_of_cars)]).scores == pytest.approx([0.8])
    assert not len(merge_levels(found(), [found()]))
