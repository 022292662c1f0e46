"""SAM 2.1 tiny's automatic masks as proposals: the strongest peer. It needs the `train` extra."""

import time

import cv2
import numpy as np
import torch
from transformers import Sam2Model

from benchmarks.peers import MOST_BOXES, Peer
from oop_kernels import geometry
from oop_kernels.boxes.nms import survivors
from oop_workflows.training.teacher import TEACHER, embed

_GRID, _POINTS_A_BATCH, _SIDE, _MAX_IOU = 32, 64, 1024, 0.9


class AutomaticMasks(Peer):
    """Three masks at each of 32 x 32 points, ranked by the mean of predicted IoU and stability, after NMS at 0.9."""

    def __init__(self, oriented: bool) -> None:
        super().__init__()
        torch.set_num_threads(1)
        self.oriented, self.device = oriented, torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.model = Sam2Model.from_pretrained(TEACHER).to(self.device).eval()

    @torch.inference_mode()
    def timed(self, rgb: np.ndarray) -> tuple[np.ndarray, float]:
        start, features = time.process_time(), embed(self.model, rgb)
        steps = (torch.arange(_GRID, device=self.device) + 0.5) * _SIDE / _GRID
        outlines, scores = [], []
        for points in torch.cartesian_prod(steps, steps)[None, :, None].split(_POINTS_A_BATCH, dim=1):
            labels = torch.ones(points.shape[:3], dtype=torch.int32, device=self.device)
            answer = self.model(image_embeddings=features, input_points=points, input_labels=labels)
            logits = answer.pred_masks[0].flatten(0, 1)
            stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
            ranks = ((answer.iou_scores.flatten() + stability) / 2).tolist()
            for mask, score in zip(logits.cpu().numpy(), ranks, strict=True):
                inside = (cv2.resize(mask, rgb.shape[1::-1]) > 0).view(np.uint8)
                if contours := cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
                    outlines.append(np.concatenate(contours)[:, 0])
                    scores.append(score)
        upright = geometry.as_rows([(*points.min(0), *points.max(0) + 1) for points in outlines], 4)
        boxes = geometry.from_upright(upright)
        if self.oriented:
            boxes = geometry.min_area_boxes(outlines) + np.float32([0.5, 0.5, 1, 1, 0])
        kept = survivors(boxes, np.float32(scores), _MAX_IOU, MOST_BOXES)
        return (boxes if self.oriented else upright)[kept], time.process_time() - start
