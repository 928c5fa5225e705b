"""The file of a domain's probes, which is meant to be used outside probegeom too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probegeom.files import Arrays, write_arrays
from probegeom.geometry.probes import Probe

FORMAT = 1


def write_probes(
    path: Path, probes: Mapping[int, Probe], about: Mapping[str, Any], extra: Arrays
) -> None:
    """`probes` by layer, with the model, commit and pooling in `about`."""
    arrays: dict[str, Any] = dict(extra)
    for layer, probe in probes.items():
        arrays |= {f"layer{layer}.weights": probe.weights, f"layer{layer}.bias": probe.bias}
    write_arrays(path, arrays, {"format": FORMAT, **about})
