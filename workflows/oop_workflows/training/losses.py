"""The training losses. They cover the whole pipeline, from pixels through the search to the ranker."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from oop_kernels.learned import layout
from oop_workflows.training import differentiable
from oop_workflows.training.augmentation import SIDE
from oop_workflows.training.network import Maps, Model, Ranked, directions
from oop_workflows.training.object_outlines import Kind
from oop_workflows.training.view_targets import MEMBER_STRIDE, Batch

_CELLS_AN_OBJECT = 6
_LEVEL_SIZES = (40.0, 96.0, 224.0)
# Seeds drawn in each view: of those assigned to objects, of those that score high, and round ones placed on objects.
_ASSIGNED, _CONFIDENT, _BOTTOM_UP = 48, 80, 24
_RANKED_AGAIN = 96
_ROUND_SEED_LOGIT = -6.0


def losses(model: Model, maps: Maps, batch: Batch, with_density: bool) -> dict[str, Tensor]:
    """Return each weighted loss term for one batch, by name. Training minimises their sum."""
    # On a CPU, a third of the seeds and more steps teach more in the same time.
    thinning = 1 if batch.rgb.is_cuda else 3
    round_count = _BOTTOM_UP // thinning
    owner, assigned = _assign(batch)
    terms = {"cues": _cue_loss(maps, batch), **_seed_losses(maps.seeds, batch, owner, assigned)}
    if with_density:
        terms["density"] = _density_loss(maps.density_logits, batch.density)

    # The search is trained on seeds that belong to an object. The ranker also sees the seeds that would be chosen.
    weight = assigned * _importance(batch).gather(1, owner)
    own = _draw(weight.log(), _ASSIGNED // thinning)
    confident = _draw(1.5 * maps.seeds[..., layout.LOGITS].detach().sigmoid().sum(-1).log(), _CONFIDENT // thinning)
    bottom_up, bottom_up_objects, on_object = _bottom_up_seeds(maps, batch, round_count)
    unguided = _unguided_seeds(maps, round_count // 2)
    seeds = torch.cat([bottom_up, _rows(maps.seeds, torch.cat([own, confident], 1)), unguided], 1)
    start, queries = _jittered(seeds[..., layout.KERNEL].detach()), seeds[..., layout.QUERY]
    climbed = differentiable.climb(maps.fine, start, queries)
    objects = torch.cat([bottom_up_objects, owner.gather(1, own)], 1)
    weight = torch.cat([0.5 * on_object, weight.gather(1, own)], 1)
    n_supervised = objects.shape[1]
    terms["search"] = 3 * _mean(_hellinger(climbed[:, :n_supervised], _rows(batch.kernels, objects)), weight)
    terms["locality"] = 2 * _locality_loss(maps, batch, queries[:, :n_supervised], objects, weight)

    # Bottom-up seeds that were placed on objects would teach the ranker that every such seed is good.
    seeds, climbed = seeds[:, round_count:], climbed[:, round_count:]
    kernels = torch.cat([seeds[..., layout.KERNEL], climbed], 1).detach()
    kernels[:, ::12, 3].zero_()  # as with `--upright`
    seeds = seeds.repeat(1, 2, 1)
    first, terms["tighten"], terms["rank"] = _rank(
        model, maps, batch, differentiable.boxes_from_kernels(kernels), seeds, 0
    )
    best = _draw(first.logits.detach().sigmoid().sum(-1).log(), _RANKED_AGAIN // thinning)
    frames = _rows(first.boxes.detach(), best)
    frames[:, ::4, 4] += 0.4 * torch.randn_like(frames[:, ::4, 4])
    _, terms["tighten again"], terms["rank again"] = _rank(model, maps, batch, frames, _rows(seeds, best), 1)
    return terms


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """Gather rows: (batch, rows, ...) indexed by (batch, n) gives (batch, n, ...)."""
    return (
        table.flatten(2).gather(1, index[..., None].expand(-1, -1, table[0, 0].numel())).unflatten(2, table.shape[2:])
    )


def _draw(log_weights: Tensor, count: int) -> Tensor:
    """A weighted sample without replacement."""
    return (log_weights - torch.empty_like(log_weights).exponential_().log()).topk(count).indices


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).sum() / weight.sum().clamp(min=1)


def _by_kind(batch: Batch, labelled: float, found: float, part: float) -> Tensor:
    """(batch, objects): the value given for each object's kind; 0 where a row holds no object."""
    kinds = batch.kinds
    return (kinds == Kind.LABELLED) * labelled + (kinds == Kind.FOUND) * found + (kinds == Kind.PART) * part


def _importance(batch: Batch) -> Tensor:
    return _by_kind(batch, 1.0, 0.45, 0.15)


def _perfect_scores(batch: Batch) -> Tensor:
    """(batch, objects, 2): the target of each of the two scores for a perfect box on each object."""
    return torch.stack([_by_kind(batch, 1, 0, 0), _by_kind(batch, 1, 1, 0.4)], -1)


def _in_crowd(batch: Batch, centres: Tensor) -> Tensor:
    """(batch, boxes, 2): whether each centre lies in `batch.crowd`, for labelled objects and for any objects."""
    cells = batch.crowd.shape[-1]
    columns, rows = (centres.detach() / layout.FINE_STRIDE).long().clamp(0, cells - 1).unbind(-1)
    return _rows(batch.crowd.flatten(2).mT, rows * cells + columns)


def _score_loss(logits: Tensor, target: Tensor, centres: Tensor, batch: Batch, focus: bool) -> Tensor:
    """Cross-entropy of both scores. A box on no known object is background only where the objects are all known."""
    error = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    if focus:
        error = error * (logits.sigmoid() - target).square()
    complete = torch.stack([batch.has_labels, batch.searched], -1)[:, None] & ~_in_crowd(batch, centres)
    known = complete | (target > 0)
    return ((error * known).sum((0, 1)) / target.sum((0, 1)).clamp(min=len(target))).sum()


def _hellinger(first: Tensor, second: Tensor) -> Tensor:
    """The Hellinger distance between Gaussian kernels, from 0 to 1."""
    dx, dy = (first[..., :2] - second[..., :2]).unbind(-1)
    xx, xy, yy = ((first[..., 2:] + second[..., 2:]) / 2).unbind(-1)
    own, other = ((k[..., 2] * k[..., 4] - k[..., 3] ** 2).clamp(min=1e-2).log() for k in (first, second))
    mixed = (xx * yy - xy * xy).clamp(min=1e-2)
    apart = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (8 * mixed) + mixed.log() / 2 - (own + other) / 4
    return (1.0001 - (-apart.clamp(0, 20)).exp()).sqrt()


def _assign(batch: Batch) -> tuple[Tensor, Tensor]:
    """For each seed cell, the object that it should predict, and whether it has one.

    An object takes the few cells that are nearest to its centre, at the pyramid levels that suit its size.
    """
    cx, cy, cxx, cxy, cyy = batch.kernels.split(1, -1)
    size = (batch.boxes[..., 2:3] * batch.boxes[..., 3:4]).sqrt().clamp(_LEVEL_SIZES[0], _LEVEL_SIZES[-1])
    costs = []
    for stride, level_size in zip(layout.SEED_STRIDES, _LEVEL_SIZES, strict=True):
        steps = torch.arange(stride / 2, SIDE, stride, device=cx.device)
        dx, dy = steps.repeat(len(steps)) - cx, steps.repeat_interleave(len(steps)) - cy
        xx, yy = cxx + stride**2 / 6, cyy + stride**2 / 6
        away = (yy * dx * dx - 2 * cxy * dx * dy + xx * dy * dy) / (xx * yy - cxy * cxy)
        costs.append(away + 1.5 * (size / level_size).log2().square())
    cost = torch.cat(costs, -1)
    limit = cost.topk(_CELLS_AN_OBJECT, largest=False).values[..., -1:].clamp(max=2.5)
    # The exponential of a huge cost is slow to compute.
    claim, owner = ((cost <= limit) * (-cost.minimum(limit)).exp() * _importance(batch)[..., None]).max(1)
    return owner, claim > 0


def _seed_losses(seeds: Tensor, batch: Batch, owner: Tensor, assigned: Tensor) -> dict[str, Tensor]:
    distance = _hellinger(seeds[..., layout.KERNEL], _rows(batch.kernels, owner))
    target = (assigned * (1 - distance.detach()).clamp(min=0.05))[..., None] * _rows(_perfect_scores(batch), owner)
    return {
        "seed shape": 4 * _mean(distance, assigned * _importance(batch).gather(1, owner)),
        "seed score": _score_loss(seeds[..., layout.LOGITS], target, seeds[..., :2], batch, focus=True),
    }


def _bits(chosen: Tensor) -> Tensor:
    """Pack (batch, objects) flags into a (batch, 1, 1) bit mask for `batch.members`."""
    return (chosen.long() << torch.arange(chosen.shape[1], device=chosen.device)).sum(1)[:, None, None]


def _cue_loss(maps: Maps, batch: Batch) -> Tensor:
    labelled, whole = (batch.members & _bits(batch.kinds <= kind) for kind in (Kind.LABELLED, Kind.FOUND))
    outlined = batch.members & _bits(batch.masked)
    padded = functional.pad(outlined, (1, 1, 1, 1))
    edge = (padded[:, 1:-1, 2:] != padded[:, 1:-1, :-2]) | (padded[:, 2:, 1:-1] != padded[:, :-2, 1:-1])
    target = torch.stack([labelled != 0, whole != 0, ~edge], 1).float()
    target = functional.avg_pool2d(target, layout.FINE_STRIDE // MEMBER_STRIDE)
    error = functional.binary_cross_entropy_with_logits(maps.cue_logits, target, reduction="none")
    error = (error * ~torch.cat([batch.crowd, batch.crowd[:, 1:]], 1)).mean((2, 3))
    return (error[:, 0] * batch.has_labels + 0.5 * error[:, 1] + 2 * error[:, 2]).mean()


def _density_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy between the predicted and the labelled number of too-small objects in each cell."""
    error = functional.binary_cross_entropy_with_logits(logits, target, reduction="none").sum((1, 2))
    # The square root keeps a view with a thousand objects from drowning those with a few.
    return 0.05 * (error * (4 + target.sum((1, 2))).rsqrt()).mean()


def _is_member(batch: Batch, objects: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Whether each of an object's (batch, objects, points) pixels lies on it."""
    columns, rows = ((values / MEMBER_STRIDE).long().clamp(0, SIDE // MEMBER_STRIDE - 1) for values in (xs, ys))
    bits = batch.members.flatten(1).gather(1, (rows * (SIDE // MEMBER_STRIDE) + columns).flatten(1)).view_as(xs)
    return (bits >> objects[..., None]) & 1


def _bottom_up_seeds(maps: Maps, batch: Batch, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return round seeds at random points of objects, each seed's object, and its weight, which is 0 if it misses.

    They teach the embedding which pixels belong together.
    """
    importance = _by_kind(batch, 1, 1, 0.1)
    objects = _draw((importance + 1e-6).log()[:, None].repeat(1, count, 1), 1)[..., 0]
    cx, cy, cxx, cxy, cyy = _rows(batch.kernels, objects).unbind(-1)
    noise = torch.randn(3, *objects.shape, device=objects.device)
    xs, ys = (cx + 0.6 * noise[0] * cxx.sqrt()).clamp(0, SIDE), (cy + 0.6 * noise[1] * cyy.sqrt()).clamp(0, SIDE)
    variance = ((cxx * cyy - cxy * cxy).clamp(min=1).sqrt() * (0.7 * noise[2]).exp()).clamp(min=6)
    on_object = _is_member(batch, objects, xs[..., None], ys[..., None])[..., 0] * importance.gather(1, objects)
    return _round_seeds(maps, xs, ys, variance), objects, on_object


def _unguided_seeds(maps: Maps, count: int) -> Tensor:
    """Round seeds placed without looking at the labels, so that the ranker also sees boxes that fit nothing."""
    fine = maps.fine.detach()
    likely = fine[:, layout.OBJECT] * fine[:, layout.INTERIOR] ** 4
    cells, columns = _draw(likely.flatten(1).log(), count), likely.shape[2]
    xs, ys = (cells % columns + 0.5) * layout.FINE_STRIDE, (cells // columns + 0.5) * layout.FINE_STRIDE
    return _round_seeds(maps, xs, ys, 25 * (3.5 * torch.rand_like(xs)).exp())


def _round_seeds(maps: Maps, xs: Tensor, ys: Tensor, variance: Tensor) -> Tensor:
    logit = torch.full_like(xs, _ROUND_SEED_LOGIT)
    columns = torch.stack([xs, ys, variance, torch.zeros_like(xs), variance, logit, logit], -1)
    return torch.cat([columns, differentiable.pixel_queries(maps.fine, xs, ys)], -1)


def _jittered(kernels: Tensor) -> Tensor:
    """Perturb kernels at random, because seeds are more accurate on training photos than they will be on new ones."""
    noise = torch.randn_like(kernels[..., :3])
    centre = kernels[..., :2] + 0.12 * noise[..., :2] * kernels[..., 2::2].sqrt()
    return torch.cat([centre, kernels[..., 2:] * (0.15 * noise[..., 2:]).exp()], -1)


def _locality_loss(maps: Maps, batch: Batch, queries: Tensor, objects: Tensor, weight: Tensor) -> Tensor:
    xs, ys = differentiable.kernel_points(_jittered(_rows(batch.kernels, objects)), spread=1.4)
    logits = differentiable.membership_logits(differentiable.sample(maps.fine, layout.FINE_STRIDE, xs, ys), queries)
    target = _is_member(batch, objects, xs, ys).float()
    inside = (torch.minimum(xs, ys) > 0) & (torch.maximum(xs, ys) < SIDE)
    error = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return _mean(error, inside * (weight * batch.masked.gather(1, objects))[..., None])


def _rank(
    model: Model, maps: Maps, batch: Batch, frames: Tensor, seeds: Tensor, again: int
) -> tuple[Ranked, Tensor, Tensor]:
    """The ranker's answer for some boxes, the loss on its corrections and the loss on its scores."""
    features = differentiable.box_features(maps, frames, seeds[..., layout.QUERY])
    flag = torch.full_like(frames[..., :1], again)
    ranked: Ranked = model.ranker(features, frames, seeds[..., : layout.LOGITS.stop].detach(), flag, model.head)
    upright = torch.cat([batch.extremes.amin(2), batch.extremes.amax(2)], -1)
    with torch.no_grad():
        before = differentiable.oriented_iou(frames[:, :, None], batch.boxes[:, None])
        objects = (before * _by_kind(batch, 1.35, 1, 0.85)[:, None]).argmax(-1)
        overlap = before.gather(2, objects[..., None])[..., 0]
        weight = (overlap * 5 - 1.5).clamp(0, 1) * _importance(batch).gather(1, objects)
        poor, perfect = layout.WORTHWHILE_IOU
        after = differentiable.oriented_iou(ranked.boxes[:, :, None], batch.boxes[:, None])
        after = (after + differentiable.upright_iou(ranked.upright[:, :, None], upright[:, None])) / 2
        target = (((after - poor) / (perfect - poor)).clamp(0, 1)[..., None] * _perfect_scores(batch)[:, None]).amax(2)
        truth = _rows(batch.boxes, objects)
        wanted = _corrections(frames, truth, _rows(batch.extremes, objects))
    error = (ranked.outputs[..., 2:] - wanted).abs()
    misfit = (
        2
        - differentiable.oriented_iou(truth, ranked.boxes)
        - differentiable.upright_iou(ranked.upright, _rows(upright, objects))
    )
    tighten = _mean(2 * misfit + 0.4 * error[..., :5].sum(-1) + error[..., 5:].mean(-1), weight)
    return ranked, tighten, 0.6 * _score_loss(ranked.logits, target, ranked.boxes[..., :2], batch, focus=False)


def _corrections(frames: Tensor, boxes: Tensor, extremes: Tensor) -> Tensor:
    """The regression targets for the ranker's outputs after its logits.

    They are the shift, the log of the change in sides and the smallest rotation that take each frame to its box, and
    then how far the object reaches in each direction.
    """
    angle = frames[..., 4:]
    offsets = torch.cat([boxes[..., None, :2], extremes], -2) - frames[..., None, :2]
    dx, dy = offsets.unbind(-1)
    local = torch.stack([dx * angle.cos() + dy * angle.sin(), dy * angle.cos() - dx * angle.sin()], -1)
    local = local / frames[..., None, 2:4]
    quarters = ((boxes[..., 4:] - angle) / (math.pi / 2)).round()
    sides = torch.where(quarters % 2 == 0, boxes[..., 2:4], boxes[..., 2:4].flip(-1))
    turn = boxes[..., 4:] - angle - quarters * (math.pi / 2)
    reach = (2 * local[..., 1:, :] @ directions(local)).amax(-2) - 1
    return torch.cat([local[..., 0, :], (sides.clamp(min=1) / frames[..., 2:4]).log(), turn, reach], -1)
