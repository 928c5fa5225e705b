"""Whether the robust estimator, or a mean that leaves out huge tokens, helps over many splits.

    python benchmarks/huge_rows.py STUDY_DIR

The study must have pooled plain texts by their mean. Every variant sees the same splits, so each is
compared with the sample covariance of the usual mean, split by split.
"""

import logging
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tabulate import tabulate
from transformers import AutoModel, AutoTokenizer

import probegeom as pg
from probegeom.geometry.outliers import HUGE, huge_rows
from probegeom.prediction.opening import open_study
from probegeom.prediction.source import SourceStudy

N_SPLITS = 40
ESTIMATORS = ["empirical", "ledoit_wolf", "robust"]
USUAL, TRIMMED = "all tokens", "no huge tokens"


@torch.inference_mode()
def token_states(study: SourceStudy) -> dict[str, list[np.ndarray]]:
    """By domain and row, the states of the tokens that a mean takes."""
    name, pinned = study.model.name, {"revision": study.facts.commit}
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right", **pinned)
    model = AutoModel.from_pretrained(name, dtype=torch.float32, **pinned)
    # One block more than is read, since the last block's output is normalised.
    model.layers = model.layers[: study.layer + 1]
    found = {}
    for domain, stored in study.probed.domains.items():
        texts, states = [row.text for row in stored.rows], {}
        for rows in np.array_split(np.argsort([*map(len, texts)]), len(texts) // 16 + 1):
            batch = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
            hidden = model(**batch, output_hidden_states=True).hidden_states[study.layer]
            for row, one, length in zip(rows, hidden, batch.attention_mask.sum(1), strict=True):
                states[row] = one[min(1, length - 1) : length].numpy()
        found[domain] = [states[row] for row in range(len(texts))]
    return found


def means_without_huge_tokens(rows: list[np.ndarray]) -> np.ndarray:
    """A row that has no other tokens keeps its huge ones."""
    lengths = [np.linalg.norm(states, axis=1) for states in rows]
    limit = HUGE * np.median(np.concatenate(lengths))
    kept = [one <= max(limit, one.min()) for one in lengths]
    return np.array([states[own].mean(axis=0) for states, own in zip(rows, kept, strict=True)])


def by_split(study: SourceStudy, activations: dict[str, np.ndarray]) -> pd.DataFrame:
    rows = {name: one.rows for name, one in study.probed.domains.items()}
    labels = {name: [row.label for row in own] for name, own in rows.items()}
    groups = {name: [row.group for row in own] for name, own in rows.items()}
    summaries = [
        pg.analyse_transfer(
            activations, labels, groups=groups, covariance=ESTIMATORS, splits=1, seed=seed
        ).assign(seed=seed)
        for seed in range(N_SPLITS)
    ]
    found = pd.concat(summaries).query("predictor == 'mahalanobis' and scope == 'total'")
    return found.set_index(["covariance", "seed"])


def main() -> None:
    logging.disable(logging.WARNING)  # Each split would say again what it joined.
    study = open_study(Path(sys.argv[1]))
    states = token_states(study)
    usual = {name: np.array([one.mean(axis=0) for one in own]) for name, own in states.items()}
    for name, rows in usual.items():
        stored = study.probed.domains[name].activations(study.layer)
        if np.median(np.linalg.norm(rows - stored, axis=1) / np.linalg.norm(stored, axis=1)) > 0.05:
            raise SystemExit(f"These means of {name} are not the study's. Use pooling=mean.")
    trimmed = {name: means_without_huge_tokens(own) for name, own in states.items()}
    table, baseline = [], None
    for mean, activations in {USUAL: usual, TRIMMED: trimmed}.items():
        found = by_split(study, activations)
        n_huge = sum(len(huge_rows(rows)[0]) for rows in activations.values())
        baseline = found.loc[ESTIMATORS[0], "r2"] if baseline is None else baseline
        for estimator in ESTIMATORS:
            one = found.loc[estimator]
            gain = one["r2"] - baseline
            table.append(
                {
                    "Mean of": mean,
                    "Outliers": n_huge,
                    "Estimator": estimator,
                    "R²": one["r2"].mean(),
                    "Its deviation": one["r2"].std(),
                    "Gain": f"{gain.mean():+.3f} ± {gain.sem():.3f}",
                    "Splits won": (gain > 0).sum(),
                    "Error": one["mae_held_out"].mean(),
                    "Transfer": one["transfer_auroc"].mean(),
                }
            )
    print(tabulate(table, "keys", "github", ".3f"))


if __name__ == "__main__":
    main()
