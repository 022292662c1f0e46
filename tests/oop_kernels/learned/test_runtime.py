import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import skimage.data

from oop_kernels import Proposer, Settings, propose
from oop_kernels.heads.stages import CandidateStages
from oop_kernels.learned import code_cache, runtime, stages
from oop_kernels.learned.model import ModelFile, in_float32
from oop_kernels.overlap import iou_matrix
from oop_kernels.shipped_models import INT8_TWIN, shipped_model

PHOTOS = [skimage.data.coffee(), skimage.data.astronaut(), skimage.data.chelsea()[:200]]

WITHOUT_A_NETWORK = """
import sys, numpy

def refuse(event, arguments):
    if event.startswith(("socket.", "subprocess.", "os.fork", "urllib.")):
        print(event, flush=True)
        raise PermissionError(event)

sys.addaudithook(refuse)
import oop_kernels
assert len(oop_kernels.propose(numpy.eye(64)))
assert "openvino" in sys.modules and "torch" not in sys.modules
assert not [name for name, module in sys.modules.items() if module and name.startswith("openvino_telemetry")]
"""


def test_running_opens_no_socket_and_leaves_nothing_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CI", raising=False)  # which the telemetry package would take as a reason to keep quiet
    ran = subprocess.run([sys.executable, "-c", WITHOUT_A_NETWORK], check=True, capture_output=True, text=True)
    assert not ran.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["broad", INT8_TWIN], ids=["this CPU", "int8"])
def test_every_kind_of_cpu_finds_the_same_objects(name):
    """The bounds that the manual states for a cluster of mixed CPUs."""
    exact = in_float32(Settings().model_bytes())
    for photo in PHOTOS:
        ours, theirs = propose(photo, model=shipped_model(name)), propose(photo, model=exact)
        overlaps = iou_matrix(ours.boxes[:100], theirs.boxes).max(1)
        assert (overlaps > 0.8).mean() >= 0.9
        assert np.median(overlaps) > 0.93
        assert (np.abs(ours.scores[:100] - theirs.scores[:100]) < 0.1).mean() >= 0.95


def test_the_twin_scores_as_the_default_model_does():
    twin, model = (ModelFile.from_bytes(shipped_model(name)) for name in (INT8_TWIN, "broad"))
    assert twin.tuning == replace(model.tuning, bfloat16=False)
    assert np.array_equal(twin.head, model.head) and np.array_equal(twin.calibration, model.calibration)


def test_the_twin_stands_in_for_the_default_model_alone(monkeypatch):
    def scores(model, prefers_int8):
        monkeypatch.setattr(stages, "prefers_int8", lambda: prefers_int8)
        return Proposer(Settings(model=model))(PHOTOS[0]).scores.tobytes()

    twin = scores(shipped_model(INT8_TWIN), False)
    assert scores(None, True) == scores(shipped_model("broad"), True) == twin != scores(None, False)
    for other in ("voc", in_float32(shipped_model("broad"))):
        assert scores(other, True) == scores(other, False)


def test_a_head_learns_without_the_twin(monkeypatch):
    def fine_map(prefers_int8):
        monkeypatch.setattr(stages, "prefers_int8", lambda: prefers_int8)
        return CandidateStages(Settings(), None, None, False).maps(PHOTOS[0][:300, :448].copy()).fine

    assert np.array_equal(fine_map(True), fine_map(False))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="OpenVINO has bfloat16 only on x86")
def test_maps_and_features_pass_in_bfloat16_from_fresh_and_from_cached_code(tmp_path, monkeypatch):
    """A CPU that lacks the type computes in float32, but still converts at each end of the graphs."""
    monkeypatch.setattr(runtime, "_prefers_bfloat16", lambda: True)
    monkeypatch.setattr(code_cache, "cache_folder", lambda sources: tmp_path)
    for name in ("open_network", "open_ranker_graph"):
        monkeypatch.setattr(stages, name, getattr(stages, name).__wrapped__)  # so that no graph is shared
    proposer = Proposer(Settings())
    fresh, cached = proposer(PHOTOS[0]), Proposer(Settings())(PHOTOS[0])
    assert proposer.stages.maps(PHOTOS[0][:300, :448].copy()).context.dtype == np.uint16
    assert fresh.boxes.tobytes() == cached.boxes.tobytes()
    exact = Proposer(Settings(model=in_float32(Settings().model_bytes())))(PHOTOS[0])
    assert np.median(iou_matrix(fresh.boxes[:100], exact.boxes).max(1)) > 0.94
