"""A detector's scores of what a user's own model generates, as it does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from probegeom.activations.generation import Generation, Written
from probegeom.activations.loading import LoadedModel
from probegeom.activations.token_row import TokenRow
from probegeom.detection.detector_file import Combining, DetectorFile, Threshold
from probegeom.detection.text_scores import ScoredTokens
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, Integers
from probegeom.intake.conventions import CHATS, PLAIN_TEXTS
from probegeom.notes import Note, warning


@dataclass(frozen=True)
class _Sequence:
    """`raw_score` is NaN if it has none."""

    written: Written
    token_scores: Floats
    raw_score: float


class Watch:
    """Within its `with` block, each sequence that the model generates adds an entry to `scores`,
    `flagged` and `token_scores`. They are there once that call of `generate` returns."""

    def __init__(
        self,
        file: DetectorFile,
        model: Any,
        tokenizer: Any,
        combining: Combining,
        warn: Callable[[list[Note]], None],
    ) -> None:
        self._file, self._combining, self._warn = file, combining, warn
        self._model, self._tokenizer = model, tokenizer
        self._threshold = file.about.threshold_for(combining)
        loaded = LoadedModel.as_it_is(model)
        reading = file.about.layer, file.probe.directions, file.about.pooled_part
        self._new_generation = partial(Generation, loaded, tokenizer, *reading)
        self._running: Generation | None = None
        self._sequences: list[_Sequence] = []

    def __enter__(self) -> Self:
        # A second detector's watch may be in place already.
        self._replaced = vars(self._model).get("generate")
        self._model.generate = self._watched = partial(self._generate, self._model.generate)
        return self

    def __exit__(self, *_: object) -> None:
        del self._model.generate
        if self._replaced:
            self._model.generate = self._replaced

    @property
    def scores(self) -> Floats:
        """As `Detector.score` gives them. A sequence with nothing to pool has NaN."""
        raw = np.array([one.raw_score for one in self._sequences])
        return raw - self._threshold.allowances(self._lengths) if self._threshold else raw

    @property
    def flagged(self) -> Flags:
        """As `Detector.flag` gives them."""
        return self._calibration().flags(self.scores, self._lengths)

    @property
    def token_scores(self) -> list[pd.DataFrame]:
        """As `Detector.token_scores` gives them."""
        nothing = TokenRow([], {"mean": []})
        return [
            ScoredTokens.of(self._tokenizer, one.written.row or nothing, one.token_scores).table()
            for one in self._sequences
        ]

    def stop(self, input_ids: torch.Tensor, _scores: Any = None, **_: Any) -> torch.Tensor:
        """A stopping criterion for `generate`. It ends a sequence once that is sure to be flagged,
        whatever it would go on to say."""
        threshold, running = self._calibration(), self._running
        if not self._combining.is_maximum:
            raise InputError(
                f"A score by {self._combining} is known only once a sequence has ended. To stop "
                "one, calibrate with aggregate='window' or 'max'."
            )
        if not running:
            raise InputError("Use `stop` in the watched model's generate, within the `with` block.")
        window, n_written = self._combining.window or 1, input_ids.shape[1] - running.n_prompt
        # Finding a sequence's pooled tokens takes time, so it waits for a window that may do.
        newest = running.products[:, -window:].cpu().numpy()
        probe = self._file.probe
        stops = [
            is_open
            and (n_written == 1 or probe.score_best_window(own, window) > threshold.lowest)
            and self._stays_flagged(running.written(index), running.most_new_tokens - n_written + 1)
            for index, (is_open, own) in enumerate(zip(running.are_open(), newest, strict=True))
        ]
        return torch.tensor(stops, device=input_ids.device)

    def _stays_flagged(self, written: Written, n_to_come: int) -> bool:
        """A maximum never falls, but the threshold depends on the final length."""
        threshold, sequence = self._calibration(), self._scored(written)
        if (n_tokens := len(sequence.token_scores)) < (self._combining.window or 1):
            return False
        lengths = np.arange(n_tokens, n_tokens + n_to_come + 1)
        scores = sequence.raw_score - threshold.allowances(lengths)
        flags = threshold.flags(scores, lengths)
        return bool(flags[:2].all() and (flags | threshold.is_uncovered(scores, lengths)).all())

    def _generate(self, generate: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if self._running:
            raise InputError("A watch follows one call of generate at a time. Wait for it to end.")
        self._running = running = self._new_generation()
        try:
            output = running.run(generate, *args, **options)
        finally:
            self._running = None
        is_plain = isinstance(output, torch.Tensor)
        is_given = any(options.get(key) is not None for key in ("cache", "past_key_values"))
        is_shared = is_given or not is_plain or self._model.generate is not self._watched
        running.finish(output if is_plain else output.sequences, is_cache_shared=is_shared)
        new = [self._scored(running.written(index)) for index in range(len(running.ids))]
        self._sequences += new
        self._warn(self._doubts(len(new)))
        return output

    def _scored(self, written: Written) -> _Sequence:
        scores, window = self._file.probe.score_tokens(written.products), self._combining.window
        if not len(scores):
            raw = np.nan
        elif self._combining.is_maximum:
            raw = self._file.probe.score_best_window(written.products, window or 1)
        else:
            raw = scores.mean() if self._combining.aggregate == "mean" else scores[-1]
        return _Sequence(written, scores, float(raw))

    def _doubts(self, n_new: int) -> list[Note]:
        about, scores, notes = self._file.about, self.scores[-n_new:], []
        forms = {CHATS if one.written.is_chat else PLAIN_TEXTS for one in self._sequences[-n_new:]}
        if about.forms and (unknown := forms.difference(about.forms)):
            notes.append(
                f"These sequences are {unknown.pop()}, and the probe was trained on "
                f"{about.forms[0]}. A prompt is a chat if it is in the tokeniser's chat template."
            )
        if count := np.isnan(scores).sum():
            notes.append(
                f"Sequences without a score, which are not flagged: {count:,}. They have no reply "
                "to pool, or are plain texts that start in a cache."
            )
        threshold = self._threshold
        if threshold and (count := threshold.is_uncovered(scores, self._lengths[-n_new:]).sum()):
            notes.append(
                f"Sequences that are neither flagged nor cleared: {count:,}. Calibrate on harmless "
                "rows of their length."
            )
        return list(map(warning, notes))

    @property
    def _lengths(self) -> Integers:
        return np.array([len(one.token_scores) for one in self._sequences], dtype=np.int64)

    def _calibration(self) -> Threshold:
        if not self._threshold:
            raise InputError(
                f"The detector has no threshold for {self._combining}. Set one with `calibrated`."
            )
        return self._threshold
