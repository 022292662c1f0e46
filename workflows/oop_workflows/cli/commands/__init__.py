"""Each `NAME_command.py` defines the options of `oop NAME` in `command`, which imports its work when called."""
