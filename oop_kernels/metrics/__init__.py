"""Recall and precision against labelled boxes."""
