"""The stage that loads the model. Its parts are keyed apart, and none depends on the estimator."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from probegeom.activations import head, passages
from probegeom.activations.loading import load_model, load_tokenizer
from probegeom.activations.settings import ModelSettings
from probegeom.activations.words import single_tokens
from probegeom.data.decoding import read_text
from probegeom.errors import InputError
from probegeom.files import write_arrays, write_json
from probegeom.geometry.causal.duality import summarise_states
from probegeom.geometry.causal.output_layer import OutputLayer
from probegeom.geometry.covariance.sample import decompose
from probegeom.hashing import digest
from probegeom.pipeline.jobs import progress_bar
from probegeom.pipeline.tasks import Task
from probegeom.studies.concepts import stored
from probegeom.studies.concepts.settings import MIN_TOKENS_PER_FEATURE


class _Reader:
    """Writes each part. New words alone need only the tokeniser, so the weights load late."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.tokenizer = load_tokenizer(settings)

    @cached_property
    def model(self) -> Any:
        return load_model(self.settings, head=True).model

    def words(self, task: Task, folder: Path) -> None:
        ids = single_tokens(self.tokenizer, task.settings["words"])
        write_json(folder / stored.WORDS_FILE, ids)

    def matrix(self, _task: Task, folder: Path) -> None:
        matrix, bias = head.output_weights(self.model, self.tokenizer)
        if len(matrix) <= matrix.shape[1]:
            raise InputError(
                f"{self.settings.name} has {len(matrix)} tokens in {matrix.shape[1]} dimensions, "
                "too few for a covariance. Choose a model with more tokens than dimensions."
            )
        layer = OutputLayer(matrix, bias, *head.logit_scale_and_cap(self.model))
        stored.write_fields(folder / stored.LAYER_FILE, layer)
        stored.write_fields(folder / stored.SPECTRUM_FILE, decompose(matrix))
        tokens = self.tokenizer.batch_decode([[row] for row in range(len(matrix))])
        write_json(folder / stored.TOKENS_FILE, tokens)

    def contexts(self, task: Task, folder: Path) -> None:
        texts, leading = task.settings["texts"], passages.leading_tokens(self.tokenizer)
        rows = [leading + ids for ids in self.tokenizer(texts, add_special_tokens=False).input_ids]
        found = head.head_states(self.model, rows, batch_tokens=self.settings.batch_tokens)
        last = {row: states[-1].copy() for row, states in found}
        states = np.stack([last[row] for row in range(len(texts))])
        write_arrays(folder / stored.STATES_FILE, {"states": states}, {"texts": texts})

    def text(self, task: Task, folder: Path) -> None:
        settings, model = task.settings, self.model
        width = model.get_output_embeddings().in_features
        wanted = settings["tokens_per_feature"] * width
        with progress_bar("Reading text", wanted, "token") as bar:
            if "text" in settings:
                rows = self._own_passages(task, wanted, MIN_TOKENS_PER_FEATURE * width)
                states = passages.read_passages(
                    model, rows, batch_tokens=self.settings.batch_tokens, progress=bar.update
                )
            else:
                rows, states = passages.sample_passages(
                    model,
                    self.tokenizer,
                    settings["openings"],
                    wanted,
                    seed=settings["seed"],
                    progress=bar.update,
                )
        constant = head.constant_directions(model)
        stored.write_fields(folder / stored.STATISTICS_FILE, summarise_states(states, constant))
        write_json(folder / stored.PASSAGES_FILE, self.tokenizer.batch_decode(rows))
        facts = {
            "is_sampled": "text" not in settings,
            "n_states": len(states),
            "n_states_wanted": wanted,
            "n_constant": constant.shape[1],
            "dtype": str(model.dtype).removeprefix("torch."),
            "device": model.device.type,
        }
        write_json(folder / stored.FACTS_FILE, facts)

    def _own_passages(self, task: Task, wanted: int, least: int) -> list[list[int]]:
        location = task.context["text"]
        text = read_text(Path(location).expanduser())
        if digest(text) != task.settings["text"]:
            raise InputError(f"{location} changed during the run. Run the same command again.")
        rows = passages.cut_passages(self.tokenizer, text, wanted)
        if (found := sum(len(row) - 1 for row in rows)) < least:
            raise InputError(
                f"study.text={location} gives {found} tokens, and this model's covariance needs "
                f"{least} or more. Use a longer text, or leave study.text out."
            )
        return rows


def output_space_stage(tasks: list[Task]) -> None:
    reader = _Reader(ModelSettings(**tasks[0].context["model"]))
    for task in tasks:
        with task.writing() as folder:
            getattr(reader, task.settings["part"])(task, folder)
