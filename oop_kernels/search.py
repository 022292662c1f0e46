"""The Gaussian kernel search of He and Lau (Eq. 7, 9 and 13), written once for every preset.

A Gaussian kernel is five numbers, `cx cy cxx cxy cyy`. Each round multiplies it by the likelihood, and takes
the mean and covariance of the product. A round does not visit every pixel: it reads a fixed pattern of points, drawn
from the kernel itself, so it needs no `exp` and costs the same at any size.

A *field* gives each point's weight: its likelihood times its *locality*, which says how well the point suits the
seed's own object. See `register_field`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import float32 as f32
from numba import types
from numba.extending import overload

from oop_kernels.jit import compiled

CUTOFF_SIGMAS = 3.0
# Added to each variance: a pixel's own spread. It also keeps a kernel that sits on a line invertible.
PIXEL_VARIANCE = 1 / 12
# Freedom to reorder sums, which vectorising needs, without the assumption that every value is finite.
REORDER = {"reassoc", "contract", "arcp", "nsz"}


class Field(Protocol):
    """A `NamedTuple` of arrays and numbers, whose class was given to `register_field`."""

    @property
    def locality_size(self) -> int:
        """How many float32 numbers describe one seed's locality."""


@dataclass(frozen=True)
class Schedule:
    """How many rounds the search takes, and which rounds' kernels become candidates. The last round's always does.

    A *step* is the change between two kernels in units of the older one's size: the centre's shift in standard
    deviations or the relative change of the covariance, whichever is greater.
    """

    rounds: int = 30
    points: int = 128  # samples a round; a multiple of 16 fills the vector registers
    tolerance: float = 0.01  # a kernel stops after a step under this
    keep: tuple[int, ...] = ()  # rounds whose iterate is kept too; 0 is the seed
    novelty: float = 0.0  # ... if it is at least this step from the last one kept
    beta: float = 1.5  # Eq. 11
    upright: bool = False  # keep the covariance diagonal


class Candidates(NamedTuple):
    """The kernels that were kept, sorted by seed and then by round."""

    kernels: np.ndarray  # (N, 5) float32
    seed: np.ndarray  # (N,) int32, the row of the seed that it came from
    round: np.ndarray  # (N,) int32
    step: np.ndarray  # (N,) float32, the step that led to it; 0 for a seed


def search(field: Field, seeds: np.ndarray, schedule: Schedule) -> Candidates:
    """Let each of the (N, 5) `seeds` climb `field`. A kernel with no weight under it stops, and is not kept."""
    keep = np.array([done in schedule.keep for done in range(schedule.rounds + 1)])
    room = len(seeds) * (len(schedule.keep) + 1)
    found = Candidates(
        np.empty((room, 5), np.float32), np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.float32)
    )
    count = _climb(
        field,
        np.require(seeds, np.float32, ["C", "W"]),  # Numba compiles afresh for a read-only array
        gaussian_pattern(schedule.points),
        keep,
        np.float32(schedule.tolerance),
        np.float32(schedule.novelty),
        np.float32(schedule.beta),
        bool(schedule.upright),
        np.empty(field.locality_size, np.float32),
        *np.empty((3, schedule.points), np.float32),
        found,
    )
    return Candidates(*(column[:count] for column in found))


def paths(field: Field, seeds: np.ndarray, schedule: Schedule) -> np.ndarray:
    """(N, rounds + 1, 5): each seed, then its kernel after every round. One that has stopped stays where it is."""
    every = tuple(range(schedule.rounds + 1))
    found = search(field, seeds, replace(schedule, keep=every, novelty=0.0))
    rows = np.zeros((len(seeds), len(every)), np.intp)
    rows[found.seed, found.round] = np.arange(len(found.seed))
    return found.kernels[np.maximum.accumulate(rows, axis=1)]


def register_field(field_type: type, *, locate: Callable[..., None], weigh: Callable[..., None]) -> None:
    """Teach the search a kind of field, a `NamedTuple` class, through two compiled functions that allocate nothing.

    `locate(field, seeds, row, locality)` runs once a seed and fills `locality`, `field.locality_size` numbers.
    `weigh(field, locality, xs, ys, weights)` runs once a round and fills `weights` with each point's likelihood
    times its locality. Points are in the seeds' pixels and may lie anywhere, far outside the image too.

    The class must be importable by name, because the cache of compiled code refers to it.
    """

    options: Any = {"_nrt": False, "forceinline": True}

    def is_ours(field: types.Type) -> bool:
        return getattr(field, "instance_class", None) is field_type

    @overload(_locate, jit_options=options, strict=False)
    def choose_locate(field: Any, *arguments: Any) -> Callable[..., None] | None:
        return (lambda field, *arguments: locate(field, *arguments)) if is_ours(field) else None

    @overload(_weigh, jit_options=options, strict=False)
    def choose_weigh(field: Any, *arguments: Any) -> Callable[..., None] | None:
        return (lambda field, *arguments: weigh(field, *arguments)) if is_ours(field) else None


@cache
def gaussian_pattern(points: int) -> np.ndarray:
    """(2, points) equally likely samples of the unit Gaussian cut off at 3σ, with exactly its mean and covariance."""
    half, odd = divmod(points, 2)
    if odd or half < 2:
        raise ValueError(f"A pattern needs an even number of points, at least 4, not {points}.")
    tail = np.exp(-(CUTOFF_SIGMAS**2) / 2)
    radii = np.sqrt(-2 * np.log1p(-(1 - tail) * (np.arange(half) + 0.5) / half))
    # A sunflower spiral over half a turn, mirrored through the centre so that the mean is zero.
    angles = np.arange(half) * np.pi * (np.sqrt(5) - 1) / 2
    spiral = radii * np.array([np.cos(angles), np.sin(angles)])
    variance = 1 - CUTOFF_SIGMAS**2 / 2 * tail / (1 - tail)
    spiral = np.linalg.solve(np.linalg.cholesky(spiral @ spiral.T / half / variance), spiral)
    return np.ascontiguousarray(np.hstack([spiral, -spiral]), np.float32)


def _locate(field: Field, seeds: np.ndarray, row: int, locality: np.ndarray) -> None:
    raise NotImplementedError("Only compiled code calls this; register_field supplies its bodies.")


def _weigh(field: Field, locality: np.ndarray, xs: np.ndarray, ys: np.ndarray, weights: np.ndarray) -> None:
    raise NotImplementedError("Only compiled code calls this; register_field supplies its bodies.")


Kernel = tuple[np.float32, np.float32, np.float32, np.float32, np.float32]


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _round(
    field: Field,
    locality: np.ndarray,
    state: Kernel,
    pattern: np.ndarray,
    beta: np.float32,
    upright: bool,
    xs: np.ndarray,
    ys: np.ndarray,
    weights: np.ndarray,
) -> tuple[Kernel, bool]:
    """The kernel after one round, and whether any weight lay under it."""
    cx, cy, cxx, cxy, cyy = state
    # The Cholesky factor [[a, 0], [b, c]] carries the pattern from the kernel's whitened frame into the image.
    a = np.sqrt(cxx)
    b = cxy / a
    c = np.sqrt(max(cyy - b * b, f32(PIXEL_VARIANCE)))
    for i in range(len(xs)):
        xs[i] = cx + a * pattern[0, i]
        ys[i] = cy + b * pattern[0, i] + c * pattern[1, i]
    _weigh(field, locality, xs, ys, weights)

    # The pattern's density is the kernel, so τ (Eq. 7) is each point's weight over their sum.
    total = sx = sy = sxx = sxy = syy = f32(0)
    for i in range(len(xs)):
        dx, dy, weight = xs[i] - cx, ys[i] - cy, weights[i]
        total += weight
        sx += weight * dx
        sy += weight * dy
        sxx += weight * dx * dx
        sxy += weight * dx * dy
        syy += weight * dy * dy
    if not total > f32(1e-12):
        return state, False
    share = f32(1) / total
    return (
        cx + sx * share,  # Eq. 9
        cy + sy * share,
        beta * sxx * share + f32(PIXEL_VARIANCE),  # Eq. 13, about the old centre
        f32(0) if upright else beta * sxy * share,
        beta * syy * share + f32(PIXEL_VARIANCE),
    ), True


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _step(old: Kernel, new: Kernel) -> np.float32:
    """How far apart two kernels are in the old one's whitened frame, so at any size and angle alike."""
    _, _, cxx, cxy, cyy = old
    dx, dy, dxx, dxy, dyy = new[0] - old[0], new[1] - old[1], new[2] - cxx, new[3] - cxy, new[4] - cyy
    inverse = f32(1) / max(cxx * cyy - cxy * cxy, f32(PIXEL_VARIANCE**2))
    shift = (cyy * dx * dx - f32(2) * cxy * dx * dy + cxx * dy * dy) * inverse
    # The squared Frobenius norm of the whitened change, from its trace and determinant.
    trace = (cyy * dxx - f32(2) * cxy * dxy + cxx * dyy) * inverse
    stretch = trace * trace - f32(2) * (dxx * dyy - dxy * dxy) * inverse
    return np.sqrt(max(shift, stretch, f32(0)))


@compiled(fastmath=REORDER, _nrt=False)
def _climb(
    field: Field,
    seeds: np.ndarray,
    pattern: np.ndarray,
    keep: np.ndarray,
    tolerance: np.float32,
    novelty: np.float32,
    beta: np.float32,
    upright: bool,
    locality: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    weights: np.ndarray,
    found: Candidates,
) -> int:
    """Fill `found` and return how many rows of it are in use."""
    count = 0
    for row in range(len(seeds)):
        _locate(field, seeds, row, locality)
        state = (seeds[row, 0], seeds[row, 1], seeds[row, 2], f32(0) if upright else seeds[row, 3], seeds[row, 4])
        kept, first, step = state, count, f32(0)
        for done in range(len(keep)):
            last = done == len(keep) - 1 or (done > 0 and step < tolerance)
            if last or (keep[done] and (count == first or _step(kept, state) >= novelty)):
                for column in range(5):
                    found.kernels[count, column] = state[column]
                found.seed[count], found.round[count], found.step[count] = row, done, step
                kept = state
                count += 1
            if last:
                break
            moved, alive = _round(field, locality, state, pattern, beta, upright, xs, ys, weights)
            if not alive:
                break
            state, step = moved, _step(state, moved)
    return count
