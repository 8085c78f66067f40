"""The training loop, with its devices, seeds and checkpoints. It depends on no particular network."""
