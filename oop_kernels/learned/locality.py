"""The field that kernels climb: the likelihood, on the pixels whose embedding answers the seed's query."""

from typing import NamedTuple

import numpy as np

from oop_kernels.jit import compiled
from oop_kernels.learned.lanes import dot, load, store
from oop_kernels.learned.layout import FINE_STRIDE, LANES, POINTS, QUERY
from oop_kernels.learned.sampling import affinity, locate, read
from oop_kernels.search import REORDER, register_field

_QUERY = QUERY.start


class EmbeddingField(NamedTuple):
    fine: np.ndarray
    weights: np.ndarray  # one for each channel of `fine`
    offsets: np.ndarray  # room for a round's points
    logits: np.ndarray
    locality_size: int = LANES


def embedding_field(fine: np.ndarray, cue_weights: tuple[float, ...]) -> EmbeddingField:
    weights = np.zeros(LANES, np.float32)
    weights[: len(cue_weights)] = cue_weights
    return EmbeddingField(fine, weights, np.empty(POINTS, np.int32), np.empty(POINTS, np.float32))


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _query(field: EmbeddingField, seeds: np.ndarray, row: int, locality: np.ndarray) -> None:
    store(locality, 0, load(seeds, row * seeds.shape[1] + _QUERY))


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _weigh(field: EmbeddingField, locality: np.ndarray, xs: np.ndarray, ys: np.ndarray, weights: np.ndarray) -> None:
    fine, offsets, logits = field.fine, field.offsets, field.logits
    query, cue_weights = load(locality, 0), load(field.weights, 0)
    # Three loops, because the first and last vectorise across points and the second across channels.
    for i in range(len(xs)):
        offsets[i], weights[i], logits[i] = locate(fine, FINE_STRIDE, xs[i], ys[i])
    for i in range(len(xs)):
        cell = read(fine, offsets[i], weights[i], logits[i])
        weights[i], logits[i] = dot(cell, cue_weights), dot(cell, query)
    for i in range(len(xs)):
        weights[i] *= affinity(logits[i])


register_field(EmbeddingField, locate=_query, weigh=_weigh)
