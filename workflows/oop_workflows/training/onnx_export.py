"""Convert between a PyTorch model and the model file, which runs without PyTorch."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from oop_kernels.learned import layout
from oop_kernels.learned.model import ModelFile
from oop_workflows.labelled.calibration import RAW_SCORES
from oop_workflows.training.network import KeptDensity, Maps, Model

_HALF = ".half"


class _Maps(nn.Module):
    """The map network with its outputs laid out as `oop_kernels` reads them."""

    def __init__(self, model: Model, with_density: bool) -> None:
        super().__init__()
        self.maps, self.kept_density, self.with_density = model.maps, model.kept_density, with_density

    def forward(self, rgb: Tensor) -> tuple[Tensor, ...]:
        features = self.maps.features(rgb)
        *maps, seeds, _, density_logits = self.maps.from_features(features)
        if self.kept_density:
            density_logits = self.kept_density(features)
        outputs = *(functional.pad(cells, (1, 1, 1, 1)).permute(0, 2, 3, 1) for cells in maps), seeds
        return (*outputs, density_logits.sigmoid()) if self.with_density else outputs


class _Ranker(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.ranker = model.ranker

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        boxes, upright, logits, _, hidden = self.ranker(*inputs)
        return boxes, upright, logits, hidden


def export_model(model: Model, trained_on: str, with_density: bool) -> ModelFile:
    """Export an uncalibrated model. Runs zoom by the density only if `with_density` puts it in the file."""
    rgb = torch.zeros(1, 64, 96, 3, dtype=torch.uint8)
    outputs = [*Maps._fields[:6], "density"] if with_density else [*Maps._fields[:6]]
    network = _graph(_Maps(model, with_density), {"rgb": rgb}, {"rgb": {1: "height", 2: "width"}}, outputs)
    rows = {name: torch.ones(3, width) for name, width in layout.RANKER_INPUTS.items()}
    head = model.head.detach()
    ranker = _graph(_Ranker(model), rows | {"head": head}, {name: {0: "boxes"} for name in rows})
    return ModelFile(network, ranker, head.numpy(), RAW_SCORES, trained_on)


def has_density(file: ModelFile) -> bool:
    """Whether the model has learned the density of too-small objects."""
    return onnx.load_from_string(file.network).graph.output[-1].name == "density"


def named_tensors(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    """An exported graph's tensors, under their PyTorch names. Some are in half precision."""
    return {tensor.name.removesuffix(_HALF): numpy_helper.to_array(tensor) for tensor in graph.initializer}


def import_model(file: ModelFile) -> Model:
    """Load a model to train further. Its graphs keep every tensor under its PyTorch name, batch statistics too."""
    model = Model(pretrained=False)
    tensors = {
        name: torch.tensor(array)
        for graph in (file.network, file.ranker)
        for name, array in named_tensors(onnx.load_from_string(graph).graph).items()
    }
    if any(name.startswith("kept_density.") for name in tensors):
        model.kept_density = KeptDensity(model.maps)
    model.load_state_dict(tensors | {"head": torch.tensor(file.head)})
    return model


def _graph(
    module: nn.Module, inputs: dict[str, Tensor], free_axes: dict[str, dict[int, str]], outputs: list[str] | None = None
) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            content,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=free_axes,
            opset_version=17,
            # The runtime folds constants on loading. Folding here would lose tensors that further training needs.
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            dynamo=False,
        )
    exported = onnx.load_from_string(content.getvalue())
    graph = exported.graph
    del graph.input[len(inputs) :]
    # Half precision halves the file, and is widened again on loading.
    for tensor in graph.initializer:
        if len(tensor.dims) > 1:
            graph.node.insert(0, helper.make_node("Cast", [tensor.name + _HALF], [tensor.name], to=tensor.data_type))
            half = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half, tensor.name + _HALF))
    return exported.SerializeToString()
