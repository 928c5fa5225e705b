"""What the stages after extraction may take on a cluster, from the size of their arrays."""

from dataclasses import dataclass

from probegeom.pipeline.tasks import Cost

FLOPS = 2e9
# A fit's products with the rows, over its folds, and the float64 copies of them that a stage holds.
PASSES_PER_FIT = 5000
COPIES = 8
SECONDS_PER_PAIR = 2e-4


@dataclass(frozen=True)
class Size:
    """`rows` is by domain, and `n_sites` counts layers times splits."""

    rows: list[int]
    width: int
    n_sites: int
    n_predictors: int

    def probe(self, n_rows: int) -> Cost:
        return Cost(self._megabytes(n_rows), self.n_sites * self._fit_seconds(n_rows))

    def covariance(self, n_rows: int) -> Cost:
        side = min(n_rows, self.width)
        return Cost(self._megabytes(n_rows), self.n_sites * n_rows * self.width * side * 4 / FLOPS)

    def compare(self) -> Cost:
        weights = self._megabytes(len(self.rows) * self.n_sites)
        seconds = sum(self.covariance(n_rows).seconds for n_rows in self.rows)
        pairs = self.report()
        return Cost(
            self._megabytes(max(self.rows)) + weights + pairs.memory_mb, seconds + pairs.seconds
        )

    def pooled(self, max_rows: int) -> Cost:
        memory = self._megabytes(max(max_rows, *self.rows))
        return Cost(memory, len(self.rows) * self.n_sites * self._fit_seconds(max_rows))

    def regress(self) -> Cost:
        # A thousand resamplings of every pair, in a few arrays.
        return Cost(len(self.rows) ** 2 * 1000 * 8 * COPIES / 1e6, self.report().seconds)

    def report(self) -> Cost:
        n_values = len(self.rows) ** 2 * self.n_sites * self.n_predictors
        return Cost(n_values * 8 * 3 / 1e6, n_values * SECONDS_PER_PAIR)

    def _megabytes(self, n_rows: int) -> float:
        return n_rows * self.width * 8 * COPIES / 1e6

    def _fit_seconds(self, n_rows: int) -> float:
        return n_rows * self.width * PASSES_PER_FIT / FLOPS
