"""Images paired with labels, and recall tables: what `eval`, `fit` and `train` share."""
