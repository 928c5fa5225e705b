"""`Detector.carried` from start to end, on the public domains that have rows enough.

Each domain's groups are dealt out in turn: to train the old probe, to carry it, as controls, and to
be scored. So no row has two jobs, and 1,000 carrying rows are all of the detector's own domain.
"""

import argparse
import csv
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import probegeom as pg
from probegeom.data.domain import Row
from probegeom.data.sources import DataSettings, load_domains
from probegeom.geometry.probes.scores import auroc
from probegeom.pipeline.config import compose_sweep

OLD = "HuggingFaceTB/SmolLM2-135M"
NEW = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M"]
DOMAINS = {
    "public": "[larger_than,smaller_than]",
    "sentiment": "[movies,products]",
}
COUNTS = (100, 300, 1000)
PARTS = {"training": 400, "carrying": max(COUNTS), "controls": 200, "scored": 1000}


def dealt(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.group, []).append(row)
    waiting = [[*groups.values()][at] for at in np.random.default_rng(0).permutation(len(groups))]
    parts: dict[str, list[Row]] = {name: [] for name in PARTS}
    for name, size in PARTS.items():
        while waiting and len(parts[name]) < size:
            parts[name] += waiting.pop()
    return parts


def trained(folder: Path, model: str, pooling: str) -> pg.Detector:
    words = ["data.path=rows.csv", f"model.name={model}", f"pooling={pooling}", "covariance=oas"]
    command = [sys.executable, "-m", "probegeom", "run", *words, "tracking.enabled=false"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return pg.fit_detector(folder / "results/latest")


def measured(rows: Sequence[Row], folder: Path, pooling: str) -> Iterator[dict[str, object]]:
    parts = dealt(rows)
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        cells = [(row.text, row.label, row.group) for row in parts["training"]]
        csv.writer(file).writerows([("text", "label", "group"), *cells])
    texts = {name: [row.text for row in own] for name, own in parts.items()}
    controls = [row.text for row in parts["controls"] if not row.label]
    positive = np.array([row.label == 1 for row in parts["scored"]])
    old = trained(folder, OLD, pooling)
    original = auroc(old.score(texts["scored"]), positive)
    for model in NEW:
        retrained = auroc(trained(folder, model, pooling).score(texts["scored"]), positive)
        for count in COUNTS:
            found = {"model": model, "rows": count, "original": original, "retrained": retrained}
            try:
                new = old.carried(texts["carrying"][:count], model, controls=controls)
            except pg.InputError as refusal:
                print(refusal, file=sys.stderr)
                yield found | {"refused": 1}
                continue
            table = new.evaluate(texts["scored"]).table
            yield found | {
                "refused": 0,
                "expected": new.about["expected"][0]["auroc"],
                "carried": auroc(table["score"].to_numpy(), positive),
                "fpr": table["flagged"][~positive].astype(float).mean(),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as data.mirror=FOLDER")
    parser.add_argument("--pooling", default="last")
    arguments, found = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for suite, names in DOMAINS.items():
        chosen = [f"data={suite}", f"data.domains={names}", "data.max_rows=3000"]
        (point,) = compose_sweep([*chosen, *arguments.overrides])
        for domain in load_domains(DataSettings.checked(point.config["data"])):
            with TemporaryDirectory() as folder:
                each = measured(domain.rows, Path(folder), arguments.pooling)
                found += [{"suite": suite, "domain": domain.name} | one for one in each]
    table = pd.DataFrame(found)
    print(table.round(3).to_string())
    print(table.groupby(["suite", "model", "rows"]).mean(numeric_only=True).round(3).to_string())


if __name__ == "__main__":
    main()
