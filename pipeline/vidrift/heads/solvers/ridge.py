"""Weighted ridge regression, with the exact leave-one-group-out error.

With K = U·diag(e)·Uᵀ the centered Gram matrix, the residual maker for a penalty λ is
R = U·diag(λ / (e + λ))·Uᵀ, minus the intercept's projection. A held-out group g has the residual
R_gg⁻¹·(R·y)_g, so one eigendecomposition serves every penalty and every group.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch

from vidrift.model_selection.targets import Targets

INNER_FOLD_COUNT = 3
MAX_FLOAT32_CONDITION = 2e5
RANK_TOLERANCE = 4e-6  # above the rounding error of a Gram matrix of float32 features
MAX_BATCH_VALUES = 2**22


class KernelFit(NamedTuple):
    """scores = gram[new, training] @ dual + bias"""

    dual: np.ndarray
    bias: np.ndarray
    penalty: float
    held_out_scores: np.ndarray  # of each training clip, from the fit without its group


def compute_block_grams(summaries: np.ndarray, blocks: list[int]) -> np.ndarray:
    """Return (blocks, clips, clips) Gram matrices. Centering only reduces rounding errors."""
    parts = np.split(summaries - summaries.mean(0), np.cumsum(blocks)[:-1], axis=1)
    return np.stack([part @ part.T for part in parts], dtype=float)


def fit_kernel_ridge(
    gram: np.ndarray, targets: Targets, weights: np.ndarray, penalties: np.ndarray
) -> KernelFit:
    """Return the fit for the penalty with the lowest squared error on held-out groups."""
    if len(gram) == 1:  # no clip can be held out
        return KernelFit(0 * targets.matrix, targets.matrix[0], penalties[0], 0 * targets.matrix)
    system = _KernelSystem(gram, targets.matrix, weights, penalties)
    groups = targets.groups if targets.relations is None else targets.relations.partition
    if groups is None:
        residuals = _compute_fold_residuals(gram, targets, weights, penalties)
    else:
        residuals = system.compute_group_residuals(groups, penalties)
    best = np.einsum("pnc,pnc->p", residuals, residuals).argmin()
    penalty, scores = float(penalties[best]), targets.matrix - residuals[best] / system.sqrt_weights
    return KernelFit(*system.solve(penalty), penalty, scores)


class NormalEquations:
    """Weighted ridge regression on rows that are added in chunks.

    It holds the Gram matrix of the features, or the rows if there are fewer rows than features.
    Each chunk's product is computed in float32 and accumulated in float64.
    """

    def __init__(self, y_true: np.ndarray, weights: np.ndarray, feature_count: int) -> None:
        """`y_true` and `weights`, whose mean is 1, cover all rows in the order of addition."""
        self.sqrt_weights = np.sqrt(weights)[:, None]
        self.mean_target = np.average(y_true, 0, weights.astype(float))
        self.y = (self.sqrt_weights * (y_true - self.mean_target)).astype(np.float32)
        self.is_primal = len(weights) > feature_count
        shape = (min(len(weights), feature_count), feature_count)
        self.matrix = np.zeros(shape, float if self.is_primal else np.float32)
        self.products = np.zeros((feature_count, y_true.shape[1]))
        self.origin = np.zeros(feature_count, np.float32)  # subtracted, to reduce rounding errors
        self.shift = np.zeros(feature_count)  # the weighted mean, relative to `origin`
        self.mean_squares = np.zeros(feature_count)
        self.row_count = 0

    def add_rows(self, rows: np.ndarray) -> None:
        if not self.row_count:
            self.origin = rows.mean(0, dtype=float).astype(np.float32)
        span = slice(self.row_count, self.row_count + len(rows))
        self.row_count = span.stop
        weighted = rows - self.origin
        weighted *= self.sqrt_weights[span]
        self.shift += self.sqrt_weights[span, 0] @ weighted / len(self.y)
        self.mean_squares += np.einsum("nd,nd->d", weighted, weighted) / len(self.y)
        if self.is_primal:
            self.matrix += weighted.T @ weighted
            self.products += weighted.T @ self.y[span]
        else:
            self.matrix[span] = weighted

    def compute_variances(self) -> np.ndarray:
        return self.mean_squares - self.shift**2

    def solve(self, scales: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Return (outputs, features) weights and the bias. The accumulated matrix is overwritten.

        The penalty applies to the weights of the features multiplied by `scales`.
        """
        matrix = self.matrix
        if self.is_primal:
            matrix -= np.outer(self.row_count * self.shift, self.shift)
            matrix *= scales
            matrix *= scales[:, None]
            weight = solve_ridge(matrix, scales[:, None] * self.products, penalty).T
        else:
            matrix -= self.sqrt_weights * self.shift.astype(np.float32)
            matrix *= scales.astype(np.float32)
            dual = solve_ridge((matrix @ matrix.T).astype(float), self.y, penalty)
            weight = dual.T.astype(np.float32) @ matrix
        weight = weight * scales
        return weight, self.mean_target - weight @ (self.origin + self.shift)


def solve_ridge(gram: np.ndarray, products: np.ndarray, penalty: float | np.ndarray) -> np.ndarray:
    """Return (gram + diag(penalty))⁻¹ · products, in the precision of `gram`, which is overwritten.

    LU, unlike Cholesky, tolerates a penalty below the rounding error of `gram`.
    """
    gram[np.diag_indices_from(gram)] += penalty
    factorization = scipy.linalg.lu_factor(gram.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.lu_solve(factorization, products, check_finite=False)


def _decompose_gram(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending eigenvalues and their vectors. A large null space is omitted."""
    cholesky = scipy.linalg.get_lapack_funcs("pstrf", [gram])
    factor, pivots, rank, _ = cholesky(gram, tol=RANK_TOLERANCE * gram.diagonal().max(), lower=1)
    if 0 < 2 * rank < len(gram):
        columns = np.tril(factor[:, :rank])[pivots.argsort()]
        vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
        return singular_values[::-1] ** 2, vectors[:, ::-1].copy()
    # torch's eigh releases the GIL; NumPy's does not.
    values, vectors = (x.numpy() for x in torch.linalg.eigh(torch.from_numpy(gram)))
    return values, vectors


class _KernelSystem:
    """The eigendecomposition of one weighted, centered Gram matrix."""

    def __init__(
        self, gram: np.ndarray, y_true: np.ndarray, weights: np.ndarray, penalties: np.ndarray
    ) -> None:
        self.fractions, self.sqrt_weights = weights / weights.sum(), np.sqrt(weights)[:, None]
        self.means, self.mean_target = gram @ self.fractions, self.fractions @ y_true
        gram = gram - self.means - (self.means - self.means @ self.fractions)[:, None]
        gram *= self.sqrt_weights * self.sqrt_weights.T
        # A search among penalties far above float32's rounding error runs in it, in half the time.
        if len(penalties) > 1 and gram.trace() < MAX_FLOAT32_CONDITION * penalties.min():
            gram = gram.astype(np.float32)
        values, self.vectors = _decompose_gram(gram)
        self.values = np.where(values > 8 * np.finfo(gram.dtype).eps * values[-1], values, 0)
        self.y = (self.sqrt_weights * (y_true - self.mean_target)).astype(gram.dtype)
        self.projected = self.vectors.T @ self.y

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the dual coefficients and the bias."""
        coefficients = self.projected / (self.values + penalty)[:, None]
        dual = self.sqrt_weights * (self.vectors @ coefficients)
        dual -= self.fractions[:, None] * dual.sum(0)  # zero-sum, so new clips need no centering
        return dual, self.mean_target - self.means @ dual

    def compute_group_residuals(self, groups: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Return the weighted (penalties, clips, classes) leave-one-group-out residuals."""
        vectors, buckets, results = self.vectors, _split_groups_by_size(groups), []
        intercept = np.sqrt(self.fractions, dtype=vectors.dtype)
        batch_size = max(MAX_BATCH_VALUES // vectors.size, 1)
        # Without the null space's vectors, R = I + U·diag(shrinkage - 1)·Uᵀ.
        identity = int(vectors.shape[1] < len(vectors))
        for batch in np.split(penalties, range(batch_size, len(penalties), batch_size)):
            shrinkage = batch[:, None] / (self.values + batch[:, None]) - identity
            shrinkage = shrinkage.astype(vectors.dtype)
            residuals = identity * self.y + vectors @ (shrinkage[:, :, None] * self.projected)
            for rows in buckets:
                block, offset = vectors[rows], intercept[rows][:, :, None]
                if rows.shape[1] == 1:
                    diagonal = (shrinkage @ (block[:, 0] ** 2).T)[..., None] - offset[:, 0] ** 2
                    residuals[:, rows[:, 0]] /= identity + diagonal
                else:
                    r_gg = (block * shrinkage[:, None, None]) @ block.swapaxes(1, 2)
                    r_gg += identity * np.eye(rows.shape[1]) - offset * offset.swapaxes(1, 2)
                    residuals[:, rows] = np.linalg.solve(r_gg, residuals[:, rows])
            results.append(residuals)
        return np.concatenate(results)


def _compute_fold_residuals(
    gram: np.ndarray, targets: Targets, weights: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Return the same residuals from explicit folds, for relations that are not a partition."""
    y_true = targets.matrix
    scores = np.tile(weights @ y_true / weights.sum(), (len(penalties), len(y_true), 1))
    for train, test in targets.make_folds(INNER_FOLD_COUNT, 0):
        system = _KernelSystem(gram[np.ix_(train, train)], y_true[train], weights[train], penalties)
        products = gram[np.ix_(test, train)]
        for index, (dual, bias) in enumerate(map(system.solve, penalties)):
            scores[index, test] = products @ dual + bias
    return np.sqrt(weights)[:, None] * (y_true - scores)


def _split_groups_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """For each group size, return the (groups, size) clip indices of the groups of that size."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) in (len(groups), 1):  # with one group, hold out single clips
        return [np.arange(len(groups))[:, None]]
    order = np.argsort(codes, kind="stable")
    return [order[sizes[codes[order]] == size].reshape(-1, size) for size in np.unique(sizes)]
