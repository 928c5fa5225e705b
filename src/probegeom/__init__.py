"""Probe transfer and the geometry of neural representations.

The names here are the library's whole public surface. Each loads on first use, so that importing
the package costs nothing and only `extract` brings in torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probegeom.activations.extraction import extract
    from probegeom.data.domain import Domain
    from probegeom.data.reading.single import read_domain
    from probegeom.detection.prediction import predict
    from probegeom.errors import InputError
    from probegeom.geometry.causal.inner_product import (
        causal_cosine,
        causal_inner_product,
        concept_direction,
        steering_vector,
        whiten,
    )
    from probegeom.geometry.covariance.estimators import estimate_covariance
    from probegeom.geometry.covariance.factored import Covariance
    from probegeom.geometry.probes.linear import Probe
    from probegeom.geometry.probes.similarity import mahalanobis_cosine
    from probegeom.geometry.toy_models.dimensionality import feature_dimensionality
    from probegeom.geometry.toy_models.model import SparseFeatures
    from probegeom.geometry.toy_models.training import train_toy_models
    from probegeom.probing.in_memory import analyse_transfer, fit_probe
    from probegeom.stages.probe_files import load_probes

__all__ = [
    "Covariance",
    "Domain",
    "InputError",
    "Probe",
    "SparseFeatures",
    "analyse_transfer",
    "causal_cosine",
    "causal_inner_product",
    "concept_direction",
    "estimate_covariance",
    "extract",
    "feature_dimensionality",
    "fit_probe",
    "load_probes",
    "mahalanobis_cosine",
    "predict",
    "read_domain",
    "steering_vector",
    "train_toy_models",
    "whiten",
]

_HOMES = {
    "Covariance": "geometry.covariance.factored",
    "Domain": "data.domain",
    "InputError": "errors",
    "Probe": "geometry.probes.linear",
    "SparseFeatures": "geometry.toy_models.model",
    "analyse_transfer": "probing.in_memory",
    "causal_cosine": "geometry.causal.inner_product",
    "causal_inner_product": "geometry.causal.inner_product",
    "concept_direction": "geometry.causal.inner_product",
    "estimate_covariance": "geometry.covariance.estimators",
    "extract": "activations.extraction",
    "feature_dimensionality": "geometry.toy_models.dimensionality",
    "fit_probe": "probing.in_memory",
    "load_probes": "stages.probe_files",
    "mahalanobis_cosine": "geometry.probes.similarity",
    "predict": "detection.prediction",
    "read_domain": "data.reading.single",
    "steering_vector": "geometry.causal.inner_product",
    "train_toy_models": "geometry.toy_models.training",
    "whiten": "geometry.causal.inner_product",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Hidden from type checkers, which would let any name through.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'probegeom' has no attribute '{name}'")
        return getattr(import_module(f"probegeom.{_HOMES[name]}"), name)
