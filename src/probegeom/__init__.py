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
    from probegeom.errors import InputError
    from probegeom.geometry.causal import (
        causal_cosine,
        causal_inner_product,
        concept_direction,
        steering_vector,
        whiten,
    )
    from probegeom.geometry.covariance import Covariance
    from probegeom.geometry.dimensionality import feature_dimensionality
    from probegeom.geometry.estimators import estimate_covariance
    from probegeom.geometry.linear import Probe
    from probegeom.geometry.similarity import mahalanobis_cosine
    from probegeom.geometry.sparse_features import SparseFeatures
    from probegeom.geometry.toy_training import train_toy_models
    from probegeom.studies.prediction.predicting import predict
    from probegeom.studies.probe_files import load_probes
    from probegeom.studies.transfer.in_memory import analyse_transfer, fit_probe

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
    "Covariance": "geometry.covariance",
    "Domain": "data.domain",
    "InputError": "errors",
    "Probe": "geometry.linear",
    "SparseFeatures": "geometry.sparse_features",
    "analyse_transfer": "studies.transfer.in_memory",
    "causal_cosine": "geometry.causal",
    "causal_inner_product": "geometry.causal",
    "concept_direction": "geometry.causal",
    "estimate_covariance": "geometry.estimators",
    "extract": "activations.extraction",
    "feature_dimensionality": "geometry.dimensionality",
    "fit_probe": "studies.transfer.in_memory",
    "load_probes": "studies.probe_files",
    "mahalanobis_cosine": "geometry.similarity",
    "predict": "studies.prediction.predicting",
    "read_domain": "data.reading.single",
    "steering_vector": "geometry.causal",
    "train_toy_models": "geometry.toy_training",
    "whiten": "geometry.causal",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Hidden from type checkers, which would let any name through.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'probegeom' has no attribute '{name}'")
        return getattr(import_module(f"probegeom.{_HOMES[name]}"), name)
