import hashlib
from dataclasses import replace

import pytest

from oop_kernels import Proposer, Settings
from oop_kernels.errors import UsageError
from oop_kernels.learned.model import ModelFile, in_float32
from oop_kernels.shipped_models import shipped_model
from oop_kernels.weights import Fit

OWN = Fit(weights=(1, 0, 0), scale=2)


@pytest.fixture(scope="module")
def model():
    return replace(ModelFile.from_bytes(shipped_model("broad")), fit=OWN.to_bytes()).to_bytes()


def test_a_model_brings_its_own_fit(model):
    settings = Settings(model=model)
    assert Proposer(settings).stages.weights == (1, 0, 0)
    assert settings.describe()["scale"] == 2 and settings.describe()["model"] == hashlib.sha256(model).hexdigest()
    assert Settings(model=in_float32(model)).fit == OWN


def test_weights_for_the_whole_file_replace_its_own_fit(model):
    later = Fit(weights=(0, 1, 0), model_hash=hashlib.sha256(model).hexdigest())
    settings = Settings(model=model, weights=later.to_bytes())
    assert settings.fit == later and settings.zooms
    with pytest.raises(UsageError, match="another model"):
        Settings(model=model, weights=replace(later, model_hash=Settings().model_hash()).to_bytes())


@pytest.mark.parametrize(("name", "version"), [("voc", 1), ("broad", 2)])
def test_models_of_earlier_formats_open_without_a_fit(name, version):
    settings = Settings(model=shipped_model(name))
    assert settings.model_about()["format"] == version and settings.fit is None
    assert ModelFile.from_bytes(settings.model).fit == b""
