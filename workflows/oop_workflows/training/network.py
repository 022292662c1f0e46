"""The two networks of the `learned` preset: one makes the maps and seeds, one tightens and scores a box."""

import copy
import math
from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from oop_kernels.learned import layout

BACKBONE = "mobilenetv3_large_100.ra_in1k"
_PRIOR_LOGIT = -4.0


class Maps(NamedTuple):
    """Maps are (batch, channels, rows, columns); `seeds` is (batch, cells, columns of a seed)."""

    fine: Tensor
    texture4: Tensor
    texture8: Tensor
    texture16: Tensor
    context: Tensor
    seeds: Tensor
    cue_logits: Tensor
    density_logits: Tensor  # (batch, rows, columns)


class _Conv(nn.Sequential):
    """A convolution and its batch normalisation."""

    def __init__(self, inputs: int, outputs: int, size: int = 1, groups: int = 1) -> None:
        conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
        super().__init__(conv, nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        conv, norm = self
        if norm.training or not self.training:
            return super().forward(features)
        # Frozen statistics are folded into the weights, which saves passes over the maps.
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        return functional.conv2d(features, weight, bias, padding=conv.padding, groups=conv.groups)


class _Block(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(_Conv(width, width, 5, width), _Conv(width, 2 * width), nn.ReLU(), _Conv(2 * width, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class _Merge(nn.Module):
    """A level of the pyramid, from the backbone's features and the coarser level."""

    def __init__(self, inputs: int, coarser: int, width: int, *blocks: nn.Module) -> None:
        super().__init__()
        self.lateral, self.down, self.blocks = _Conv(inputs, width), _Conv(coarser, width), nn.Sequential(*blocks)

    def forward(self, features: Tensor, coarser: Tensor) -> Tensor:
        return self.blocks(self.lateral(features) + functional.interpolate(self.down(coarser), scale_factor=2.0))


class _SeedHead(nn.Module):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.out = nn.Conv2d(width, layout.SEED_COLUMNS, 1)
        nn.init.normal_(self.out.weight, std=0.005)
        self.out.bias = nn.Parameter(torch.zeros(layout.SEED_COLUMNS))
        self.out.bias.data[layout.LOGITS] = _PRIOR_LOGIT

    def forward(self, features: Tensor) -> Tensor:
        """(batch, 3 + columns, cells): each cell's centre and side, and then what the head says there."""
        raw = self.out(features).float()
        rows, columns = (torch.arange(side, device=raw.device) + 0.5 for side in raw.shape[2:])
        cells = torch.stack(torch.broadcast_tensors(columns, rows[:, None], columns.new_ones(1))) * self.stride
        return torch.cat([cells.flatten(1).expand(raw.shape[0], 3, -1), raw.flatten(2)], 1)


def _seeds(heads: Tensor) -> Tensor:
    """(batch, cells, columns of a seed), from the outputs of all heads."""
    centres, stride, shift, size, stretch, shear, rest = heads.split([2, 1, 2, 1, 1, 1, layout.SEED_COLUMNS - 5], 1)
    # The covariance is a matrix exponential, so it is always valid and turns smoothly through every angle.
    gap = (stretch * stretch + shear * shear + 1e-6).sqrt()
    grown = gap.clamp(max=4).exp()
    variance = (2 * size.clamp(-3, 3)).exp() * (2.25 * stride * stride)
    even, odd = variance * (grown + 1 / grown) / 2, variance * (grown - 1 / grown) / (2 * gap)
    covariance = even + odd * stretch, odd * shear, even - odd * stretch
    return torch.cat([centres + shift * stride, *covariance, rest], 1).transpose(1, 2)


def _fine(raw: Tensor) -> Tensor:
    """The fine map. Channels are chosen by masks, because splitting them would make the runtime reorder the map."""
    channel = torch.arange(layout.LANES, device=raw.device)[:, None, None]
    embedding = raw * (channel >= layout.EMBEDDING).float()
    length = (embedding * embedding).sum(1, keepdim=True).add(1e-6).sqrt()
    return raw.sigmoid() * (channel < layout.INSIDE).float() + (channel == layout.INSIDE).float() + embedding / length


class MapNetwork(nn.Module):
    """RGB bytes (batch, height, width, 3), with sides that are multiples of 32, to `Maps`."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        backbone = timm.create_model(BACKBONE, pretrained=pretrained, drop_path_rate=0.1)
        stages = list(backbone.get_submodule("blocks").children())
        stem = [backbone.get_submodule("conv_stem"), backbone.get_submodule("bn1")]
        groups = [[*stem, *stages[:2]], stages[2:3], stages[3:5], stages[5:6]]
        self.backbone = nn.ModuleList(nn.Sequential(*group) for group in groups)
        self.level32 = nn.Sequential(_Conv(160, 128), _Block(128), _Block(128), _Block(128))
        self.level16 = _Merge(112, 128, 96, _Block(96), _Block(96))
        self.level8 = _Merge(40, 96, 64, _Block(64))
        self.level4 = _Merge(24, 64, 32, nn.ReLU(), _Conv(32, 32, 3, 32), _Conv(32, 32), nn.ReLU())
        self.heads = nn.ModuleList(map(_SeedHead, (64, 96, 128), layout.SEED_STRIDES))
        self.fine = nn.Conv2d(32, layout.LANES, 1)
        self.textures = nn.ModuleList(_Conv(width, layout.LANES) for width in (32, 64, 96))
        self.context = _Conv(96, 2 * layout.LANES)

    def forward(self, rgb: Tensor) -> Maps:
        return self.from_features(self.features(rgb))

    def features(self, rgb: Tensor) -> list[Tensor]:
        """Return the backbone's features at strides 4, 8, 16 and 32."""
        # Flat, so that the runtime vectorises it, and with channels still last, as its convolutions want them.
        normalised = ((rgb.flatten(1).float() - 115) * (1 / 58)).reshape(*rgb.shape[:3], 3)
        features = [normalised.permute(0, 3, 1, 2)]
        for stage in self.backbone:
            features.append(stage(features[-1]))
        return features[1:]

    def from_features(self, features: list[Tensor]) -> Maps:
        level4, level8, level16, level32 = _pyramid(self, features)
        seeds = [head(level) for head, level in zip(self.heads, (level8, level16, level32), strict=True)]
        textures = [head(level).float() for head, level in zip(self.textures, (level4, level8, level16), strict=True)]
        raw, context = self.fine(level4).float(), self.context(level16).float()
        cue_logits, density_logits = raw[:, : layout.INSIDE], _density_logits(self.fine, level4)
        texture4, texture8, texture16 = textures
        return Maps(
            _fine(raw), texture4, texture8, texture16, context, _seeds(torch.cat(seeds, 2)), cue_logits, density_logits
        )

    def reset_density(self) -> None:
        """Predict almost no too-small objects anywhere, which is where learning the density should start."""
        self.fine.weight.data[layout.INSIDE] = 0
        self.fine.get_parameter("bias").data[layout.INSIDE] = 0


class KeptDensity(nn.Module):
    """A frozen copy of the layers between a map network's backbone and its density."""

    def __init__(self, maps: MapNetwork) -> None:
        super().__init__()
        layers = copy.deepcopy((maps.level4, maps.level8, maps.level16, maps.level32, maps.fine))
        self.level4, self.level8, self.level16, self.level32, self.fine = layers
        self.requires_grad_(False)

    def forward(self, features: list[Tensor]) -> Tensor:
        """Return the density's logits, (batch, rows, columns)."""
        return _density_logits(self.fine, _pyramid(self, features)[0])


def _density_logits(fine: nn.Conv2d, level4: Tensor) -> Tensor:
    """(batch, rows, columns). One channel is computed again, which is quicker than picking it out of the map."""
    weight, bias = (one[layout.INSIDE : layout.INSIDE + 1] for one in fine.parameters())
    return functional.conv2d(level4, weight, bias).float().squeeze(1) + layout.DENSITY_BIAS


def _pyramid(network: MapNetwork | KeptDensity, features: list[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the feature pyramid's levels at strides 4, 8, 16 and 32."""
    level32 = network.level32(features[3])
    level16 = network.level16(features[2], level32)
    level8 = network.level8(features[1], level16)
    return network.level4(features[0], level8), level8, level16, level32


class Ranked(NamedTuple):
    boxes: Tensor  # (..., 5), with sides in either order
    upright: Tensor  # (..., 4)
    logits: Tensor  # (..., 2): how well it fits a labelled object, and any object
    outputs: Tensor  # the last layer's result
    hidden: Tensor  # and its input


class Ranker(nn.Module):
    """Predicts a tighter box, the object's upright box and two logits from features sampled in a box's own frame.

    The last layer, `head`, is an argument, so that `oop fit` can replace it without touching the graph.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sampled = nn.Linear(layout.FEATURES, 160)
        self.facts = nn.Linear(12, 160, bias=False)
        self.middle = nn.Linear(160, layout.HIDDEN)

    def forward(self, features: Tensor, frames: Tensor, seeds: Tensor, again: Tensor, head: Tensor) -> Ranked:
        """`frames` are boxes, `seeds` their seeds' kernels and logits, and `again` is 1 for a box tightened before."""
        # Columns come first, because the runtime vectorises the last axis and concatenates on the first for free.
        cx, cy, w, h, angle = _columns(frames).split(1)
        sx, sy, cxx, cxy, cyy, logits = _columns(seeds).split([1, 1, 1, 1, 1, 2])
        cos, sin = angle.cos(), angle.sin()
        # The seed, as seen from the box.
        dx, dy, tilt = sx - cx, sy - cy, 2 * cxy * cos * sin
        along, across = cxx * cos * cos + cyy * sin * sin + tilt, cxx * sin * sin + cyy * cos * cos - tilt
        shift = torch.cat([(dx * cos + dy * sin) / w, (dy * cos - dx * sin) / h]).clamp(-1, 1) * 4
        sizes = torch.cat([w / 64, h / 64, 12 * along / (w * w), 12 * across / (h * h)]).clamp(min=0.01).log()
        facts = _rows(torch.cat([shift, sizes, cos * cos - sin * sin, cos, sin, logits / 2 + 1, _columns(again)]))
        hidden = self.middle((self.sampled(features) + self.facts(facts)).relu()).relu()
        outputs = hidden @ head[:-1] + head[-1]

        logits, u, v, grow, turn, reach = _columns(outputs).split([2, 1, 1, 2, 1, layout.DIRECTIONS])
        u, v, sides = u * w, v * h, torch.cat([w, h]) * grow.clamp(-1.5, 1.5).exp()
        boxes = torch.cat([cx + u * cos - v * sin, cy + u * sin + v * cos, sides, angle + turn])
        # The image's x and y axes, carried into the frame in which the box is a square.
        before, after = _interpolated_reach(reach, torch.cat([cos, sin]) * w / 2, torch.cat([-sin, cos]) * h / 2)
        centre = torch.cat([cx, cy])
        upright = torch.cat([centre - before, centre + after])
        return Ranked(_rows(boxes), _rows(upright), _rows(logits), outputs, hidden)


def _columns(rows: Tensor) -> Tensor:
    return rows.permute(rows.ndim - 1, *range(rows.ndim - 1))


def _rows(columns: Tensor) -> Tensor:
    return columns.permute(*range(1, columns.ndim), 0)


def directions(like: Tensor) -> Tensor:
    """(2, DIRECTIONS) unit vectors, evenly spaced round the circle."""
    angles = torch.arange(layout.DIRECTIONS, device=like.device) * (2 * math.pi / layout.DIRECTIONS)
    return torch.stack([angles.cos(), angles.sin()])


def _interpolated_reach(reach: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """How far the object extends against and along each axis `(u, v)`, where `u` and `v` are (axes, ...).

    This is its support function, interpolated between the two nearest of the directions in `reach`.
    """
    length = (u * u + v * v).sqrt()
    xs, ys = directions(reach).reshape(2, layout.DIRECTIONS, *[1] * u.ndim).unbind()
    weights = (xs * (u / length) + ys * (v / length) - math.cos(2 * math.pi / layout.DIRECTIONS)).relu()
    scale, opposite = length / weights.sum(0), reach.roll(layout.DIRECTIONS // 2, 0)
    against, along = (length + (weights * one[:, None]).sum(0) * scale for one in (opposite, reach))
    return against, along


class Model(nn.Module):
    """The map network, the ranker and the ranker's last layer.

    Attributes:
        kept_density: If set, it gives the density, and the map network's own is out of date.
    """

    def __init__(self, pretrained: bool = True) -> None:
        super().__init__()
        self.maps = MapNetwork(pretrained)
        self.ranker = Ranker()
        head = torch.randn(layout.HIDDEN + 1, layout.OUTPUTS) * 0.002
        head[-1, :2] = _PRIOR_LOGIT / 2
        self.head = nn.Parameter(head)
        self.kept_density: KeptDensity | None = None

    def freeze_backbone(self) -> None:
        """Fix the backbone's weights and every batch statistic, so that a narrow set cannot overwrite them."""
        self.maps.backbone.eval().requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
