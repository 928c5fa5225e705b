"""A prediction as a table for people, or as JSON."""

import json
import textwrap

import pandas as pd
from tabulate import tabulate

from probegeom.geometry.few_labels.calibration import LEVEL
from probegeom.studies.prediction.predicting import Prediction

WIDTH = 100


def as_json(prediction: Prediction) -> str:
    fields = {
        name: value.to_dict("records") if isinstance(value, pd.DataFrame) else value
        for name, value in vars(prediction).items()
    }
    return json.dumps(fields, indent=1, allow_nan=False)


def as_text(prediction: Prediction) -> str:
    rows = [
        [probe, f"{auroc:.2f}", f"{low:.2f} to {high:.2f}"]
        for probe, auroc, low, high in prediction.probes.itertuples(index=False)
    ]
    headers = [f"Probe (layer {prediction.layer})", "AUROC", f"{LEVEL:.0%} interval"]
    parts = [
        textwrap.fill(f"Regime: {prediction.regime}. {prediction.basis}", WIDTH),
        tabulate(rows, headers, disable_numparse=True),
        *(textwrap.fill(f"Warning: {warning}", WIDTH) for warning in prediction.warnings),
    ]
    if len(prediction.label_next):
        listed = [
            " ".join(" ".join(map(str, row)).split())
            for row in prediction.label_next.itertuples(index=False)
        ]
        parts.append("\n  ".join(["Label these rows next (counted from 0):", *listed]))
    return "\n\n".join(parts)
