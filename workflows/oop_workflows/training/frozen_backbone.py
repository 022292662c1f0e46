"""A backbone that is not trained needs no gradients, and the runtime computes it several times faster than PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import torch
from onnx import helper

from oop_kernels.learned.model import ModelFile
from oop_kernels.learned.runtime import Graph

# The convolutions that read the backbone's features at strides 4, 8, 16 and 32, by their weights.
_READERS = tuple(
    f"maps.{name}.0.weight" for name in ("level4.lateral", "level8.lateral", "level16.lateral", "level32.0")
)


class FrozenBackbone:
    """`MapNetwork.features` of a model file, on the CPU."""

    def __init__(self, file: ModelFile) -> None:
        model = onnx.load_from_string(file.network)
        graph = model.graph
        read_by = {node.input[1]: node.input[0] for node in graph.node if node.op_type == "Conv"}
        del graph.output[:]
        for number, weight in enumerate(_READERS):
            name = f"features{number}"
            graph.node.append(helper.make_node("Transpose", [read_by[weight]], [name], perm=[0, 2, 3, 1]))
            graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        self._graph = Graph(model.SerializeToString(), file.tuning.bfloat16, reduced=())

    def __call__(self, rgb: torch.Tensor) -> list[torch.Tensor]:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            levels = zip(*threads.map(self._of_view, rgb.numpy()), strict=True)
        return [torch.from_numpy(np.concatenate(level)).permute(0, 3, 1, 2) for level in levels]

    def _of_view(self, rgb: np.ndarray) -> list[np.ndarray]:
        with self._graph.request({"rgb": (1, *rgb.shape)}, fixed=True) as request:
            request.inputs["rgb"][0] = rgb
            return [output.copy() for output in request.run()]
