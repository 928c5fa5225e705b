"""The steering study's work with the model. Each public method writes the stage of its name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probegeom.activations.behaviour import Divergence, TokenPair, continue_greedily, log_odds
from probegeom.activations.loading import load_model
from probegeom.activations.passages import cut_passages
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.activations.shortcuts import keep_memory_between_operations, prepack_weights
from probegeom.activations.tokenizer import load_tokenizer
from probegeom.activations.tokens import tokenize
from probegeom.data.steering.prompts import Contrast
from probegeom.errors import InputError, RowError
from probegeom.files import read_arrays, write_arrays
from probegeom.geometry.arrays import Floats
from probegeom.pipeline.progress import progress_bar
from probegeom.studies.steering import stages
from probegeom.studies.steering.stages import WAYS, Scale, Steer, Vector, read_directions
from probegeom.studies.steering.strength import lengths_at

# The first length that is tried, as a share of the rows' spread.
FIRST_GUESS = 0.3
N_SAMPLES, SAMPLE_TOKENS = 4, 16


class Experiments:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings, self.tokenizer = settings, load_tokenizer(settings)
        self.loaded = load_model(settings, head=True)
        self._batch_tokens = self.loaded.batch_tokens(settings.batch_tokens)
        prepack_weights(self.loaded.model)
        keep_memory_between_operations()

    def steering_vectors(self, stage: Scale, folder: Path) -> None:
        found = read_directions(stage.directions)
        passages = cut_passages(self.tokenizer, stage.text, stage.n_tokens)
        divergence = Divergence(self.loaded, found.layer, passages, batch_tokens=self._batch_tokens)
        rows, vectors, guesses = [], {}, dict.fromkeys(found.kinds, FIRST_GUESS * found.spread)
        with progress_bar("Scaling", len(found.units), "direction") as bar:
            for kind, source, unit in zip(found.kinds, found.sources, found.units, strict=True):
                own = lengths_at(divergence, unit, stage.kl, guesses[kind])
                for kl, length in zip(stage.kl, own, strict=True):
                    rows.append((kind, source, kl, length))
                    if not np.isnan(length):
                        vectors[Vector(kind, source, kl).name] = np.float32(length * unit)
                # Directions of one kind need much the same length.
                guesses[kind] = next((length for length in own if length > 0), guesses[kind])
                bar.update()
        lengths = pd.DataFrame(rows, columns=[*Vector._fields, "length"])
        lengths.to_parquet(folder / stages.LENGTHS_FILE, index=False)
        about = dict(stage.origin, format=stages.FORMAT, layer=found.layer)
        about |= {"dtype": stage.model.dtype, "neutral_tokens": divergence.n_tokens}
        write_arrays(folder / stages.VECTORS_FILE, vectors, about)

    def steer(self, stage: Steer, folder: Path) -> None:
        saved, about = read_arrays(stage.vectors.file(stages.VECTORS_FILE))
        lengths = pd.read_parquet(stage.vectors.file(stages.LENGTHS_FILE)).dropna()
        if lengths.empty:
            raise InputError(
                f"No vector at layer {about['layer']} comes near a KL divergence of study.kl. "
                "Choose values such as 0.05, or set model.dtype=float32."
            )
        vectors = {key: saved[key.name] for key in Vector.all_in(lengths)}
        pairs = {name: list(map(self._tokens, own)) for name, own in stage.sets.items()}
        effects, unsteered = self._effects(stage, about["layer"], vectors, pairs)
        prompts = pd.DataFrame(
            {"prompts": name, "number": number}
            | {"prompt": one.prompt, "positive": one.positive, "negative": one.negative}
            for name, own in stage.sets.items()
            for number, one in enumerate(own, start=1)
        )
        tables = {
            stages.EFFECTS_FILE: effects,
            stages.PROMPTS_FILE: prompts.assign(log_odds=unsteered),
            stages.SAMPLES_FILE: pd.DataFrame(self._samples(stage, about["layer"], vectors, pairs)),
        }
        for file, table in tables.items():
            table.to_parquet(folder / file, index=False)

    def _effects(
        self,
        stage: Steer,
        layer: int,
        vectors: Mapping[Vector, Floats],
        pairs: Mapping[str, Sequence[TokenPair]],
    ) -> tuple[pd.DataFrame, Floats]:
        """The log-odds with each vector added and subtracted, and all prompts' without any."""
        together, rows = defaultdict(list), []
        for key in vectors:
            together[tuple(name for name in pairs if stage.is_tried(key, name))].append(key)
        total = sum(
            2 * len(together[sets]) * len(pairs[name]) for sets in together for name in sets
        )
        measure = partial(log_odds, self.loaded, layer, batch_tokens=self._batch_tokens)
        with progress_bar("Steering", total, "prompt") as bar:
            for sets, keys in together.items():
                places = [(name, index) for name in sets for index in range(len(pairs[name]))]
                signed = np.stack([sign * vectors[key] for key in keys for sign in (1, -1)])
                own = [pairs[name][index] for name, index in places]
                odds = measure(own, signed, progress=lambda done: bar.update(round(done)))
                rows += [
                    (*key, name, index + 1, plus, minus)
                    for key, added, subtracted in zip(keys, odds[::2], odds[1::2], strict=True)
                    for (name, index), plus, minus in zip(places, added, subtracted, strict=True)
                ]
        columns = [*Vector._fields, "prompts", "number", "added", "subtracted"]
        (unsteered,) = measure(list(chain(*pairs.values())), 0 * signed[:1])
        return pd.DataFrame(rows, columns=columns), unsteered

    def _tokens(self, contrast: Contrast) -> TokenPair:
        """Without what a chat's template puts after the reply."""
        prompts = [Prompt(*side.content) for side in contrast.sides]
        try:
            rows = tokenize(self.tokenizer, prompts, max_tokens=self.settings.max_tokens)
        except RowError as error:
            raise InputError(f"A prompt with its continuation {error.problem}") from None
        return TokenPair(*(row.ids[: row.pooled["last"][0] + 1] for row in rows))

    def _samples(
        self,
        stage: Steer,
        layer: int,
        vectors: Mapping[Vector, Floats],
        pairs: Mapping[str, Sequence[TokenPair]],
    ) -> Iterator[dict[str, Any]]:
        """Chosen by a rule, not by how they read: the first prompts of the first sets, under the
        strongest mean difference of the first domain that each is for."""
        places = [(index, name) for name in pairs for index in range(len(pairs[name]))]
        usable = [(index, name) for index, name in places if pairs[name][index].is_steerable]
        differences = [key for key in vectors if key.direction == "mean_difference"]
        for index, name in sorted(usable, key=lambda place: place[0])[:N_SAMPLES]:
            keys = [key for key in differences if stage.homes.get(key.domain, name) == name]
            if key := max(keys, key=lambda key: (key.kl, key.domain in stage.homes), default=None):
                contrast, pair = stage.sets[name][index], pairs[name][index]
                signed = np.outer([-1, 0, 1], vectors[key])
                texts = continue_greedily(
                    self.loaded, self.tokenizer, layer, pair.shared, signed, SAMPLE_TOKENS
                )
                # The model is also given what both continuations start with, as the ( of (A).
                own = self.tokenizer.decode(pair.positive[len(pair.shared) :]).strip()
                lead = contrast.positive.rpartition(own)[0].rstrip() if own else contrast.positive
                shown = {"domain": key.domain, "kl": key.kl, "prompt": contrast.prompt}
                yield shown | {way: lead + text for way, text in zip(WAYS, texts, strict=True)}
