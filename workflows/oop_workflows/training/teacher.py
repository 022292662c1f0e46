"""Model-labelled outlines: a mask for each labelled box, and the objects that nobody labelled."""

import cv2
import numpy as np
import torch
from torch.nn import functional
from transformers import Sam2Model

from oop_workflows.training.object_outlines import Kind, Outline, inside_box, reaching_box, trace

TEACHER = "facebook/sam2.1-hiera-tiny"
_SIDE = 1024
_GRID = 14
_MOST_FOUND = 48
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Teacher:
    """SAM 2.1, prompted with each labelled box and with a grid of points."""

    def __init__(self, device: torch.device, name: str = TEACHER) -> None:
        self.device = device
        self.dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        self.model = Sam2Model.from_pretrained(name).to(device, self.dtype).eval()
        steps = (torch.arange(_GRID, device=device) + 0.5) * _SIDE / _GRID
        self.grid = torch.cartesian_prod(steps, steps)[None, :, None]

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray, boxes: np.ndarray, search: bool) -> list[Outline]:
        """Return an outline for each (n, 4) upright box, in order, and then, if `search`, those of other objects."""
        height, width = rgb.shape[:2]
        features = embed(self.model, rgb)
        labelled = self._masks_in_boxes(features, boxes * _SIDE / np.array([width, height] * 2))
        found, kinds = self._other_masks(features, labelled) if search else (labelled[:0], [])
        logits = torch.cat([labelled, found])[:, None].float()
        if not len(logits):
            return []
        masks = (functional.interpolate(logits, (height, width), mode="bilinear")[:, 0] > 0).cpu().numpy()
        outlines = [_outline_in_box(mask, box) for mask, box in zip(masks, boxes, strict=False)]
        others = zip(map(trace, masks[len(boxes) :]), kinds, strict=True)
        return outlines + [Outline(rings, kind) for rings, kind in others if rings]

    def _masks_in_boxes(self, features: list[torch.Tensor], boxes: np.ndarray) -> torch.Tensor:
        if not len(boxes):
            return features[0].new_zeros((0, _SIDE // 4, _SIDE // 4))
        prompts = torch.tensor(boxes[None], dtype=torch.float32, device=self.device)
        return self.model(image_embeddings=features, input_boxes=prompts, multimask_output=False).pred_masks[0, :, 0]

    def _other_masks(self, features: list[torch.Tensor], labelled: torch.Tensor) -> tuple[torch.Tensor, list[Kind]]:
        """The confident, distinct masks under the grid's points."""
        ones = torch.ones(self.grid.shape[:3], dtype=torch.int32, device=self.device)
        answer = self.model(image_embeddings=features, input_points=self.grid, input_labels=ones)
        logits, quality = answer.pred_masks[0].flatten(0, 1), answer.iou_scores.flatten().float()
        core, halo = (logits > 1).sum((1, 2)), (logits > -1).sum((1, 2))
        stability = core / halo.clamp(min=1)
        good = ((quality > 0.65) & (stability > 0.8) & (core > 30)).nonzero()[:, 0]
        logits = logits[good[(quality * stability)[good].argsort(descending=True)]]
        masks = torch.cat([labelled, logits])[:, ::2, ::2] > 0
        flat = masks.flatten(1).float()
        rim = masks[:, [1, -2]].sum((1, 2)) + masks[:, :, [1, -2]].sum((1, 2))
        chosen, kinds = _distinct((flat @ flat.T).cpu().numpy(), rim.cpu().numpy(), len(labelled))
        return logits[chosen], kinds


def embed(model: Sam2Model, rgb: np.ndarray) -> list[torch.Tensor]:
    """SAM's features of an image, which it sees stretched to a square."""
    pixels = torch.from_numpy(rgb).to(model.device).permute(2, 0, 1)[None] / 255
    pixels = functional.interpolate(pixels, (_SIDE, _SIDE), mode="bilinear", antialias=True)
    pixels = (pixels - pixels.new_tensor(_MEAN)[:, None, None]) / pixels.new_tensor(_DEVIATION)[:, None, None]
    return model.get_image_embeddings(pixels.to(model.dtype))


def _distinct(shared: np.ndarray, rim: np.ndarray, n_labelled: int) -> tuple[list[int], list[Kind]]:
    """Choose which of the masks after the first `n_labelled` to keep. Return their positions among those, and kinds.

    `shared` holds the intersection area of each pair of masks, and `rim` each mask's number of pixels along the photo's
    border.
    """
    area = np.maximum(shared.diagonal(), 1)
    overlap = shared / (area[:, None] + area - shared)
    framed = rim / np.sqrt(area)
    kept = list(range(n_labelled))
    for index in range(n_labelled, len(area)):
        # Sky, walls and ground run a long way along the frame.
        if framed[index] < 1.8 and not (overlap[index, kept] > 0.6).any():
            kept.append(index)
    others = kept[n_labelled:]
    within = (shared[others][:, kept] > 0.8 * area[others, None]) & (area[kept] > area[others, None])
    # What lies on a table or a sofa is an object too. So a mask inside another is a part only if the outer one is
    # labelled, or is not many times larger.
    holds_parts = (np.array(kept) < n_labelled) | (area[kept] < 12 * area[others, None])
    is_part = (within & holds_parts).any(1) | (framed[others] > 1)
    order = np.argsort(is_part, kind="stable")[:_MOST_FOUND]
    return [others[i] - n_labelled for i in order], [Kind.PART if is_part[i] else Kind.FOUND for i in order]


def _outline_in_box(mask: np.ndarray, box: np.ndarray) -> Outline:
    """The mask's outline, if it fills the box well enough to be the labelled object."""
    left, top, right, bottom = np.round(box).astype(int).clip(0)
    clipped = np.zeros(mask.shape, np.uint8)
    clipped[top:bottom, left:right] = mask[top:bottom, left:right]
    rings = trace(clipped)
    if not rings or np.prod(cv2.boundingRect(np.concatenate(rings))[2:]) < 0.55 * np.prod(box[2:] - box[:2]):
        return inside_box(box)
    return reaching_box(rings, box)
