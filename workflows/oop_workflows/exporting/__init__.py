"""A run's proposals in the files that detection frameworks read."""

from oop_workflows.exporting.exporting import Exported, export

__all__ = ["Exported", "export"]
