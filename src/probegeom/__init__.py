"""Probe transfer and the geometry of neural representations.

The names here are the library's whole public surface. Each loads on first use, so that importing
the package costs nothing and only `extract` brings in torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probegeom.geometry.covariance import Covariance
    from probegeom.data.domain import Domain
    from probegeom.errors import InputError
    from probegeom.geometry.linear import Probe
    from probegeom.studies.transfer.in_memory import analyse_transfer
    from probegeom.geometry.causal import causal_cosine
    from probegeom.geometry.causal import causal_inner_product
    from probegeom.geometry.causal import concept_direction
    from probegeom.geometry.estimators import estimate_covariance
    from probegeom.activations.extraction import extract
    from probegeom.studies.transfer.in_memory import fit_probe
    from probegeom.studies.probe_files import load_probes
    from probegeom.geometry.similarity import mahalanobis_cosine
    from probegeom.data.reading.single import read_domain
    from probegeom.geometry.causal import steering_vector
    from probegeom.geometry.causal import whiten

__all__ = ["Covariance", "Domain", "InputError", "Probe", "analyse_transfer", "causal_cosine", "causal_inner_product", "concept_direction", "estimate_covariance", "extract", "fit_probe", "load_probes", "mahalanobis_cosine", "read_domain", "steering_vector", "whiten"]

_HOMES = {
    "Covariance": "geometry.covariance",
    "Domain": "data.domain",
    "InputError": "errors",
    "Probe": "geometry.linear",
    "analyse_transfer": "studies.transfer.in_memory",
    "causal_cosine": "geometry.causal",
    "causal_inner_product": "geometry.causal",
    "concept_direction": "geometry.causal",
    "estimate_covariance": "geometry.estimators",
    "extract": "activations.extraction",
    "fit_probe": "studies.transfer.in_memory",
    "load_probes": "studies.probe_files",
    "mahalanobis_cosine": "geometry.similarity",
    "read_domain": "data.reading.single",
    "steering_vector": "geometry.causal",
    "whiten": "geometry.causal",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Hidden from type checkers, which would let any name through.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'probegeom' has no attribute '{name}'")
        return getattr(import_module(f"probegeom.{_HOMES[name]}"), name)
