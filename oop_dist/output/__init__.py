"""A run's stored format and all that can be asked of it. Images are counted here and nowhere else."""

from oop_dist.output.commits import State
from oop_dist.output.manifest import Shard
from oop_dist.output.reader import Output

__all__ = ["Output", "Shard", "State"]
