methods: # The estimators to compare. The first leads the report.
  [empirical, ledoit_wolf, oas, shrunk, diagonal, low_rank, nonlinear, robust]
