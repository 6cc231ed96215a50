"""The principal subspace of a sample, by a randomized range finder."""

import numpy as np
import torch
from sklearn.utils.extmath import randomized_range_finder
from torch import Tensor

MAX_ROWS = 8192  # from which the subspace is estimated


def fit_principal_subspace(rows: Tensor, width: int, seed: int, iterations: int = 1) -> Tensor:
    """Return an orthonormal (at most `width`, channels) basis. `rows` are not centred here."""
    if rows.shape[1] <= width:
        return torch.eye(rows.shape[1])
    sample = rows.numpy()[np.random.default_rng(seed).permutation(len(rows))[:MAX_ROWS]]
    basis = randomized_range_finder(sample.T, size=width, n_iter=iterations, random_state=seed)
    return torch.from_numpy(basis.T).contiguous()
