"""A run's stored format: writing it, reading it, and counting its images."""

from oop_dist.output.commits import State
from oop_dist.output.manifest import Shard
from oop_dist.output.reader import Output

__all__ = ["Output", "Shard", "State"]
