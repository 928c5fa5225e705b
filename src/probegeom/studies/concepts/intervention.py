"""Steering "king" along a concept, by adding its vector to the model's final states."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probegeom.activations.batching import sorted_batches
from probegeom.activations.checkpoint import load_tokenizer
from probegeom.activations.hidden import FINAL
from probegeom.activations.loading import LoadedModel, load_model
from probegeom.activations.passages import plain_tokens
from probegeom.activations.settings import ModelSettings
from probegeom.activations.steering import SteeredBatch
from probegeom.activations.tokens import single_tokens
from probegeom.files import read_json
from probegeom.geometry.arrays import Floats
from probegeom.studies.concepts import stored
from probegeom.studies.concepts.settings import TESTED_WORDS
from probegeom.studies.concepts.stages import Intervene

ALPHAS = [step / 10 for step in range(9)]
N_TOP_TOKENS = 5


class Intervention:
    """The weights load late, since a model may have no vector to add."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings, self.tokenizer = settings, load_tokenizer(settings)

    @cached_property
    def loaded(self) -> LoadedModel:
        return load_model(self.settings, head=True)

    def write(self, stage: Intervene, folder: Path) -> None:
        """Each prompt's path in log-odds against "king", and the first one's likeliest tokens."""
        vectors = stored.Results.read(stage.experiments).vectors
        tokens = read_json(stage.matrix.file(stored.TOKENS_FILE))
        ids = single_tokens(self.tokenizer, TESTED_WORDS)
        paths: list[dict[str, Any]] = []
        tops = []
        for name, alpha, logits in self._logits(stage.prompts, vectors, len(tokens)):
            king, queen, capitalised = (ids[word] for word in TESTED_WORDS)
            paths += [
                {"concept": name, "alpha": alpha, "prompt": prompt}
                | {"queen_log_odds": row[queen] - row[king]}
                | {"upper_log_odds": row[capitalised] - row[king]}
                | {"top_token": tokens[row.argmax()].strip()}
                for prompt, row in zip(stage.prompts, logits, strict=True)
            ]
            best = [tokens[row] for row in np.argsort(-logits[0])[:N_TOP_TOKENS]]
            shown = " · ".join(token.strip() or repr(token) for token in best)
            tops.append(
                {"concept": name, "alpha": alpha, "prompt": stage.prompts[0], "tokens": shown}
            )
        pd.DataFrame(paths).to_parquet(folder / stored.PATHS_FILE, index=False)
        pd.DataFrame(tops).to_parquet(folder / stored.TOP_TOKENS_FILE, index=False)

    def _logits(
        self, prompts: Sequence[str], vectors: pd.DataFrame, n_tokens: int
    ) -> Iterator[tuple[str, float, Floats]]:
        """(prompt, token) for each concept and α, without the tokens that pad the vocabulary."""
        if vectors.empty:
            return
        rows, batches = plain_tokens(self.tokenizer, prompts), []
        for batch in sorted_batches(rows, batch_tokens=self.settings.batch_tokens):
            last = [slots[len(rows[row]) - 1] for row, slots in batch.slots.items()]
            batches.append((list(batch.slots), SteeredBatch(self.loaded, FINAL, batch, last)))
        for name, vector in vectors.items():
            for alpha in ALPHAS:
                logits = np.empty((len(rows), n_tokens))
                for places, steered in batches:
                    logits[places] = (
                        steered.logits(alpha * vector.to_numpy())[:, :n_tokens].cpu().numpy()
                    )
                yield str(name), alpha, logits
