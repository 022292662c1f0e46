"""Working on many boxes: a spatial index, suppression and cropping."""
