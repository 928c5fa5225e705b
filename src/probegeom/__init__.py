"""Probe transfer and the geometry of neural representations.

The names here are the library's whole public surface. Each loads on first use, so that importing
the package costs nothing and only `extract` brings in torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probegeom.activations.extraction import extract
    from probegeom.geometry.covariance import Covariance
    from probegeom.geometry.estimators import estimate_covariance
    from probegeom.geometry.similarity import mahalanobis_cosine

__all__ = ["Covariance", "estimate_covariance", "extract", "mahalanobis_cosine"]

_HOMES = {
    "Covariance": "geometry.covariance",
    "estimate_covariance": "geometry.estimators",
    "extract": "activations.extraction",
    "mahalanobis_cosine": "geometry.similarity",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Hidden from type checkers, which would let any name through.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'probegeom' has no attribute '{name}'")
        return getattr(import_module(f"probegeom.{_HOMES[name]}"), name)
