import pytest

from oop_workflows.training.hyperparameters import Hyperparameters


@pytest.mark.parametrize(("photos", "steps"), [(1, 150), (18, 150), (200, 1600), (100_000, 10_000)])
def test_the_default_schedule_grows_with_the_photos_within_bounds(photos, steps):
    assert Hyperparameters(None, 4, 0.001, 0).steps_for(photos) == steps
    assert Hyperparameters(7, 4, 0.001, 0).steps_for(photos) == 7
