"""`probegeom predict`: a prediction as a table for people, or as JSON."""

import json
import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from probegeom.cli.arguments import (
    add_new_domain_options,
    as_command,
    as_paragraph,
    new_domain_options,
    repeated,
)
from probegeom.errors import printable
from probegeom.geometry.few_labels.calibration import LEVEL
from probegeom.prediction.ranking import Prediction, predict

SHEET_ROWS = 16


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("study", metavar="STUDY_DIR", help="such as results/latest")
    command.add_argument("path", metavar="FILE", help="text or activations; labels are optional")
    add_new_domain_options(command)
    command.add_argument(
        "--positive-share", type=float, metavar="P", help="of all rows, if known: 0.05 for 5%%"
    )
    command.add_argument("--next", type=int, default=0, metavar="N", help="list N rows to label")
    command.add_argument("--sheet", type=Path, help="write those rows to a sheet: CSV or xlsx")
    command.add_argument("--json", action="store_true", help="print JSON instead of a table")


def main(arguments: Namespace) -> None:
    found = predict(
        arguments.study,
        arguments.path,
        arguments.labels,
        positive_share=arguments.positive_share,
        label_next=arguments.next or (SHEET_ROWS if arguments.sheet else 0),
        label_sheet=arguments.sheet,
        **new_domain_options(arguments, arguments.overrides),
    )
    if arguments.json:
        print(_as_json(found))
    else:
        parts = [*_as_text(found, with_rows=not arguments.sheet), _next_step(found, arguments)]
        print(printable("\n\n".join(parts)))


def _as_json(prediction: Prediction) -> str:
    fields = {
        name: value.astype(object).where(value.notna(), None).to_dict("records")
        if isinstance(value, pd.DataFrame)
        else value
        for name, value in vars(prediction).items()
    }
    return json.dumps(fields, indent=1, allow_nan=False)


def _as_text(prediction: Prediction, *, with_rows: bool) -> list[str]:
    rows = [
        [probe, "unknown", ""]
        if math.isnan(auroc)
        else [probe, f"{auroc:.2f}", "none" if math.isnan(low) else f"{low:.2f} to {high:.2f}"]
        for probe, auroc, low, high in prediction.probes.itertuples(index=False)
    ]
    headers = [f"Probe (layer {prediction.layer})", "AUROC", f"{LEVEL:.0%} interval"]
    parts = [
        as_paragraph(f"Regime: {prediction.regime}. {prediction.basis}"),
        tabulate(rows, headers, disable_numparse=True),
        *(as_paragraph(f"Warning: {warning}") for warning in prediction.warnings),
        *(as_paragraph(f"Note: {note}") for note in prediction.notes),
    ]
    if with_rows and len(prediction.label_next):
        listed = [
            " ".join(" ".join(map(str, row)).split())
            for row in prediction.label_next.filter(["row", "id", "text"]).itertuples(index=False)
        ]
        parts.append("\n  ".join(["Label these rows next (counted from 0):", *listed]))
    return parts


def _next_step(prediction: Prediction, arguments: Namespace) -> str:
    given = [arguments.study, arguments.path, *arguments.overrides]
    given += repeated(arguments, "domain", "model", "base", "slurm")
    flags = arguments.snakemake_flags
    if not arguments.sheet and not prediction.n_labels:
        given += ["--next", arguments.next or SHEET_ROWS, "--sheet", "labels.csv"]
        return (
            f"Next, write a sheet of rows to label:\n{as_command('predict', *given, flags=flags)}"
        )
    to_fill = arguments.sheet if len(prediction.label_next) else None
    labels = ["--labels", sheet] if (sheet := to_fill or arguments.labels) else []
    command = as_command("fit", *given, *labels, "--out", "detector.safetensors", flags=flags)
    if not to_fill:
        return f"Next, adapt a detector to these rows:\n{command}"
    request = (
        f"{arguments.sheet} has {len(prediction.label_next)} rows to label. Fill in its column "
        f"'label' as in the study, where label 1 is {prediction.label_1}, and save it. Then give "
        "it back to this command with --labels, or adapt a detector:"
    )
    return f"{as_paragraph(request)}\n{command}"
