"""OWL-ViT's search by example (Minderer et al., 2022): a peer of `fit --examples`. It needs the `train` extra."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from transformers import OwlViTForObjectDetection, OwlViTProcessor

from oop_kernels import Proposals, geometry

MODEL = "google/owlvit-base-patch32"
# As in the paper: among the boxes that fit an example about as well as the best, the least usual one describes it.
_NEARLY_BEST = 0.8


class Owl:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        self._processor = OwlViTProcessor.from_pretrained(MODEL)
        self._model = OwlViTForObjectDetection.from_pretrained(MODEL).eval()

    def like(self, examples: Sequence[tuple[str, np.ndarray]]) -> Callable[[np.ndarray], Proposals]:
        """A search for what is like the oriented boxes in these image files. It gives upright boxes."""
        queries = []
        for path, boxes in examples:
            features, upright = self._look(cv2.imread(path)[..., ::-1])
            with torch.inference_mode():
                embeddings = self._model.class_predictor(features)[1][0]
            usualness = (embeddings @ embeddings.mean(0)).numpy()
            for overlaps in geometry.upright_iou_matrix(geometry.hull(boxes), upright):
                rows = np.flatnonzero(overlaps >= _NEARLY_BEST * overlaps.max())
                queries.append(torch.nn.functional.normalize(embeddings[rows[usualness[rows].argmin()]], dim=0))
        query = torch.stack(queries).mean(0)[None, None]

        def find(rgb: np.ndarray) -> Proposals:
            features, upright = self._look(rgb)
            with torch.inference_mode():
                logits = self._model.class_predictor(features, query)[0][0, :, 0].numpy()
            # The sigmoid would round the best scores to ties.
            return Proposals(geometry.from_upright(upright), upright, logits).ranked()

        return find

    @torch.inference_mode()
    def _look(self, rgb: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
        """Each patch's features, and its upright box."""
        pixels = self._processor(images=np.ascontiguousarray(rgb), return_tensors="pt")["pixel_values"]
        cells = self._model.image_embedder(pixels)[0]
        features = cells.flatten(1, 2)
        centres, sides = np.hsplit(self._model.box_predictor(features, cells)[0].numpy(), 2)
        return features, np.hstack([centres - sides / 2, centres + sides / 2]) * (rgb.shape[1::-1] * 2)
