"""Training of the shipped models. Needs the `train` extra; nothing here is imported to run them."""
