"""A resumable run: its files, its plan, the work on a shard, and the rule by which a shard counts as done."""
