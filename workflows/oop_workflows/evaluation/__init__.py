"""`oop eval`: recall and precision against labels, on screen, as JSON and as a report."""
