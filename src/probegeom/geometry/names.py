"""The names of methods, apart from the methods, so that settings can be checked cheaply."""

from typing import Literal

ProbeKind = Literal["logistic", "lda", "mean_difference", "ridge"]
Estimator = Literal[
    "empirical", "ledoit_wolf", "oas", "shrunk", "diagonal", "low_rank", "nonlinear"
]
Scope = Literal["total", "within"]

# The kernel must stay clear of zero, which takes 12 degrees of freedom.
NONLINEAR_MIN_DEGREES = 12
