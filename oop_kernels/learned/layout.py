"""What the network's outputs and the ranker's inputs hold. Inference and training both build on these numbers."""

import numpy as np

WORKING_SIDE = 448
SIZE_MULTIPLE = 32
PADDING_COLOUR = (124, 116, 104)

# Every map has 16 channels a cell, so that one vector instruction reads a cell.
LANES = 16

# The fine map: three cues, a constant that is 1 inside the image, and a unit-length embedding.
FINE_STRIDE = 4
CUE_NAMES = ("labelled", "object", "interior")
CUE_WEIGHTS = (0.15, 0.45, 0.4)
OBJECT, INTERIOR, INSIDE, EMBEDDING = 1, 2, 3, 4

# The density map, at the fine map's stride: the expected number of objects in each cell that are too small to be found.
# It is the sigmoid of DENSITY_BIAS plus what the network computes for channel INSIDE before that is overwritten.
DENSITY_BIAS = -6.0
# An object counts in full below the first mean side, in working pixels, and not at all above the second.
TOO_SMALL = (12.0, 20.0)

# A seed's row: its kernel, two logits (a labelled object, any object), and the query whose dot product with a cell of
# the fine map is the logit that the cell belongs to the seed's object.
SEED_STRIDES = (8, 16, 32)
KERNEL, LOGITS, QUERY = slice(0, 5), slice(5, 7), slice(7, 7 + LANES)
SEED_COLUMNS = 7 + LANES

# Affinity rises smoothly from 0 to 1 as the logit goes from minus this to this.
AFFINITY_REACH = 4.0

# The inner maps, which only a fitted head reads: for each stride, tensors of the network's graph, one after another.
INNER_TENSORS = {
    4: ("/level4/blocks/blocks.3/Relu_output_0",),
    8: ("/backbone.1/backbone.1.0/backbone.1.0.2/Add_output_0", "/level8/blocks/blocks.0/Add_output_0"),
    16: ("/backbone.2/backbone.2.1/backbone.2.1.1/Add_output_0", "/level16/blocks/blocks.1/Add_output_0"),
    32: ("/backbone.3/backbone.3.0/backbone.3.0.2/Add_output_0", "/level32/level32.3/Add_output_0"),
}

POINTS = 64  # in a round of search

# The ranker reads the texture map whose stride suits the box's size, and the context map at its centre.
TEXTURE_STRIDES = (4, 8, 16)
TEXTURE_SIZES = (56.0, 150.0)
CONTEXT_STRIDE = 16


def _square(side: int, reach: float) -> np.ndarray:
    """(2, side²) points in a box's own frame, where the box spans -1 to 1."""
    steps = np.linspace(-reach, reach, side, dtype=np.float32)
    return np.stack(np.meshgrid(steps, steps)).reshape(2, -1)


TEXTURE_POINTS = _square(6, 1.15)
MASK_POINTS = _square(8, 1.4)
# Texture at each point; affinity, then interior, at each point; context.
FEATURES = TEXTURE_POINTS.shape[1] * LANES + 2 * MASK_POINTS.shape[1] + 2 * LANES
# The ranker's inputs that have a row for each box, and their widths.
RANKER_INPUTS = {"features": FEATURES, "frames": 5, "seeds": LOGITS.stop, "again": 1}

# The ranker's last layer gives two logits, five corrections to the box, and the object's reach in each direction.
HIDDEN, DIRECTIONS = 128, 16
OUTPUTS = 2 + 5 + DIRECTIONS
# A logit stands for about what its box would add to average recall: nothing at the first IoU, all at the second.
WORTHWHILE_IOU = (0.4, 0.95)
