"""Where commands write, and what they may replace there."""

from oop_workflows.destinations.destination import Content, Destination, folder_destination, warn_of_leftovers
from oop_workflows.destinations.inputs import Inputs
from oop_workflows.destinations.names import safe_name, safe_path

__all__ = ["Content", "Destination", "Inputs", "folder_destination", "safe_name", "safe_path", "warn_of_leftovers"]
