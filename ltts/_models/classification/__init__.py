"""What TimeLT and the baselines share: datasets, batch sampling, the objective and its training."""
