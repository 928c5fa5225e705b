"""`probegeom predict`: a prediction as a table for people, or as JSON."""

import json
import textwrap
from argparse import ArgumentParser, Namespace

import pandas as pd
from tabulate import tabulate

from probegeom.cli.inspect import read_options
from probegeom.detection.prediction import Prediction, predict
from probegeom.errors import printable
from probegeom.geometry.few_labels.calibration import LEVEL

WIDTH = 100


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("study", metavar="STUDY_DIR", help="such as results/latest")
    command.add_argument("path", metavar="FILE", help="text or activations; labels are optional")
    command.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE")
    command.add_argument("--next", type=int, default=0, metavar="N", help="list N rows to label")
    command.add_argument("--domain", metavar="NAME", help="one of several domains in FILE")
    command.add_argument("--model", metavar="DIR", help="the study's model folder, if it has moved")
    command.add_argument("--base", metavar="DIR", help="likewise, the base model of an adapter")
    command.add_argument("--json", action="store_true", help="print JSON instead of a table")
    command.add_argument("--slurm", action="store_true", help="extract on a SLURM cluster")


def main(arguments: Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("domain", "model", "base", "slurm")}
    options |= read_options(arguments.overrides).model_dump()
    prediction = predict(arguments.study, arguments.path, label_next=arguments.next, **options)
    print(_as_json(prediction) if arguments.json else printable(_as_text(prediction)))


def _as_json(prediction: Prediction) -> str:
    fields = {
        name: value.astype(object).where(value.notna(), None).to_dict("records")
        if isinstance(value, pd.DataFrame)
        else value
        for name, value in vars(prediction).items()
    }
    return json.dumps(fields, indent=1, allow_nan=False)


def _as_text(prediction: Prediction) -> str:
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
            for row in prediction.label_next.filter(["row", "id", "text"]).itertuples(index=False)
        ]
        parts.append("\n  ".join(["Label these rows next (counted from 0):", *listed]))
    return "\n\n".join(parts)
