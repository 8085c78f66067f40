"""A Gaussian process that is conditioned on each window at prediction time."""
