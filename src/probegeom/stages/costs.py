"""What stages may take on a cluster. The rates are cautious guesses, not measurements."""

import math
from dataclasses import dataclass, replace
from typing import Self

from probegeom.activations.identity import ModelIdentity
from probegeom.activations.settings import ModelSettings
from probegeom.data.domain import Domain
from probegeom.data.padding import TRAINING_WORDS
from probegeom.geometry.probes.window_fits import N_ROUNDS
from probegeom.pipeline.plan import Cost
from probegeom.stages.domains import count_characters

CPU_FLOPS = 5e10
GPU_FLOPS = 2e13
GPU_MEMORY_MB = 80_000
LOAD_MB_PER_SECOND = 100
# Torch itself, a batch, and prepacked weights.
TORCH_MEMORY_MB = 3000
WORKING_ROOM = 1.12
# For each quantised weight: its group's scale and zero, and the embeddings, which are not packed.
SCALE_BITS = 0.5

FLOPS = 1e10
# A fit or a decomposition takes a few products of the size of the Gram matrix's, and a stage holds
# a few copies of its rows in float64.
PRODUCTS_PER_FIT = 4
COPIES = 8
BYTES_PER_ROW, BYTES_PER_CHARACTER = 1000, 8
SECONDS_PER_PAIR = 1e-4
CHARACTERS_PER_TOKEN = 3
# For reading one number of a token's state, from a file system that others use too.
SECONDS_PER_NUMBER = 5e-9


def model_cost(
    identity: ModelIdentity, model: ModelSettings, n_tokens: float, *, depth: int
) -> Cost:
    """For loading `depth` blocks, and running `n_tokens` tokens through them."""
    if model.states:
        return Cost(TORCH_MEMORY_MB, n_tokens * identity.width * SECONDS_PER_NUMBER * depth)
    on_gpu = model.device != "cpu"
    is_half = model.dtype in ("bfloat16", "float16") or (model.dtype == "auto" and on_gpu)
    # The two extra blocks stand for the embeddings.
    is_whole = model.trust_remote_code or identity.base
    share = 1 if is_whole else min((depth + 2) / identity.n_layers, 1)
    n_bytes = (bits + SCALE_BITS) / 8 if (bits := identity.packed_bits) else 2 if is_half else 4
    weights_mb = share * identity.n_parameters * n_bytes / 1e6
    n_gpus = math.ceil(WORKING_ROOM * weights_mb / GPU_MEMORY_MB) if model.device == "auto" else 1
    return Cost(
        memory_mb=TORCH_MEMORY_MB + WORKING_ROOM * weights_mb,
        seconds=2 * share * identity.n_parameters * n_tokens / (GPU_FLOPS if on_gpu else CPU_FLOPS),
        setup_seconds=weights_mb / LOAD_MB_PER_SECOND,
        gpus=n_gpus if on_gpu else 0,
    )


@dataclass(frozen=True)
class Size:
    """Of a point's activations. `rows` is by domain, and `n_sites` counts layers times splits.
    `n_characters` is the length of all the rows' text. If probes read tokens, a row has
    `row_tokens`, and every fit also takes the harmless rows and a padded copy of each row."""

    rows: list[int]
    width: int
    n_sites: int
    n_characters: int
    row_tokens: float = 0
    harmless_rows: int = 0
    harmless_tokens: float = 0

    def with_tokens(self, harmless: Domain | None) -> Self:
        row_tokens = self.n_characters / CHARACTERS_PER_TOKEN / sum(self.rows)
        if not harmless:
            return replace(self, row_tokens=row_tokens)
        return replace(
            self,
            row_tokens=2 * (row_tokens + TRAINING_WORDS),
            harmless_rows=len(harmless.rows),
            harmless_tokens=count_characters(harmless.rows) / CHARACTERS_PER_TOKEN,
        )

    def megabytes(self, n_rows: int) -> float:
        """For the activations of `n_rows`. A job also keeps the text of each domain it has read."""
        texts = sum(self.rows) * BYTES_PER_ROW + self.n_characters * BYTES_PER_CHARACTER
        return (n_rows * self.width * 8 * COPIES + texts) / 1e6

    def fitting(self, n_rows: int, n_fits: int) -> Cost:
        n_numbers = (n_rows * self.row_tokens + self.harmless_tokens) * self.width
        n_rows += self.harmless_rows + n_rows if self.harmless_rows else 0
        n_fits *= N_ROUNDS + 2 if n_numbers else 1
        products = PRODUCTS_PER_FIT * min(n_rows, self.width) * n_rows * self.width
        seconds = n_fits * (products / FLOPS + n_numbers * SECONDS_PER_NUMBER)
        return Cost(self.megabytes(n_rows), seconds)

    def reading(self) -> Cost:
        """For going through the domains one by one, with all probes in memory."""
        memory = self.megabytes(max(self.rows) + len(self.rows) * self.n_sites)
        return Cost(memory, sum(self.fitting(n_rows, self.n_sites).seconds for n_rows in self.rows))

    def pairs(self, n_predictors: int) -> Cost:
        n_values = len(self.rows) ** 2 * self.n_sites * n_predictors
        return Cost(n_values * 8 * 3 / 1e6, n_values * SECONDS_PER_PAIR)
