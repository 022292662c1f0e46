"""The search, feature sampling and IoU of `oop_kernels` in PyTorch, because gradients cannot pass through Numba.

The constants are shared, and tests check that both versions give the same results. A "kernel" here is a Gaussian:
centre x, centre y, and the covariance's xx, xy and yy.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oop_kernels.geometry import SPREAD
from oop_kernels.learned import layout
from oop_kernels.search import PIXEL_VARIANCE, Schedule, gaussian_pattern
from oop_workflows.training.network import Maps

ROUNDS = 3
# A pixel's query gives a positive logit wherever the embedding's cosine with that pixel's is above the threshold.
_PIXEL_SHARPNESS, _PIXEL_THRESHOLD = 12.0, 0.6


@cache
def _constants(device: torch.device) -> dict[str, Tensor]:
    arrays = {
        "gaussian": gaussian_pattern(layout.POINTS),
        "texture": layout.TEXTURE_POINTS,
        "mask": layout.MASK_POINTS,
        "weights": np.array(layout.CUE_WEIGHTS, np.float32),
    }
    return {name: torch.tensor(array, device=device) for name, array in arrays.items()}


def sample(cells: Tensor, stride: int, xs: Tensor, ys: Tensor) -> Tensor:
    """(batch, channels, boxes, points): a map read bilinearly at (batch, boxes, points) pixels; zero outside."""
    grid = torch.stack([xs * (2 / (stride * cells.shape[3])) - 1, ys * (2 / (stride * cells.shape[2])) - 1], -1)
    return functional.grid_sample(cells, grid, align_corners=False)


def membership_logits(fine_samples: Tensor, queries: Tensor) -> Tensor:
    return (fine_samples * queries.mT[..., None]).sum(1)


def _affinity(logits: Tensor) -> Tensor:
    ramp = (logits / (2 * layout.AFFINITY_REACH) + 0.5).clamp(0, 1)
    return ramp * ramp * (3 - 2 * ramp)


def pixel_queries(fine: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """(batch, seeds, 16) queries for the embedding at (batch, seeds) pixels."""
    embedding = sample(fine[:, layout.EMBEDDING :], layout.FINE_STRIDE, xs[..., None], ys[..., None])[..., 0].mT
    bias = torch.full_like(embedding[..., :1], -_PIXEL_THRESHOLD)
    return functional.pad(torch.cat([bias, embedding], -1), (layout.INSIDE, 0)) * _PIXEL_SHARPNESS


def kernel_points(kernels: Tensor, spread: float = 1.0) -> tuple[Tensor, Tensor]:
    """The x and y of the points at which the search samples each kernel. `spread` widens the pattern."""
    cx, cy, cxx, cxy, cyy = kernels.split(1, -1)
    u, v = _constants(kernels.device)["gaussian"] * spread
    a = cxx.sqrt()
    b = cxy / a
    return cx + a * u, cy + b * u + (cyy - b * b).clamp(min=PIXEL_VARIANCE).sqrt() * v


def climb(fine: Tensor, kernels: Tensor, queries: Tensor) -> Tensor:
    """The kernels after `ROUNDS` rounds of search."""
    cue_weights = _constants(fine.device)["weights"][:, None, None]
    for _ in range(ROUNDS):
        xs, ys = kernel_points(kernels)
        cells = sample(fine, layout.FINE_STRIDE, xs, ys)
        weights = (cells[:, :3] * cue_weights).sum(1) * _affinity(membership_logits(cells, queries))
        # The compiled search drops a seed that finds no weight. Here it stays, so that its gradient stays finite.
        shares = (weights + 1e-4) / (weights + 1e-4).sum(-1, keepdim=True)
        dx, dy = xs - kernels[..., :1], ys - kernels[..., 1:2]
        mx, my, mxx, mxy, myy = (torch.stack([dx, dy, dx * dx, dx * dy, dy * dy]) * shares).sum(-1)
        spreads = Schedule.beta * mxx + PIXEL_VARIANCE, Schedule.beta * mxy, Schedule.beta * myy + PIXEL_VARIANCE
        kernels = torch.stack([kernels[..., 0] + mx, kernels[..., 1] + my, *spreads], -1)
    return kernels


def boxes_from_kernels(kernels: Tensor) -> Tensor:
    cx, cy, cxx, cxy, cyy = kernels.unbind(-1)
    mean, gap = (cxx + cyy) / 2, torch.hypot((cxx - cyy) / 2, cxy)
    w, h = 2 * (SPREAD * torch.stack([mean + gap, mean - gap]).clamp(min=PIXEL_VARIANCE)).sqrt()
    return torch.stack([cx, cy, w, h, torch.atan2(2 * cxy, cxx - cyy) / 2], -1)


def _frame_points(frames: Tensor, pattern: Tensor) -> tuple[Tensor, Tensor]:
    cx, cy, w, h, angle = frames.split(1, -1)
    u, v = pattern[0] * w / 2, pattern[1] * h / 2
    return cx + u * angle.cos() - v * angle.sin(), cy + u * angle.sin() + v * angle.cos()


def box_features(maps: Maps, frames: Tensor, queries: Tensor) -> Tensor:
    """(batch, boxes, FEATURES), the ranker's input."""
    constants = _constants(frames.device)
    size = (frames[..., 2] * frames[..., 3]).sqrt()
    level = torch.stack([size >= bound for bound in layout.TEXTURE_SIZES]).sum(0)
    xs, ys = _frame_points(frames, constants["texture"])
    # Points moved off the map read as zero, and cost next to nothing.
    texture = sum(
        sample(cells, stride, xs.masked_fill(level[..., None] != index, -99), ys)
        for index, (cells, stride) in enumerate(zip(maps[1:4], layout.TEXTURE_STRIDES, strict=True))
    )
    cells = sample(maps.fine, layout.FINE_STRIDE, *_frame_points(frames, constants["mask"]))
    context = sample(maps.context, layout.CONTEXT_STRIDE, frames[..., :1], frames[..., 1:2])[..., 0].mT
    membership = 2 * _affinity(membership_logits(cells, queries)) - 1
    texture = torch.as_tensor(texture).permute(0, 2, 3, 1).flatten(2)
    return torch.cat([texture, membership, cells[:, layout.INTERIOR], context], -1)


def oriented_iou(first: Tensor, second: Tensor) -> Tensor:
    """Exact IoU of oriented boxes that broadcast, by the method of `oop_kernels.overlap`."""
    cx, cy, w, h, angle = first.split(1, -1)
    dx, dy, turn = second[..., :1] - cx, second[..., 1:2] - cy, second[..., 4:] - angle
    x, y = dx * angle.cos() + dy * angle.sin(), dy * angle.cos() - dx * angle.sin()
    half_w, half_h = second[..., 2:3] / 2, second[..., 3:4] / 2
    u, v = torch.cat([-half_w, half_w, half_w, -half_w], -1), torch.cat([-half_h, -half_h, half_h, half_h], -1)
    xs, ys = x + u * turn.cos() - v * turn.sin(), y + u * turn.sin() + v * turn.cos()
    next_xs, next_ys = xs.roll(-1, -1), ys.roll(-1, -1)
    y_from, y_to = ys.clamp(-h / 2, h / 2), next_ys.clamp(-h / 2, h / 2)
    slope = (next_xs - xs) / (next_ys - ys).masked_fill((next_ys - ys).abs() < 1e-2, 1e9)
    x_from, x_to = xs + (y_from - ys) * slope, xs + (y_to - ys) * slope
    low, high = torch.minimum(x_from, x_to), torch.maximum(x_from, x_to) + 1e-2
    inner_low, inner_high = low.clamp(-w / 2, w / 2), high.clamp(-w / 2, w / 2)
    beyond = high.clamp(min=w / 2) - low.clamp(min=w / 2) - high.clamp(max=-w / 2) + low.clamp(max=-w / 2)
    mean_x = ((inner_high - inner_low) * (inner_high + inner_low) + beyond * w) / (2 * (high - low).clamp(min=1e-2))
    areas = (w * h)[..., 0], second[..., 2] * second[..., 3]
    shared = (mean_x * (y_to - y_from)).sum(-1).clamp(min=0).minimum(torch.minimum(*areas))
    return shared / (areas[0] + areas[1] - shared + 1e-6)


def upright_iou(first: Tensor, second: Tensor) -> Tensor:
    shared = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).clamp(min=0)
    sides = shared, (first[..., 2:] - first[..., :2]).clamp(min=0), second[..., 2:] - second[..., :2]
    both, one, other = (side[..., 0] * side[..., 1] for side in sides)
    return both / (one + other - both + 1e-6)
