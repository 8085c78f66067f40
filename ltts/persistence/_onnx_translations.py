"""ONNX equivalents of the torch operators that ONNX lacks, or that onnxruntime does not compute correctly.

onnxscript compiles each `@script` function to an ONNX function, in which a `for` statement is a Loop.
"""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import DOUBLE, script
from onnxscript import opset18 as op

_BLOCK_SIZE = 32  # rows of the Cholesky factor per matrix product


@script()
def _factorize(matrix: DOUBLE) -> DOUBLE:
    """Return the lower Cholesky factor of `matrix` (batch, rows, rows), by a left-looking block algorithm.

    The exporter omits a function that is called only inside a Loop, so the inner loop is written in place.
    """
    size = op.Shape(matrix, start=2)
    upper = op.Slice(matrix, [0], [0], [1])
    for block_index in range(op.Squeeze((size + _BLOCK_SIZE - 1) / _BLOCK_SIZE)):
        start = op.Reshape(block_index * _BLOCK_SIZE, [1])
        stop = start + _BLOCK_SIZE
        # The next rows of the Schur complement, from the diagonal on.
        block = op.Slice(matrix, op.Concat(start, start, axis=0), op.Concat(stop, size, axis=0), [1, 2])
        left = op.Transpose(op.Slice(upper, start, stop, [2]), perm=[0, 2, 1])
        block = block - op.MatMul(left, op.Slice(upper, start, size, [2]))
        row_count = op.Gather(op.Shape(block), 1)
        indices = op.Unsqueeze(op.Range(0, row_count, 1), [1])
        for index in range(row_count):  # Gaussian elimination
            position = op.Reshape(index, [1])
            column = op.Gather(block, position, axis=2)
            multipliers = column / op.Gather(column, position, axis=1) * op.CastLike(indices > index, block)
            block = block - multipliers * op.Gather(block, position, axis=1)
        diagonal_indices = op.Expand(indices, op.Concat(op.Shape(block, end=2), [1], axis=0))
        rows = block / op.Sqrt(op.GatherElements(block, diagonal_indices, axis=2))
        upper = op.Concat(upper, op.Pad(rows, op.Concat([0, 0], start, [0, 0, 0], axis=0)), axis=1)
    return op.Transpose(op.Trilu(upper), perm=[0, 2, 1])


@script()
def _substitute_forward(factor: DOUBLE, x: DOUBLE) -> DOUBLE:
    """Return the inverse of the lower triangular `factor` (batch, rows, rows) times `x` (batch, rows, 1)."""
    row_count = op.Gather(op.Shape(x), 1)
    indices = op.Unsqueeze(op.Range(0, row_count, 1), [1])
    solution = op.Expand(op.CastLike(0, x), op.Shape(x))
    for index in range(row_count):
        position = op.Reshape(index, [1])
        row = op.Gather(factor, position, axis=1)
        value = (op.Gather(x, position, axis=1) - op.MatMul(row, solution)) / op.Gather(row, position, axis=2)
        solution = solution + value * op.CastLike(indices == index, x)
    return solution


def translate_cholesky(matrix: Any, upper: bool = False, check_errors: bool = False) -> tuple[Any, Any]:
    """Return the factor, and a status code of 0. The factor has NaN unless `matrix` is positive definite."""
    if upper or len(matrix.shape) != 3:
        raise NotImplementedError("The ONNX translation of cholesky_ex takes 3 axes and upper=False.")
    return _factorize(matrix), op.Constant(value_int=0)


def translate_solve_triangular(
    factor: Any, x: Any, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    if upper or not left or unitriangular or len(factor.shape) != 3 or x.shape[-1] != 1:
        raise NotImplementedError(
            "The ONNX translation of solve_triangular takes a batch of lower factors and column vectors."
        )
    return _substitute_forward(factor, x)


def translate_diagonal_scatter(
    matrix: Any, values: Any, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Any:
    if (len(matrix.shape), offset, dim1, dim2) != (3, 0, 1, 2):
        raise NotImplementedError("The ONNX translation of diagonal_scatter takes a batch of main diagonals.")
    indices = op.Expand(op.Range(0, op.Gather(op.Shape(values), 1), 1), op.Shape(values))
    return op.ScatterElements(matrix, op.Unsqueeze(indices, [2]), op.Unsqueeze(values, [2]), axis=2)


def translate_matmul(left: Any, right: Any) -> Any:
    """Give a vector a second axis. If onnxruntime fuses a Transpose with its product, the result is wrong."""
    if len(right.shape) == 1:
        return op.Squeeze(op.MatMul(left, op.Unsqueeze(right, [1])), [-1])
    if len(left.shape) == 1:
        return op.Squeeze(op.MatMul(op.Unsqueeze(left, [0]), right), [-2])
    return op.MatMul(left, right)


def translate_sinh(x: Any) -> Any:
    """onnxruntime has no float64 Sinh. Unlike a difference of exponentials, this is accurate near 0."""
    return op.Mul(op.Tanh(x), op.Div(op.Add(op.Exp(x), op.Exp(op.Neg(x))), op.CastLike(2, x)))


def translate_asinh(x: Any) -> Any:
    """onnxruntime has no float64 Asinh. This errs by 1e-16 near 0, and is finite up to 1e154."""
    magnitude = op.Abs(op.Cast(x, to=DOUBLE.dtype))
    root = op.Sqrt(op.Add(op.Mul(magnitude, magnitude), op.CastLike(1, magnitude)))
    return op.Mul(op.Sign(x), op.CastLike(op.Log(op.Add(magnitude, root)), x))


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.linalg_cholesky_ex.default: translate_cholesky,
    torch.ops.aten.linalg_solve_triangular.default: translate_solve_triangular,
    torch.ops.aten.diagonal_scatter.default: translate_diagonal_scatter,
    torch.ops.aten.matmul.default: translate_matmul,
    torch.ops.aten.sinh.default: translate_sinh,
    torch.ops.aten.asinh.default: translate_asinh,
}
