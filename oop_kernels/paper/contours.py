"""Edge groups and their affinities (Zitnick and Dollár, 2014), joined into contours."""

from typing import NamedTuple

import numpy as np
from numba import float32 as f32

from oop_kernels.jit import kernel

MIN_EDGE = 0.1
MAX_TURN = np.pi / 2  # a group ends once its normals have turned this much in all
MAX_PIXELS = 12  # ... or at this length, so that a straight piece describes it well
MIN_MASS = 0.5  # lighter contours are noise
MIN_AFFINITY = 0.05
REACH = 2  # groups this many cells apart are neighbours
AFFINITY_POWER = 2.0


class Contours(NamedTuple):
    """Groups, listed contour by contour. A contour is a tree of the strongest affinities, parents first."""

    groups: np.ndarray  # (G, 5) float32: centre x, y; half its extent x, y; the sum of its edge strengths
    parents: np.ndarray  # (G,) int32, counted from the start of the contour
    affinities: np.ndarray  # (G,) float32, with the parent
    starts: np.ndarray  # (contours + 1,) int32


def find_contours(ridges: np.ndarray, normals: np.ndarray) -> Contours:
    """The contours of thinned edges, in their pixels."""
    width = ridges.shape[1] + 2 * REACH
    ridges, normals = (np.pad(values, REACH).ravel() for values in (ridges, normals))
    pixels = np.flatnonzero(ridges > 0)
    labels = np.full(len(ridges), -1, np.int32)
    count = _label_groups(pixels, ridges, normals, width, np.float32(MAX_TURN), MAX_PIXELS, labels, np.empty(8 * MAX_PIXELS, np.int64), np.empty(8 * MAX_PIXELS, np.float32))
    if not count:
        return Contours(np.empty((0, 5), np.float32), np.empty(0, np.int32), np.empty(0, np.float32), np.zeros(1, np.int32))
    y, x = np.divmod(pixels, width)
    groups, tangents = _describe(labels[pixels], x + (0.5 - REACH), y + (0.5 - REACH), ridges[pixels], normals[pixels])
    first, second = _neighbours(pixels, labels, width)
    affinity = _affinity(groups, tangents, first, second)
    return _join(groups, first, second, affinity)


def _describe(
    labels: np.ndarray, x: np.ndarray, y: np.ndarray, strengths: np.ndarray, normals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group as a row of ``Contours.groups``, and its tangent's angle."""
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
    """High where both groups run along the line between their centres."""
    dx, dy = (groups[second, :2] - groups[first, :2]).T
    between = np.arctan2(dy, dx)
    return np.abs(np.cos(tangents[first] - between) * np.cos(tangents[second] - between)) ** AFFINITY_POWER


def _join(groups, first, second, affinity) -> Contours:
    from scipy.sparse import coo_array, csgraph
    n=len(groups)
    ok=affinity>MIN_AFFINITY
    t=csgraph.minimum_spanning_tree(coo_array((2-affinity[ok],(first[ok],second[ok])),shape=(n,n))).tocoo()
    nc,lab=csgraph.connected_components(t,directed=False)
    roots=np.unique(lab,return_index=True)[1][np.bincount(lab,groups[:,4])>MIN_MASS]
    g=coo_array((np.r_[t.data,np.full(len(roots),2.)],(np.r_[t.row,np.full(len(roots),n)],np.r_[t.col,roots])),shape=(n+1,n+1)).tocsr()
    g=g+g.T
    order,pred=csgraph.depth_first_order(g,n)
    order=order[1:]; pred=pred[order]
    if not len(order): return Contours(np.empty((0, 5), np.float32), np.empty(0, np.int32), np.empty(0, np.float32), np.zeros(1, np.int32))
    aff=2-np.asarray(g[order,pred]).ravel()
    starts=np.flatnonzero(pred==n); st=starts[np.cumsum(pred==n)-1]
    pos=np.zeros(n+1,int); pos[order]=np.arange(len(order))
    return Contours(groups[order],np.where(pred==n,0,pos[pred]-st).astype(np.int32),aff.astype(np.float32),np.r_[starts,len(order)].astype(np.int32))


@kernel(_nrt=False)
def _label_groups(
    pixels: np.ndarray, ridges: np.ndarray, normals: np.ndarray, width: int, max_turn, max_pixels, labels: np.ndarray, frontier, turns
) -> int:
    """Grow each group greedily through the touching pixel whose normal differs least; return how many there are."""
    count = 0
    for pixel in pixels:
        if labels[pixel] >= 0:
            continue
        waiting, turned = 0, f32(0)
        for _ in range(max_pixels):
            labels[pixel] = count
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    near = pixel + dy * width + dx
                    if ridges[near] > 0 and labels[near] < 0:
                        turn = abs(normals[near] - normals[pixel])
                        frontier[waiting], turns[waiting] = near, min(turn, f32(np.pi) - turn)
                        waiting += 1
            least = f32(np.inf)
            for i in range(waiting):
                if turns[i] < least and labels[frontier[i]] < 0:
                    pixel, least = frontier[i], turns[i]
            turned += least
            if turned > max_turn:
                break
        count += 1
    return count
