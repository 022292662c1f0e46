import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import skimage.data

from oop_kernels import Settings, propose
from oop_kernels.learned.map_network import RUNS_BEFORE_SPECIALISING, MapNetwork
from oop_kernels.learned.model import ModelFile, in_float32
from oop_kernels.learned.runtime import Graph
from oop_kernels.overlap import iou_matrix
from oop_kernels.shipped_models import shipped_model

PHOTOS = [skimage.data.coffee(), skimage.data.astronaut(), skimage.data.chelsea()[:200]]
THUMBNAIL = skimage.data.coffee()[::5, ::5].copy()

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


@pytest.fixture
def compiled_shapes(monkeypatch):
    seen, compile_graph = [], Graph._compile

    def recording(graph, shapes, *options):
        seen.append(shapes)
        return compile_graph(graph, shapes, *options)

    monkeypatch.setattr(Graph, "_compile", recording)
    return seen


def test_running_opens_no_socket_and_leaves_nothing_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CI", raising=False)  # which the telemetry package would take as a reason to keep quiet
    ran = subprocess.run([sys.executable, "-c", WITHOUT_A_NETWORK], check=True, capture_output=True, text=True)
    assert not ran.stdout
    assert not list(tmp_path.iterdir())


def test_results_depend_on_neither_earlier_images_nor_threads():
    expected = [propose(photo).boxes for photo in PHOTOS]
    with ThreadPoolExecutor(2) as pool:
        again = list(pool.map(propose, PHOTOS[::-1] * 2))
    for found, boxes in zip(again, expected[::-1] * 2, strict=True):
        np.testing.assert_array_equal(found.boxes, boxes)


@pytest.mark.parametrize("model", ["broad", "voc"])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_frequent_shape_gets_its_own_code_and_the_same_maps(model, bfloat16, compiled_shapes):
    network = MapNetwork(ModelFile.from_bytes(shipped_model(model)).network, bfloat16)
    first = network(THUMBNAIL)
    for _ in range(RUNS_BEFORE_SPECIALISING - 1):
        network(THUMBNAIL)
    assert compiled_shapes == [{}]
    for later in (network(THUMBNAIL), network(THUMBNAIL)):
        assert all(map(np.array_equal, first, later))
    assert compiled_shapes == [{}, {"rgb": (1, 96, 128, 3)}]
    # We have compared the two codes in bfloat16 on only one kind of CPU.
    assert bfloat16 or network._specialised == {(96, 128): True}


def test_code_that_rounds_differently_is_not_used(monkeypatch):
    compile_graph = Graph._compile

    def slightly_off(graph, shapes, *options):
        request = compile_graph(graph, shapes, *options)
        run = request.run
        request.run = lambda: [np.nextafter(output, np.inf) if shapes else output for output in run()]
        return request

    monkeypatch.setattr(Graph, "_compile", slightly_off)
    network = MapNetwork(ModelFile.from_bytes(shipped_model("broad")).network, False)
    first, *later = (network(THUMBNAIL)[0] for _ in range(RUNS_BEFORE_SPECIALISING + 3))
    assert all(np.array_equal(first, fine) for fine in later)


def test_a_cpu_without_bfloat16_finds_the_same_objects():
    """The bounds that the manual states for a cluster of mixed CPUs."""
    model = in_float32(Settings().model_bytes())
    for photo in PHOTOS:
        ours, theirs = propose(photo), propose(photo, model=model)
        overlaps = iou_matrix(ours.boxes[:100], theirs.boxes).max(1)
        assert (overlaps > 0.8).mean() >= 0.9
        assert np.median(overlaps) > 0.95
        np.testing.assert_allclose(ours.scores[:100], theirs.scores[:100], atol=0.1)
