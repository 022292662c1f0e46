"""The model file of the `learned` preset: two ONNX graphs and two small arrays in an `.npz`, never a pickle."""

import io
import json
import os
import zipfile
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.learned import layout
from oop_kernels.learned.tuning import FORMAT_1_TUNING, Tuning

# Format 2 added the tuning, and lets the network have a last output called "density".
FORMAT_VERSION = 2
_DAMAGED = "The model file is damaged, or was not written by `oop train`."


@dataclass(frozen=True, eq=False)
class ModelFile:
    network: bytes
    ranker: bytes
    head: np.ndarray  # the ranker's last layer; its last row is the bias
    calibration: np.ndarray  # (2, knots): rising raw scores, and the chance that each stands for
    trained_on: str
    tuning: Tuning = field(default_factory=Tuning)

    def to_bytes(self) -> bytes:
        about = json.dumps(
            {
                "format": FORMAT_VERSION,
                "preset": "learned",
                "trained_on": self.trained_on,
                "tuning": asdict(self.tuning),
            }
        )
        network, ranker = (np.frombuffer(graph, np.uint8) for graph in (self.network, self.ranker))
        content = io.BytesIO()
        np.savez(content, about=about, network=network, ranker=ranker, head=self.head, calibration=self.calibration)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "ModelFile":
        try:
            entries = np.load(io.BytesIO(content))
            about = json.loads(entries["about"].item())
            if about["format"] not in range(1, FORMAT_VERSION + 1):
                raise UsageError(f"The model has format {about['format']}; this release reads up to {FORMAT_VERSION}.")
            graphs = entries["network"].tobytes(), entries["ranker"].tobytes()
            head = entries["head"].reshape(layout.HIDDEN + 1, layout.OUTPUTS)
            tuning = FORMAT_1_TUNING if about["format"] == 1 else Tuning(**about["tuning"])
            return cls(*graphs, head, entries["calibration"].reshape(2, -1), about["trained_on"], tuning)
        except UsageError:
            raise
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
            raise UsageError(_DAMAGED) from None


def open_graph(graph: bytes) -> Any:
    """An ONNX Runtime session on one thread."""
    # Its wheels report to their makers unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # A plan would be kept for every shape of image ever seen.
    options.enable_mem_pattern = False
    options.log_severity_level = 3
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
    except (errors.InvalidProtobuf, errors.InvalidGraph, errors.InvalidArgument, errors.Fail):
        raise UsageError(_DAMAGED) from None
