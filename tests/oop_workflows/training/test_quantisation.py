import numpy as np
import pytest
import skimage.data

from oop_kernels import propose
from oop_kernels.learned.model import in_float32
from oop_kernels.overlap import iou_matrix
from oop_kernels.shipped_models import shipped_model
from oop_workflows.training.quantisation import Samples, quantise


def quantised(weights, bias, inputs):
    samples = Samples()
    for rows in np.array_split(inputs, 4):
        samples.add(rows)
    return quantise(weights, bias, samples)


def outputs(layer, inputs):
    levels = (np.round(inputs / layer.input_steps) + layer.input_zeros).clip(0, 255)
    return levels @ layer.weights.T * layer.weight_steps + layer.bias


def test_channels_of_any_sign_and_strength_are_kept():
    rng = np.random.default_rng(0)
    strengths = np.r_[np.ones(28), 1000, 1000, 1000, 0]
    inputs = (rng.normal(size=(4000, 32)) + rng.uniform(-3, 3, 32)) * strengths
    weights, bias = rng.normal(size=(8, 32)) / strengths.clip(min=1), rng.normal(size=8)
    layer, exact = quantised(weights, bias, inputs), inputs @ weights.T + bias
    assert (np.abs(outputs(layer, inputs) - exact).mean(0) < 0.02 * exact.std(0)).all()
    assert 2 * 255 * int(np.abs(layer.weights).max()) < 2**15  # A pair of products fits AVX2's sums.


def test_correlated_inputs_make_up_for_each_others_rounding():
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=(4000, 4)) @ rng.normal(size=(4, 64)), rng.normal(size=(8, 64))
    layer = quantised(weights, np.zeros(8), inputs)
    folded = weights * layer.input_steps / layer.weight_steps[:, None]
    ours, nearest = (((inputs / layer.input_steps) @ (one - folded).T).std() for one in (layer.weights, folded.round()))
    assert ours < nearest / 2


@pytest.mark.training
def test_a_new_twin_finds_what_its_model_does():
    from oop_workflows.training.int8_twin import make_twin

    model, photo = shipped_model("broad"), skimage.data.coffee()
    twin = make_twin(model, [photo, skimage.data.astronaut(), skimage.data.stereo_motorcycle()[0]]).to_bytes()
    assert len(twin) < 0.6 * len(model)
    ours, exact = propose(photo, model=twin), propose(photo, model=in_float32(model))
    assert np.median(iou_matrix(ours.boxes[:100], exact.boxes).max(1)) > 0.94
