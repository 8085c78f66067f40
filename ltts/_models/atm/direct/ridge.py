"""Weighted ridge regression toward prior coefficients, with cross-validation over blocks of rows."""

import torch
from torch import Tensor

_FOLD_COUNT = 4


class RidgeSolver:
    """Regressions on `x` (rows, features). `penalty_factors` multiplies the penalty of each feature.

    A penalty of 1 equals the mean of the features' weighted sums of squares.
    """

    def __init__(self, x: Tensor, row_weights: Tensor, penalty_factors: Tensor) -> None:
        self.x, self.weighted_x = x, x * row_weights
        self.fold_grams = self._compute_fold_moments(x)
        self.gram = self.fold_grams.sum(0)
        self.penalty_factors = penalty_factors * (self.gram.diagonal().mean() + 1e-12)

    def fit_coefficients(self, y: Tensor, penalties: Tensor, priors: Tensor) -> Tensor:
        """Return coefficients (penalties, features, outputs), each shrunk toward its entry of `priors`."""
        return self._solve_normal_equations(
            self.gram, (self.weighted_x.T @ y).double(), penalties[:, None], priors
        )

    def predict_out_of_fold(self, y: Tensor, penalties: Tensor, prior: Tensor) -> Tensor:
        """Return predictions (penalties, rows, outputs) for each block of rows from the other blocks."""
        fold_moments = self._compute_fold_moments(y)
        grams, moments = self.gram - self.fold_grams, fold_moments.sum(0) - fold_moments
        predictions = []
        for penalty in penalties:
            coefficients = self._solve_normal_equations(grams, moments, penalty, prior)
            predictions.append(
                torch.cat([*map(torch.matmul, self.x.tensor_split(_FOLD_COUNT), coefficients)])
            )
        return torch.stack(predictions)

    def _compute_fold_moments(self, y: Tensor) -> Tensor:
        folds = zip(self.weighted_x.tensor_split(_FOLD_COUNT), y.tensor_split(_FOLD_COUNT), strict=True)
        return torch.stack([rows.T @ targets for rows, targets in folds]).double()

    def _solve_normal_equations(
        self, gram: Tensor, moments: Tensor, penalty: Tensor, prior: Tensor
    ) -> Tensor:
        diagonal = penalty * self.penalty_factors
        cholesky_factor = torch.linalg.cholesky(gram + diagonal.diag_embed())
        return torch.cholesky_solve(moments + diagonal[..., None] * prior, cholesky_factor).float()
