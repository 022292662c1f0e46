"""One module for each command, named after it. Each defines `command`, which imports what it needs when called."""
