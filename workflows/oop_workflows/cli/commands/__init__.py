"""Each `NAME_command.py` defines `oop NAME` in `command`, which imports the implementation only when called."""
