"""`oop export`: the proposals of a run in the files that other programs read. Each `to_*` module writes one family."""
