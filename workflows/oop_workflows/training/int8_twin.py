"""Make the int8 twin of the default model, which x86 CPUs without bfloat16 run in its place.

    python -m oop_workflows.training.int8_twin PHOTOS -o oop_kernels/models/broad-int8.npz

The photos set the range of each channel, so they must be as varied as what users bring.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import typer
from onnx import helper, numpy_helper
from PIL import Image

from oop_kernels import Proposer, Settings, geometry
from oop_kernels.learned import layout, shapes
from oop_kernels.learned.features import BoxFeatures
from oop_kernels.learned.map_network import pad
from oop_kernels.learned.model import ModelFile, in_float32
from oop_kernels.learned.runtime import Graph
from oop_workflows.training.onnx_export import named_tensors
from oop_workflows.training.quantisation import IntegerLayer, Samples, quantise

# Rounding in the first stage adds the most error, and saves the least time.
_LEFT_IN_FLOAT = "/backbone.0/"


def make_twin(content: bytes, photos: Iterable[np.ndarray]) -> ModelFile:
    """A model file's twin, with ranges that suit these photos."""
    exact = in_float32(content)
    file, proposer = ModelFile.from_bytes(exact), Proposer(Settings(model=exact))
    network, ranker = _Layers(file.network), _Layers(file.ranker)
    for photo in photos:
        views = [next(proposer.views(photo)).rgb]
        if max(photo.shape) > 1.5 * layout.WORKING_SIDE:
            views.append(photo[: shapes.CLOSER[1], : shapes.CLOSER[0]])
        for rgb in views:
            network.watch({"rgb": pad(rgb)[None]})
            ranker.watch(_ranker_inputs(proposer, rgb) | {"head": file.head})
    return replace(file, network=network.quantised(), ranker=ranker.quantised())


def _ranker_inputs(proposer: Proposer, rgb: np.ndarray) -> dict[str, np.ndarray]:
    maps: Any = proposer.stages.maps(rgb)
    candidates = proposer.stages.search(maps, proposer.stages.seeds(maps))
    frames, seeds = geometry.boxes_from_kernels(candidates[:, :5]), candidates[:, 5:]
    features = np.empty((len(frames), layout.FEATURES), np.float32)
    BoxFeatures(maps, frames, seeds[:, layout.QUERY]).fill(features)
    again = np.arange(len(frames))[:, None] % 2
    return {"features": features, "frames": frames, "seeds": seeds[:, : layout.LOGITS.stop], "again": again}


class _Layers:
    """A graph's 1×1 convolutions and fully connected layers. Depthwise ones are no faster in int8."""

    def __init__(self, content: bytes) -> None:
        self._model = onnx.load_from_string(content)
        graph = self._model.graph
        self._tensors = named_tensors(graph)
        self._samples = {node.input[0]: Samples() for node in graph.node if self._is_chosen(node)}
        watched = onnx.load_from_string(content)
        del watched.graph.output[:]
        watched.graph.output.extend(map(helper.make_empty_tensor_value_info, self._samples))
        self._watched = Graph(watched.SerializeToString(), bfloat16=False, reduced=())

    def watch(self, inputs: dict[str, np.ndarray]) -> None:
        """Run the graph, and count what each layer is given."""
        with self._watched.request({name: one.shape for name, one in inputs.items()}, fixed=False) as request:
            for name, one in inputs.items():
                request.inputs[name][:] = one
            for samples, tensor in zip(self._samples.values(), request.run(), strict=True):
                samples.add(np.moveaxis(tensor, 1, -1).reshape(-1, tensor.shape[1]))

    def quantised(self) -> bytes:
        graph, nodes = self._model.graph, {}
        for old in graph.node:
            for node in _integer_nodes(old, self._quantise(old)) if self._is_chosen(old) else [old]:
                nodes[node.output[0]] = node  # Layers that read one tensor share its rounding.
        needed = {output.name for output in graph.output}
        for node in reversed(nodes.values()):
            if needed.intersection(node.output):
                needed.update(node.input)
        kept = [node for node in nodes.values() if needed.intersection(node.output)]
        tensors = [tensor for tensor in graph.initializer if tensor.name in needed]
        twin = helper.make_graph(kept, graph.name, graph.input, graph.output, tensors)
        model = helper.make_model(twin, ir_version=self._model.ir_version, opset_imports=self._model.opset_import)
        return model.SerializeToString()

    def _is_chosen(self, node: onnx.NodeProto) -> bool:
        if node.op_type not in ("Conv", "Gemm") or _LEFT_IN_FLOAT in node.name or node.input[1] not in self._tensors:
            return False
        return self._tensors[node.input[1]].shape[2:] in ((), (1, 1))

    def _quantise(self, node: onnx.NodeProto) -> IntegerLayer:
        weights, *bias = (self._tensors[name].astype(float) for name in node.input[1:])
        rows = weights.reshape(len(weights), -1)
        return quantise(rows, bias[0] if bias else np.zeros(len(rows)), self._samples[node.input[0]])


def _integer_nodes(old: onnx.NodeProto, layer: IntegerLayer) -> list[onnx.NodeProto]:
    """The nodes that replace one, in the pattern that OpenVINO turns into an integer convolution."""
    nodes = []

    def add(name: str, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, whose inputs are tensors' names or constants."""
        names = [
            one if isinstance(one, str) else add(f"{name}.{number}", "Constant", value=numpy_helper.from_array(one))
            for number, one in enumerate(inputs)
        ]
        nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    source, result = old.input[0], old.output[0]
    rounded = add(f"{source}.rounded", "QuantizeLinear", source, layer.input_steps, layer.input_zeros, axis=1)
    levels = add(f"{source}.levels", "DequantizeLinear", rounded, np.ones((), np.float32), np.zeros((), np.uint8))
    integers = layer.weights[:, :, None, None], layer.weight_steps, np.zeros(len(layer.weights), np.int8)
    weights = add(f"{result}.weights", "DequantizeLinear", *integers, axis=0)
    if old.op_type == "Conv":
        add(result, "Conv", levels, weights, layer.bias)
        return nodes
    # With only AVX2, OpenVINO has no fast integer code for fully connected layers. So rows become an image's pixels.
    outputs, inputs = layer.weights.shape
    pixels = add(f"{result}.pixels", "Reshape", levels, np.array([1, -1, 1, inputs]))
    image = add(f"{result}.image", "Transpose", pixels, perm=[0, 3, 1, 2])
    convolved = add(f"{result}.convolved", "Conv", image, weights, layer.bias)
    rows = add(f"{result}.rows", "Transpose", convolved, perm=[0, 2, 3, 1])
    add(result, "Reshape", rows, np.array([-1, outputs]))
    return nodes


def main(
    photos: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A folder of .jpg files.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz file to write.")],
) -> None:
    """Make the int8 twin of the default model."""
    if not (files := sorted(photos.glob("*.jpg"))):
        raise typer.BadParameter(f"{photos} holds no .jpg files.", param_hint="PHOTOS")
    twin = make_twin(Settings().model_bytes(), (np.array(Image.open(file).convert("RGB")) for file in files))
    size = output.write_bytes(twin.to_bytes())
    print(f"Wrote {output} from {len(files)} photos, {size / 1e6:.1f} MB.")


if __name__ == "__main__":
    typer.run(main)
