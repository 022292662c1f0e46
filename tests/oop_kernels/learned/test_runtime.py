import subprocess
import sys

import numpy as np
import skimage.data

from oop_kernels import Settings, propose
from oop_kernels.learned.model import in_float32
from oop_kernels.overlap import iou_matrix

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


def test_a_cpu_without_bfloat16_finds_the_same_objects():
    """The bounds that the manual states for a cluster of mixed CPUs."""
    model = in_float32(Settings().model_bytes())
    for photo in PHOTOS:
        ours, theirs = propose(photo), propose(photo, model=model)
        overlaps = iou_matrix(ours.boxes[:100], theirs.boxes).max(1)
        assert (overlaps > 0.8).mean() >= 0.9
        assert np.median(overlaps) > 0.95
        np.testing.assert_allclose(ours.scores[:100], theirs.scores[:100], atol=0.1)
