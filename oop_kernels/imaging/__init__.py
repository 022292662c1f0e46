"""From any array of samples to 8-bit RGB, and which pixels can be seen."""
