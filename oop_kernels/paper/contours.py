"""Edge groups and their affinities (Zitnick and Dollár, 2014), joined into contours."""

from typing import NamedTuple

import numpy as np
from numba import float32 as f32

from oop_kernels.jit import compiled

MIN_EDGE = 0.1
MAX_TURN = np.pi / 2  # a group ends once its normals have turned this much in all
MAX_PIXELS = 20  # ... or at this length, so that a straight piece describes it well
MIN_MASS = 0.2  # lighter groups are noise
MIN_AFFINITY = 0.1
REACH = 2  # groups this many cells apart are neighbours
AFFINITY_POWER = 4.0

X, Y, HALF_X, HALF_Y, MASS = range(5)
_UNLABELLED, _NO_EDGE = -1, -2


class Contours(NamedTuple):
    """Groups, listed contour by contour. A contour is a tree of the strongest affinities, parents first."""

    groups: np.ndarray  # (G, 5) float32: centre x, y; half its extent x, y; the sum of its edge strengths
    parents: np.ndarray  # (G,) uint32, counted from the start of the contour
    affinities: np.ndarray  # (G,) float32, with the parent
    starts: np.ndarray  # (contours + 1,) uint32
    hulls: np.ndarray  # (contours, 4) float32, x1 y1 x2 y2 of the groups' centres


def find_contours(ridges: np.ndarray, normals: np.ndarray) -> Contours:
    """Group thinned edges into contours. `ridges` and `normals` are (h, w), as `edges.thin` returns them."""
    width = ridges.shape[1] + 2 * REACH
    ridges, normals = (np.pad(values, REACH).ravel() for values in (ridges, normals))
    pixels = np.flatnonzero(ridges > 0)
    labels = np.full(len(ridges), _NO_EDGE, np.int32)
    labels[pixels] = _UNLABELLED
    _label_groups(
        pixels, normals, width, labels, np.empty(8 * MAX_PIXELS, np.int64), np.empty(8 * MAX_PIXELS, np.float32)
    )
    y, x = np.divmod(pixels, width)
    groups, tangents = _describe(labels[pixels], x + (0.5 - REACH), y + (0.5 - REACH), ridges[pixels], normals[pixels])
    is_kept = groups[:, MASS] >= MIN_MASS
    groups, tangents = groups[is_kept], tangents[is_kept]
    labels[pixels] = np.where(is_kept, np.cumsum(is_kept) - 1, _NO_EDGE)[labels[pixels]]
    first, second = _neighbours(pixels[labels[pixels] >= 0], labels, width)
    affinity = _affinity(groups, tangents, first, second)
    return _join(groups, first, second, affinity)


def _describe(
    labels: np.ndarray, x: np.ndarray, y: np.ndarray, strengths: np.ndarray, normals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group as a row of `Contours.groups`, and its tangent's angle."""
    mass = np.bincount(labels, strengths)
    cx, cy, cos2, sin2, squares = (
        np.bincount(labels, strengths * values) / mass
        for values in (x, y, np.cos(2 * normals), np.sin(2 * normals), x * x + y * y)
    )
    tangents = np.arctan2(sin2, cos2) / 2 + np.pi / 2
    half_length = np.sqrt(3 * np.maximum(squares - cx * cx - cy * cy, 0))
    groups = np.stack([cx, cy, half_length * np.cos(tangents), half_length * np.sin(tangents), mass], axis=1)
    return groups.astype(np.float32), tangents


def _neighbours(pixels: np.ndarray, labels: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of groups that come within REACH of each other, once."""
    window = np.add.outer(np.arange(REACH + 1) * width, np.arange(-REACH, REACH + 1)).ravel()[REACH + 1 :]
    theirs = labels[pixels + window[:, None]]
    ours = np.broadcast_to(labels[pixels], theirs.shape)
    meet = (theirs >= 0) & (theirs != ours)
    ours, theirs = ours[meet].astype(np.int64), theirs[meet]
    return np.divmod(np.unique(np.minimum(ours, theirs) * len(pixels) + np.maximum(ours, theirs)), len(pixels))


def _affinity(groups: np.ndarray, tangents: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The affinity of pairs of groups, from 0 to 1: high where both run along the line between their centres."""
    dx, dy = (groups[second, :2] - groups[first, :2]).T
    between = np.arctan2(dy, dx)
    return np.abs(np.cos(tangents[first] - between) * np.cos(tangents[second] - between)) ** AFFINITY_POWER


def _join(groups: np.ndarray, first: np.ndarray, second: np.ndarray, affinity: np.ndarray) -> Contours:
    """Link groups by their strongest affinities, without cycles, and list the trees that result."""
    links = np.argsort(-affinity, kind="stable")[: np.count_nonzero(affinity > MIN_AFFINITY)]
    count = len(groups)
    parent, root, (link, depth, degree) = np.arange(count), np.arange(count), np.zeros((3, count), np.int64)
    _spanning_trees(first, second, links, parent, link, root, depth, degree, np.empty(count, np.int64))
    order = np.lexsort((depth, root))
    place = np.empty(count, np.int64)
    place[order] = np.arange(len(order))
    starts = np.flatnonzero(depth[order] == 0)
    groups = groups[order]
    centres = groups[:, :2]
    return Contours(
        groups,
        (place[parent[order]] - place[root[order]]).astype(np.uint32),
        np.append(affinity, 0)[link[order]].astype(np.float32),  # the extra 0 serves an image without links
        np.append(starts, len(order)).astype(np.uint32),
        np.hstack([np.minimum.reduceat(centres, starts), np.maximum.reduceat(centres, starts)]),
    )


@compiled(_nrt=False)
def _spanning_trees(
    first: np.ndarray,
    second: np.ndarray,
    links: np.ndarray,
    parent: np.ndarray,
    link: np.ndarray,
    root: np.ndarray,
    depth: np.ndarray,
    degree: np.ndarray,
    peeled: np.ndarray,
) -> None:
    """Kruskal's algorithm over `links`, best first. Gives each group its parent, the link to it, root and depth."""
    for candidate in links:
        a, b = _representative(root, first[candidate]), _representative(root, second[candidate])
        if a != b:
            root[a] = b
            for end in (first[candidate], second[candidate]):
                degree[end] += 1
                link[end] ^= candidate  # once a group has one link left, this is that link
    # Peel leaves off until only roots are left; in reverse, that meets each parent before its children.
    count = 0
    for group in range(len(parent)):
        root[group] = group
        while degree[group] == 1:
            above = first[link[group]] + second[link[group]] - group
            parent[group], peeled[count], degree[group] = above, group, 0
            degree[above] -= 1
            link[above] ^= link[group]
            group, count = above, count + 1
    for index in range(count - 1, -1, -1):
        group = peeled[index]
        root[group], depth[group] = root[parent[group]], depth[parent[group]] + 1


@compiled(_nrt=False, forceinline=True)
def _representative(sets: np.ndarray, member: int) -> int:
    while sets[member] != member:
        sets[member] = sets[sets[member]]
        member = sets[member]
    return member


@compiled(_nrt=False)
def _label_groups(
    pixels: np.ndarray, normals: np.ndarray, width: int, labels: np.ndarray, frontier: np.ndarray, turns: np.ndarray
) -> None:
    """Grow each group greedily, through the touching pixel whose normal differs least from its neighbour's."""
    group = 0
    for pixel in pixels:
        if labels[pixel] != _UNLABELLED:
            continue
        waiting, turned = 0, f32(0)
        for _ in range(MAX_PIXELS):
            labels[pixel] = group
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    near = pixel + dy * width + dx
                    if labels[near] == _UNLABELLED:
                        turn = abs(normals[near] - normals[pixel])
                        frontier[waiting], turns[waiting] = near, min(turn, f32(np.pi) - turn)
                        waiting += 1
            least = f32(np.inf)
            for i in range(waiting):
                if turns[i] < least and labels[frontier[i]] == _UNLABELLED:
                    pixel, least = frontier[i], turns[i]
            turned += least
            if turned > MAX_TURN:
                break
        group += 1
