"""TimeLT: a multi-scale encoder with boundary losses, blended with a closed-form kernel head."""
