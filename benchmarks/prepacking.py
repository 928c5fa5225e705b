"""Extraction in float32 with prepacked weights, against the same model without."""

import time
from unittest import mock

import numpy as np

from probegeom.activations import loading
from probegeom.activations.extractor import Extractor
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.data.builtin.catalogue import builtin_domain

MODEL = ModelSettings(name="HuggingFaceTB/SmolLM2-360M-Instruct", dtype="float32", device="cpu")
LAYER, ROUNDS = 22, 3


def main() -> None:
    prompts = [Prompt(row.text) for row in builtin_domain("cities").rows[:300]]
    prepacked, plain = Extractor(MODEL, [LAYER]), Extractor(MODEL, [LAYER])
    _ = prepacked.loaded
    with mock.patch.object(loading, "prepack_weights"):
        _ = plain.loaded
    seconds, states = {prepacked: np.inf, plain: np.inf}, {}
    for extractor in [prepacked, plain] * ROUNDS:
        started = time.perf_counter()
        states[extractor] = extractor.pool(prompts, "last")[LAYER]
        seconds[extractor] = min(seconds[extractor], time.perf_counter() - started)
    difference = np.linalg.norm(states[prepacked] - states[plain]) / np.linalg.norm(states[plain])
    print(
        f"Prepacked: {seconds[prepacked]:.1f} s, and {seconds[plain]:.1f} s without: a ratio of "
        f"{seconds[plain] / seconds[prepacked]:.2f}; they differ by {difference:.0e}."
    )


if __name__ == "__main__":
    main()
