"""Reading a run's proposals from Python."""
