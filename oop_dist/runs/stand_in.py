"""Another proposer in the place of ours, for tests and benchmarks of everything around the search."""

from typing import Any

from oop_kernels.proposals import Proposals
from oop_kernels.proposer import Cost
from oop_kernels.zoom.views import Size


class StandIn:
    """Gives the interface that `Searcher` needs to an object with `working_size(w, h)` and `__call__(rgb, size)`."""

    def __init__(self, proposer: Any) -> None:
        self._proposer = proposer
        self.working_size = self.first_size = proposer.working_size

    def cost(self, size: Size) -> Cost:
        return Cost(1, 0)

    def search_image(self, source: Any) -> tuple[Proposals, int]:
        return self._proposer(source.rgb, source.size), 1
