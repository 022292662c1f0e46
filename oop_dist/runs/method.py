"""How a run's workers turn an image into proposals."""

from dataclasses import dataclass
from typing import Any

from oop_kernels.settings import Settings


@dataclass(frozen=True)
class Method:
    """The settings of a search, from which each worker builds its proposer. The driver never loads the search itself.

    Attributes:
        timeout: seconds for an image, after which its worker is ended. Very large and tiled images get more.
    """

    settings: Settings
    ignore_exif: bool = False
    timeout: float | None = None
    bands: tuple[int, ...] | None = None

    def describe(self) -> dict[str, Any]:
        """The settings that decide the results, as `run.json` records them."""
        return self.settings.describe() | {"ignore_exif": self.ignore_exif, "bands": self.bands and list(self.bands)}

    def build(self) -> Any:
        from oop_dist.executors.warmup import warm_proposer

        return warm_proposer(self.settings)
