import itertools
from types import SimpleNamespace

import numpy as np

from oop_kernels import Proposer, Settings
from oop_kernels.learned.map_network import RUNS_BEFORE_SPECIALISING, open_network
from oop_kernels.zoom.views import ArraySource
from oop_workflows.fitting import measures
from oop_workflows.fitting.passes import LabelledImage
from oop_workflows.truth.builder import TruthBuilder
from tests import kit


def test_the_cost_of_a_search_leaves_out_compiling(monkeypatch):
    """On this clock, a search takes one second and a compilation a thousand."""
    open_network.cache_clear()
    proposer, ticks = Proposer(Settings(zoom=False)), itertools.count()
    clock = SimpleNamespace(thread_time=lambda: next(ticks) + 1000 * proposer.stages.compilations)
    monkeypatch.setattr(measures, "time", clock)
    builder = TruthBuilder()
    builder.add_object(builder.add_image("a", "a"), "thing", upright=(10, 10, 40, 40))
    truth = builder.build("test")
    image = LabelledImage(ArraySource(np.array(kit.photo()), (96, 64)), truth.objects)

    def cost():
        return measures.recall(truth.geometry, proposer, image)["cost"]

    first, compilations = cost(), proposer.stages.compilations
    later = {cost() for _ in range(RUNS_BEFORE_SPECIALISING)}
    assert proposer.stages.compilations == compilations + 1
    assert {first, *later} == {measures.SearchCost(images=1, views=1, seconds=1)}
