"""The model file of the `learned` preset: two ONNX graphs and a few small arrays in an `.npz`, never a pickle."""

import io
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.learned import layout
from oop_kernels.learned.tuning import FORMAT_1_TUNING, Tuning
from oop_kernels.shipped_models import DAMAGED_MODEL

# Format 2 added the tuning, and lets the network have a last output called "density". Format 3 added the fit.
FORMAT_VERSION = 3


@dataclass(frozen=True, eq=False)
class ModelFile:
    network: bytes
    ranker: bytes
    head: np.ndarray  # the ranker's last layer; its last row is the bias
    calibration: np.ndarray  # (2, knots): rising raw scores, and the chance that each stands for
    trained_on: str
    tuning: Tuning = field(default_factory=Tuning)
    fit: bytes = b""  # the content of a weights file, which holds unless a run is given another

    def to_bytes(self) -> bytes:
        about = json.dumps(
            {
                "format": FORMAT_VERSION,
                "preset": "learned",
                "trained_on": self.trained_on,
                "tuning": asdict(self.tuning),
            }
        )
        files: dict[str, Any] = {
            name: np.frombuffer(getattr(self, name), np.uint8) for name in ("network", "ranker", "fit")
        }
        content = io.BytesIO()
        np.savez(content, about=about, head=self.head, calibration=self.calibration, **files)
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
            tuning = FORMAT_1_TUNING if about["format"] == 1 else Tuning.from_json(about["tuning"])
            fit = entries["fit"].tobytes() if "fit" in entries else b""
            return cls(*graphs, head, entries["calibration"].reshape(2, -1), about["trained_on"], tuning, fit)
        except UsageError:
            raise
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
            raise UsageError(DAMAGED_MODEL) from None


def in_float32(content: bytes) -> bytes:
    """A copy of a model file that always runs in float32, so that kinds of CPU differ only by rounding.

    Only the shipped file itself has an int8 twin, and a copy does not.
    """
    model = ModelFile.from_bytes(content)
    return replace(model, tuning=replace(model.tuning, bfloat16=False)).to_bytes()
