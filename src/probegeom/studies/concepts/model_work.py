"""The concepts study's work with the model: reading its output space, and steering "king"."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probegeom.activations import head, passages
from probegeom.activations.batching import sorted_batches
from probegeom.activations.devices import input_device
from probegeom.activations.hidden import FINAL
from probegeom.activations.loading import LoadedModel, load_model
from probegeom.activations.settings import ModelSettings
from probegeom.activations.steering import SteeredBatch
from probegeom.activations.tokenizer import load_tokenizer
from probegeom.activations.tokens import single_tokens
from probegeom.data.decoding import read_text
from probegeom.errors import InputError
from probegeom.files import read_json, write_arrays, write_fields, write_json
from probegeom.geometry.arrays import Floats
from probegeom.geometry.causal.duality import summarise_states
from probegeom.geometry.causal.output_layer import OutputLayer
from probegeom.geometry.covariance.sample import decompose
from probegeom.hashing import digest
from probegeom.pipeline.progress import progress_bar
from probegeom.studies.concepts import stored
from probegeom.studies.concepts.plan import MIN_TOKENS_PER_FEATURE
from probegeom.studies.concepts.stages import Intervene, ReadPart
from probegeom.studies.concepts.steering import TESTED_WORDS

ALPHAS = [step / 10 for step in range(9)]
N_TOP_TOKENS = 5


class ModelWork:
    """Each public method writes the part or stage of its name. The weights load late: new words
    need only the tokeniser, and a model may have no vector to add."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings, self.tokenizer = settings, load_tokenizer(settings)

    @cached_property
    def loaded(self) -> LoadedModel:
        return load_model(self.settings, head=True)

    @cached_property
    def _batch_tokens(self) -> int:
        return self.loaded.batch_tokens(self.settings.batch_tokens)

    def words(self, part: ReadPart, folder: Path) -> None:
        ids = single_tokens(self.tokenizer, part.words or [])
        write_json(folder / stored.WORDS_FILE, ids)

    def matrix(self, _part: ReadPart, folder: Path) -> None:
        matrix, bias = head.output_weights(self.loaded.model, self.tokenizer)
        if len(matrix) <= matrix.shape[1]:
            raise InputError(
                f"{self.settings.name} has {len(matrix)} tokens in {matrix.shape[1]} dimensions, "
                "too few for a covariance. Choose a model with more tokens than dimensions."
            )
        layer = OutputLayer(matrix, bias, *head.logit_scale_and_cap(self.loaded.model))
        write_fields(folder / stored.LAYER_FILE, vars(layer))
        write_fields(folder / stored.SPECTRUM_FILE, vars(decompose(matrix)))
        tokens = self.tokenizer.batch_decode([[row] for row in range(len(matrix))])
        write_json(folder / stored.TOKENS_FILE, tokens)

    def contexts(self, part: ReadPart, folder: Path) -> None:
        rows = passages.plain_tokens(self.tokenizer, texts := part.texts or [])
        found = head.head_states(self.loaded.model, rows, batch_tokens=self._batch_tokens)
        last = {row: states[-1].copy() for row, states in found}
        states = np.stack([last[row] for row in range(len(texts))])
        write_arrays(folder / stored.STATES_FILE, {"states": states}, {"texts": texts})

    def text(self, part: ReadPart, folder: Path) -> None:
        model = self.loaded.model
        width = model.get_output_embeddings().in_features
        wanted = (part.tokens_per_feature or 0) * width
        with progress_bar("Reading text", wanted, "token") as bar:
            if part.text:
                rows = self._own_passages(part, wanted, MIN_TOKENS_PER_FEATURE * width)
                states = passages.read_passages(
                    model, rows, batch_tokens=self._batch_tokens, progress=bar.update
                )
            else:
                openings, seed = part.openings or [], part.seed or 0
                rows, states = passages.sample_passages(
                    model, self.tokenizer, openings, wanted, seed=seed, progress=bar.update
                )
        constant = head.constant_directions(model)
        write_fields(folder / stored.STATISTICS_FILE, vars(summarise_states(states, constant)))
        write_json(folder / stored.PASSAGES_FILE, self.tokenizer.batch_decode(rows))
        facts = stored.TextFacts(
            is_sampled=not part.text,
            n_states=len(states),
            n_states_wanted=wanted,
            n_constant=constant.shape[1],
            dtype=str(model.dtype).removeprefix("torch."),
            device=input_device(model).type,
        )
        write_json(folder / stored.FACTS_FILE, vars(facts))

    def intervene(self, stage: Intervene, folder: Path) -> None:
        """Each prompt's path in log-odds against "king", and the first one's likeliest tokens."""
        vectors = stored.Results.read(stage.experiments).vectors
        tokens = read_json(stage.matrix.file(stored.TOKENS_FILE))
        ids = single_tokens(self.tokenizer, TESTED_WORDS)
        paths: list[dict[str, Any]] = []
        tops = []
        for name, alpha, logits in self._logits(stage.prompts, vectors, len(tokens)):
            king, queen, capitalised = (ids[word] for word in TESTED_WORDS)
            step = {"concept": name, "alpha": alpha}
            paths += [
                step
                | {"prompt": prompt, "queen_log_odds": row[queen] - row[king]}
                | {"upper_log_odds": row[capitalised] - row[king]}
                | {"top_token": tokens[row.argmax()].strip()}
                for prompt, row in zip(stage.prompts, logits, strict=True)
            ]
            best = [tokens[row] for row in np.argsort(-logits[0])[:N_TOP_TOKENS]]
            shown = " · ".join(token.strip() or repr(token) for token in best)
            tops.append(step | {"prompt": stage.prompts[0], "tokens": shown})
        pd.DataFrame(paths).to_parquet(folder / stored.PATHS_FILE, index=False)
        pd.DataFrame(tops).to_parquet(folder / stored.TOP_TOKENS_FILE, index=False)

    def _logits(
        self, prompts: Sequence[str], vectors: pd.DataFrame, n_tokens: int
    ) -> Iterator[tuple[str, float, Floats]]:
        """(prompt, token) for each concept and α, without the tokens that pad the vocabulary."""
        if vectors.empty:
            return
        rows, batches = passages.plain_tokens(self.tokenizer, prompts), []
        for batch in sorted_batches(rows, batch_tokens=self._batch_tokens):
            last = [slots[len(rows[row]) - 1] for row, slots in batch.slots.items()]
            batches.append((list(batch.slots), SteeredBatch(self.loaded, FINAL, batch, last)))
        for name, vector in vectors.items():
            for alpha in ALPHAS:
                logits = np.empty((len(rows), n_tokens))
                for places, steered in batches:
                    found = steered.logits(alpha * vector.to_numpy())
                    logits[places] = found[:, :n_tokens].cpu().numpy()
                yield str(name), alpha, logits

    def _own_passages(self, part: ReadPart, wanted: int, least: int) -> list[list[int]]:
        location = str(part.text_file)
        text = read_text(Path(location).expanduser())
        if digest(text) != part.text:
            raise InputError(f"{location} changed during the run. Run the same command again.")
        rows = passages.cut_passages(self.tokenizer, text, wanted)
        if (found := sum(len(row) - 1 for row in rows)) < least:
            raise InputError(
                f"study.text={location} gives {found} tokens, and this model's covariance needs "
                f"{least} or more. Use a longer text, or leave study.text out."
            )
        return rows
