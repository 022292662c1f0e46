"""Running the model's ONNX graphs on one CPU thread, in OpenVINO."""

import collections
import contextlib
import functools
import hashlib
import io
import json
import os
import queue
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.learned.code_cache import cached
from oop_kernels.learned.lanes import aligned_empty
from oop_kernels.learned.layout import LANES
from oop_kernels.shipped_models import DAMAGED_MODEL

Shapes = dict[str, tuple[int, ...]]

# This file decides what is compiled, so an edit to it makes cached code stale.
_SOURCE = Path(__file__).read_bytes()


class Request:
    """A compiled graph with `inputs` of its own, which one thread at a time fills and runs.

    NumPy has no bfloat16, so such an array is uint16: the upper halves of float32 numbers.
    """

    def __init__(self, compiled: Any) -> None:
        self._types = {one.any_name: one.element_type for one in compiled.inputs}
        self._output_dtypes = [_dtype(one.element_type) for one in compiled.outputs]
        self._request = compiled.create_infer_request()
        self.inputs: dict[str, np.ndarray] = {}

    def resize(self, shapes: Shapes) -> None:
        for name, shape in shapes.items():
            if name not in self.inputs or self.inputs[name].shape != shape:
                kind = self._types[name]
                self.inputs[name] = aligned_empty(shape, _dtype(kind))
                self.inputs[name].fill(0)
                self._request.set_tensor(name, _openvino().Tensor(self.inputs[name], shape, kind))

    def run(self) -> list[np.ndarray]:
        """The outputs in order. The next run overwrites them."""
        outputs = self._request.infer(share_outputs=True).values()
        return [output.view(dtype) for output, dtype in zip(outputs, self._output_dtypes, strict=True)]


class Graph:
    """A graph that any thread may run. Its code for a shape is compiled, or loaded from disk, on first use.

    Args:
        bfloat16: use that type for convolutions, on CPUs that have instructions for it. What follows the last
            convolution, such as the seeds' coordinates, stays in float32.
        reduced: the inputs, by name, and the outputs, by number, that are then passed in that type too.
        inner: groups of inner tensors. Each becomes a further output, laid out as the network's other maps are.
    """

    def __init__(
        self, content: bytes, bfloat16: bool, reduced: Iterable[str | int], inner: Iterable[tuple[str, ...]] = ()
    ) -> None:
        bfloat16 = bfloat16 and _prefers_bfloat16()
        self._content, self._reduced, self._inner = content, tuple(reduced) if bfloat16 else (), tuple(inner)
        self._options = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": 1,
            "ENABLE_CPU_PINNING": False,  # or every worker would pin itself to the same core
        }
        recipe = hashlib.sha256(content).digest(), _SOURCE, self._reduced, self._inner, self._options, _platform()
        self._key = _digest(recipe)
        # Reading the graph also finds any damage now. Once its names are kept, later starts need not read it.
        self.output_names: list[str] = json.loads(cached(self._key, self._list_outputs))
        self._idle: dict[Any, queue.SimpleQueue[Request]] = collections.defaultdict(queue.SimpleQueue)

    @contextlib.contextmanager
    def request(self, shapes: Shapes, *, fixed: bool, outputs: int | None = None) -> Iterator[Request]:
        """Borrow a request whose inputs have these shapes.

        Args:
            fixed: use code for just these shapes, which runs faster.
            outputs: compute only so many of the first outputs.
        """
        idle = self._idle[fixed and tuple(shapes.values()), outputs]
        try:
            request = idle.get_nowait()
        except queue.Empty:
            request = self._load(shapes if fixed else {}, outputs)
        request.resize(shapes)
        yield request
        idle.put(request)

    def _load(self, shapes: Shapes, outputs: int | None) -> Request:
        """Fresh code is loaded from its bytes too, so that a first start cannot give other results than later ones."""
        code = cached(_digest((self._key, shapes, outputs)), functools.partial(self._compile, shapes, outputs))
        return Request(_core().import_model(code, "CPU", self._options))

    def _compile(self, shapes: Shapes, outputs: int | None) -> bytes:
        whole = self._read()
        model = _openvino().Model(whole.get_results()[:outputs], whole.get_parameters())
        model.reshape(shapes)
        code = io.BytesIO()
        _core().compile_model(model, "CPU", self._options).export_model(code)
        return code.getvalue()

    def _list_outputs(self) -> bytes:
        return json.dumps([name for output in self._read().outputs for name in output.names]).encode()

    def _read(self) -> Any:
        try:
            model = _core().read_model(self._content)
            for names in self._inner:
                _add_map(model, names)
        except RuntimeError:
            raise UsageError(DAMAGED_MODEL) from None
        steps = _openvino().preprocess.PrePostProcessor(model)
        for port in self._reduced:
            end = steps.input(port) if isinstance(port, str) else steps.output(port)
            end.tensor().set_element_type(_openvino().Type.bf16)
        return steps.build()


def prefers_int8() -> bool:
    """Whether this CPU has AVX2 and no bfloat16. int8 is hardly faster than bfloat16, and is not measured on Arm."""
    return llvm.get_host_cpu_features().get("avx2", False) and not _prefers_bfloat16()


def _prefers_bfloat16() -> bool:
    """OpenVINO prefers it only where it is faster. On Arm it prefers float16, which we have not measured."""
    return _core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name() == "bf16"


def _add_map(model: Any, names: tuple[str, ...]) -> None:
    """Add an output that joins these tensors, with channels last, in whole vectors, and a border of zeros."""
    ops = _openvino().opset13
    ports = [port for node in model.get_ops() for port in node.outputs()]
    # Models of format 1 have the same names, under "/maps".
    tensors = {name.removeprefix("/maps"): port for port in ports for name in port.names}
    if not set(names) <= tensors.keys():
        raise UsageError(DAMAGED_MODEL)
    joined = ops.concat([tensors[name] for name in names], 1)
    spare = -joined.get_output_partial_shape(0)[1].get_length() % LANES
    padded = ops.pad(ops.transpose(joined, [0, 2, 3, 1]), [0, 1, 1, 0], [0, 1, 1, spare], "constant")
    model.add_results([ops.result(padded)])


def _dtype(kind: Any) -> Any:
    return np.uint16 if kind == _openvino().Type.bf16 else kind.to_dtype()


def _digest(value: tuple[Any, ...]) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def _platform() -> tuple[Any, ...]:
    """What compiled code depends on. Machines with different CPUs may share a folder."""
    abilities = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"), os.getenv("ONEDNN_MAX_CPU_ISA")
    return _openvino().get_version(), abilities, llvm.get_host_cpu_features().flatten()


@functools.cache
def _core() -> Any:
    return _openvino().Core()


@functools.cache
def _openvino() -> Any:
    # Importing OpenVINO reports to its makers, unless this package of theirs cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino.opset13
    import openvino.preprocess

    return openvino
