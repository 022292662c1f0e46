"""The field that kernels climb: the likelihood, on the pixels whose embedding answers the seed's query."""

from typing import NamedTuple

import numpy as np

from oop_kernels.jit import compiled
from oop_kernels.learned.lanes import aligned_empty, dots, load, store
from oop_kernels.learned.layout import FINE_STRIDE, LANES, POINTS, QUERY
from oop_kernels.learned.sampling import affinity, locate, read
from oop_kernels.search import REORDER, register_field

_QUERY = QUERY.start


class EmbeddingField(NamedTuple):
    fine: np.ndarray
    weights: np.ndarray  # one for each channel of `fine`
    places: np.ndarray  # room for a round's points
    logits: np.ndarray
    samples: np.ndarray
    locality_size: int = LANES


def embedding_field(fine: np.ndarray, cue_weights: tuple[float, ...]) -> EmbeddingField:
    weights = np.zeros(LANES, np.float32)
    weights[: len(cue_weights)] = cue_weights
    room = np.empty(POINTS, np.int32), np.empty(POINTS, np.float32), aligned_empty((POINTS, LANES))
    return EmbeddingField(fine, weights, *room)


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _query(field: EmbeddingField, seeds: np.ndarray, row: int, locality: np.ndarray) -> None:
    store(locality, 0, load(seeds, row * seeds.shape[1] + _QUERY))


@compiled(fastmath=REORDER, _nrt=False, forceinline=True)
def _weigh(field: EmbeddingField, locality: np.ndarray, xs: np.ndarray, ys: np.ndarray, weights: np.ndarray) -> None:
    fine, places, logits = field.fine, field.places, field.logits
    query, cue_weights = load(locality, 0), load(field.weights, 0)
    # Separate loops, because the second vectorises across channels and the others across points.
    for i in range(len(xs)):
        places[i], weights[i], logits[i] = locate(fine, FINE_STRIDE, xs[i], ys[i])
    for i in range(len(xs)):
        store(field.samples, i * LANES, read(fine, places[i], weights[i], logits[i]))
    for i in range(0, len(xs), LANES):
        store(weights, i, dots(field.samples, i * LANES, cue_weights))
        store(logits, i, dots(field.samples, i * LANES, query))
    for i in range(len(xs)):
        weights[i] *= affinity(logits[i])


register_field(EmbeddingField, locate=_query, weigh=_weigh)
