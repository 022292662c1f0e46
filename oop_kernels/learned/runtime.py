"""Running the model's ONNX graphs on one CPU thread, in OpenVINO."""

import functools
import queue
import sys
from typing import Any

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.shipped_models import DAMAGED_MODEL

Shapes = dict[str, tuple[int, ...]]


class Graph:
    """A graph that any thread may run. It is compiled on first use.

    With `bfloat16`, convolutions use that type on CPUs that have instructions for it. What follows the last
    convolution, such as the seeds' coordinates, stays in float32.
    """

    def __init__(self, content: bytes, bfloat16: bool) -> None:
        core = _core()
        try:
            self._model = core.read_model(content)
        except RuntimeError:
            raise UsageError(DAMAGED_MODEL) from None
        self.output_names = {name for output in self._model.outputs for name in output.names}
        # OpenVINO prefers bfloat16 only where it is faster. On Arm it prefers float16, which we have not measured.
        reduced = bfloat16 and core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name() == "bf16"
        self._options = {
            "INFERENCE_PRECISION_HINT": "bf16" if reduced else "f32",
            "INFERENCE_NUM_THREADS": 1,
            "ENABLE_CPU_PINNING": False,  # or every worker would pin itself to the same core
        }
        self._idle: dict[Any, queue.SimpleQueue[Any]] = {}

    def run(self, inputs: dict[str, np.ndarray], *, fixed_shape: bool) -> tuple[np.ndarray, ...]:
        """The outputs, in order.

        With `fixed_shape`, code is compiled and kept for just these inputs' shapes. That takes a third of a second and
        some 30 MB, and runs up to half as fast again. It also rounds differently, so a caller must choose by the shape
        alone.
        """
        shapes = {name: array.shape for name, array in inputs.items()} if fixed_shape else {}
        idle = self._idle.setdefault(tuple(shapes.values()), queue.SimpleQueue())
        try:
            request = idle.get_nowait()
        except queue.Empty:
            request = self._compile(shapes)
        outputs = request.infer(inputs, share_inputs=True).to_tuple()
        idle.put(request)
        return outputs

    def _compile(self, shapes: Shapes) -> Any:
        model = self._model.clone()
        if shapes:
            model.reshape(shapes)
        return _core().compile_model(model, "CPU", self._options).create_infer_request()


@functools.lru_cache(maxsize=4)
def open_graph(content: bytes, bfloat16: bool = False) -> Graph:
    """A graph that is shared by every proposer with the same model, so that it is compiled once."""
    return Graph(content, bfloat16)


@functools.cache
def _core() -> Any:
    # Importing OpenVINO reports to its makers, unless this package of theirs cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()
