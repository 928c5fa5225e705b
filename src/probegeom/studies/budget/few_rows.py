"""R² when the target's covariance comes from a few rows, which is where shrinkage shows."""

from itertools import product
from pathlib import Path

import numpy as np

from probegeom.files import write_json
from probegeom.geometry.probes.regression import r2_among
from probegeom.geometry.probes.scores import auroc
from probegeom.pipeline.plan import Cost
from probegeom.probing.settings import EstimatorSettings
from probegeom.stages.probe import AcrossDomains
from probegeom.studies.budget.few_labels import FOUND_FILE

ROW_COUNTS = (4, 8, 16, 32, 64, 128)
DRAWS_PER_SPLIT = 4


class FewRows(AcrossDomains, name="few_rows", version=2):
    """The probes keep all their training rows; only the total covariance has few. An estimator is
    left out where it is undefined for any target."""

    covariance: EstimatorSettings

    def cost(self) -> Cost:
        return self.size.reading()

    def write(self, folder: Path) -> None:
        at, methods = self.probed.at_headline(), list(dict.fromkeys(self.covariance.methods))
        fewest = min(int(split.fit.sum()) for own in at.labels for split in own.splits)
        counts = [count for count in ROW_COUNTS if count <= fewest]
        n_splits, n_domains = at.probes.shape
        measured = np.empty((n_splits, DRAWS_PER_SPLIT, n_domains, n_domains))
        values = np.full((len(counts), len(methods), *measured.shape), np.nan)
        for target, own in enumerate(at.labels):
            rows = at.activations(target)
            for k, (split, probes) in enumerate(zip(own.splits, at.probes, strict=True)):
                scores = probes.ranking_scores(rows[split.evaluation])
                measured[k, :, :, target] = auroc(scores, own.positive[split.evaluation])
                for draw, (c, count) in product(range(DRAWS_PER_SPLIT), enumerate(counts)):
                    rng = np.random.default_rng([at.seed, target, k, draw])
                    seen = rows[rng.permutation(np.flatnonzero(split.fit))[:count]]
                    for m, cov in enumerate(self.covariance.each_estimate(seen, None).values()):
                        if cov is not None:
                            values[c, m, k, draw, :, target] = probes.cosines_to(target, cov)
        shape, every_pair = (-1, n_domains, n_domains), np.ones((n_domains, n_domains), dtype=bool)
        defined, found = ~np.isnan(values).all(axis=4).any(axis=(2, 3, 4)), []
        for c, m in np.argwhere(defined):
            r2 = r2_among(values[c, m].reshape(shape), measured.reshape(shape), every_pair)
            found.append({"rows": counts[c], "covariance": methods[m], "r2": r2})
        write_json(folder / FOUND_FILE, found)
