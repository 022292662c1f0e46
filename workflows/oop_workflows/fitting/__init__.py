"""Make the proposals better on your data: fit a preset's few free numbers to labelled images."""
