"""How good are these proposals? Recall against ground truth, on screen, as JSON and as a report."""
