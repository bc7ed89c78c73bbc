"""Linear constraints B x = b on an image (O'Sullivan's section V). NumPy only."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.algorithms.problem import Floats
from dapsim.errors import InputError

MAX_CONSTRAINTS = 512

# Constants of constrained GEM, in both solvers.
DEPENDENT = 2.0**-14  # a row with less than this fraction outside the others' span repeats them
SHRINK = 0.9  # the most of a pixel that one step may take away
INERTIA = 2.0**-4  # of a pixel's expected counts, added to a curvature that may be 0
GROWTH = 2.0**-10  # a pixel's relative growth counts this much as change, however small it is
HALVINGS = 24  # of a step that goes too far

_NEWTON_STEPS = 200  # each scales a pixel by up to e, so these span float32's whole range
_ROUNDING = float(np.finfo(np.float32).eps) * 8  # B and b may have been stored in single precision


@dataclass(frozen=True, eq=False, init=False)
class Constraints:
    """B x = b (eq. 39). Each row of `matrix` is an image, flattened or in its own shape."""

    matrix: NDArray[Any]
    values: NDArray[Any]
    _noise: float  # in a row, from the rounding of the type that B came in

    def __init__(self, matrix: ArrayLike, values: ArrayLike) -> None:
        try:
            rows, b = np.asarray(matrix) * 1.0, np.ravel(values) * 1.0
        except (TypeError, ValueError):
            raise InputError("B and b must be arrays of numbers") from None
        if not rows.size or not b.size or (b.size > 1 and rows.shape[:1] != b.shape):
            raise InputError(
                f"B has shape {rows.shape} and b has {b.size} values: give one row for each value"
            )
        if b.size > MAX_CONSTRAINTS:
            raise InputError(f"{b.size} constraints are too many: the limit is {MAX_CONSTRAINTS}")
        if not (np.isfinite(rows).all() and np.isfinite(b).all()):
            raise InputError("B or b holds NaN or infinity: replace those values")
        object.__setattr__(self, "_noise", float(np.finfo(rows.dtype).eps) ** 0.8)
        word = np.result_type(rows, b, float)
        object.__setattr__(self, "matrix", rows.reshape(b.size, -1).astype(word))
        object.__setattr__(self, "values", b.astype(word))

    @classmethod
    def total(cls, shape: int | tuple[int, ...], value: float = 1.0) -> Constraints:
        """The pixels sum to `value`. With 1, these are the probability vectors (Example 9)."""
        return cls(np.ones(shape), value)

    def violation(self, x: ArrayLike) -> float:
        """The largest |B x - b| in any row, relative to the size of that row's terms."""
        flat = np.ravel(x)
        size = abs(self.matrix) @ abs(flat) + abs(self.values)
        return float(np.max(abs(self.matrix @ flat - self.values) / np.where(size, size, 1)))

    def orthonormal(self) -> Constraints:
        """The same set, by orthonormal rows. Rows that repeat the others are dropped.

        The sparsest rows go first, so that a constraint on a few faint pixels stays apart.
        """
        rows, b = np.zeros_like(self.matrix), np.zeros_like(self.values)
        kept = 0
        for i in np.argsort(np.count_nonzero(self.matrix, axis=1), kind="stable"):
            row, value, size = self.matrix[i], self.values[i], abs(self.values[i])
            for _ in range(2):  # the second pass takes out the first one's rounding
                along = rows[:kept].conj() @ row
                row, value = row - along @ rows[:kept], value - along @ b[:kept]
                size += abs(along) @ abs(b[:kept])
            if (norm := np.linalg.norm(row)) > self._noise * np.linalg.norm(self.matrix[i]):
                rows[kept], b[kept] = row / norm, value / norm
                kept += 1
            elif abs(value) > _ROUNDING * size:
                raise InputError(
                    "no x satisfies B x = b: remove the rows that contradict the others"
                )
        if not kept:
            raise InputError("B is all zeros, and constrains nothing: leave it out")
        return Constraints(rows[:kept], b[:kept])

    def standard_form(self) -> Constraints:
        """The same set in the form of Definition 8: orthogonal rows, and b = (1, 0, ...) or 0."""
        plain = self.orthonormal()
        if not plain.values.any():
            return plain
        turn = np.linalg.qr(plain.values[:, None], mode="complete").Q.conj().T
        rows = turn @ plain.matrix
        rows[0] /= turn[0] @ plain.values
        return Constraints(rows, np.eye(len(rows))[0])

    def compatible(self, permutation: ArrayLike) -> bool:
        """Whether the shift `x[permutation]` maps the solutions onto themselves (Lemma 5)."""
        order = np.ravel(permutation)
        plain = self.orthonormal()
        rows, b = plain.matrix, plain.values
        if order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), range(rows.shape[1])):
            raise InputError(f"a shift must list each of the sites 0 to {rows.shape[1] - 1} once")
        nearest = rows.conj().T @ b  # eq. 41
        shifted = rows[:, order]
        outside = np.linalg.norm(shifted - shifted @ rows.conj().T @ rows, axis=1).max()
        moved = np.linalg.norm(nearest[order] - nearest)
        return bool(outside <= _ROUNDING and moved <= _ROUNDING * np.linalg.norm(nearest))

    def nearest_positive(self, start: Floats) -> Floats:
        """The solution nearest to a positive image in I-divergence: start * exp(B' mu)."""
        plain = self.orthonormal()
        rows, b, x = plain.matrix, plain.values, start.ravel()
        for _ in range(_NEWTON_STEPS):
            residual = b - rows @ x
            growth = np.linalg.lstsq((rows * x) @ rows.T, residual)[0] @ rows
            largest = abs(growth).max()
            x = x * np.exp(growth / max(largest, 1))
            if largest < _ROUNDING and self.violation(x) < _ROUNDING:
                return np.asarray(x).reshape(start.shape)
        raise InputError(
            "no image with every pixel positive satisfies B x = b: check b, and leave out "
            "constraints that hold pixels at zero"
        )
