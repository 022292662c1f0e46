"""Make the proposals better on your data: fit a preset's few free parameters to labelled images."""
