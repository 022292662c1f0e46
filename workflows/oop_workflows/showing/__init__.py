"""Pictures of proposals: PNGs, a gallery, and the steps of the method on one image."""

from oop_workflows.showing.showing import Shown, show

__all__ = ["Shown", "show"]
