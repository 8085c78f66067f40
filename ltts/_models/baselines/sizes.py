"""The sizes that all baselines share, so that they differ by design and not by tuning."""

N_LAYERS = 2
N_HEADS = 4
EXPANSION_FACTOR = 2  # hidden size of a feed-forward layer, divided by the width
DROPOUT = 0.1
PATCH_LENGTH = 16  # steps; a baseline's length is a multiple of this
MOVING_AVERAGE_LENGTH = 25  # steps
MAX_LENGTH = 4096  # steps; some baselines allocate (length, length) matrices
