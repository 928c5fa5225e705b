"""The library takes torch tensors wherever it takes arrays."""

import numpy as np
import pytest
import torch

import probegeom as pg

CALLS = {
    "fit_probe": lambda X, y: pg.fit_probe(X, y, "mean_difference", groups=X[:, 0]).score(X),
    "covariance": lambda X, y: pg.estimate_covariance(X) @ X[0],
    "rows as a list": lambda X, y: pg.estimate_covariance(list(X)).to_dense(),
    "cosine": lambda X, y: pg.mahalanobis_cosine(X[0], X[1], pg.estimate_covariance(X)),
    "whiten": lambda X, y: pg.whiten(X, pg.estimate_covariance(X)),
    "concept": lambda X, y: pg.concept_direction(X, [(0, 1)]),
    "dimensionality": lambda X, y: pg.feature_dimensionality(X),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
@pytest.mark.parametrize("name", CALLS)
def test_a_narrow_tensor_with_gradients_equals_its_array(name, dtype):
    rows = torch.randn(40, 6, generator=torch.Generator().manual_seed(0)).to(dtype)
    labels = (torch.arange(40) % 2).to(dtype)
    expected = CALLS[name](rows.float().numpy(), labels.float().numpy())
    np.testing.assert_array_equal(CALLS[name](rows.requires_grad_(), labels), expected)
