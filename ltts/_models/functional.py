"""Tensor functions that the classifier and the forecaster share."""

from torch import Tensor


def compute_asinh(x: Tensor) -> Tensor:
    """Return asinh of an `x` whose square is finite. `torch.asinh` is not vectorized on a CPU."""
    return (x.square() + 1).sqrt_().add_(x.abs()).log_() * x.sign()
