"""The views of an image: which are searched, and how their boxes are merged."""
