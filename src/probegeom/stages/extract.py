"""The stage that runs one model over all the domains that still lack activations."""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from probegeom.activations.prompts import Prompt
from probegeom.activations.served import read_requests, requests_digest
from probegeom.activations.settings import TOKEN_POOLINGS, AnyPooling, ModelSettings, state_pooling
from probegeom.activations.token_row import Pooling
from probegeom.errors import naming_model
from probegeom.files import write_arrays
from probegeom.hashing import digest
from probegeom.migration.activations import key_marks
from probegeom.pipeline.plan import Plan, Stage, Task, Unkeyed
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.store import PARTIAL_PREFIX, Stored
from probegeom.stages.costs import CHARACTERS_PER_TOKEN, model_cost
from probegeom.stages.domains import (
    ACTIVATIONS_FILE,
    PlannedDomain,
    StoredDomain,
    naming_rows,
    read_rows,
)
from probegeom.stages.models import pinned_model, plan_fetch
from probegeom.stages.token_files import TOKENS_FILE, TokenWriter

if TYPE_CHECKING:  # These bring in torch, which planning must not load.
    from probegeom.activations.extractor import Extractor
    from probegeom.activations.token_row import TokenRow

COPIES_OF_ARRAY = 3
Kept = Literal[Pooling, "tokens"]


class Extract(Stage, name="extract", version=1, folder="activations"):
    """One domain at one layer. `texts`, a named `chat_template` and vLLM's `states` are digests:
    labels play no part, and may be corrected. `marks` part its key from that of a wrong output that
    a store may hold. Under the `pooling` "tokens", each token's state is kept beside the mean."""

    commit: str
    pooling: Kept
    texts: str
    layer: int
    quantisation: str | None
    chat_template: str | None
    states: str | None
    model: Unkeyed[ModelSettings]
    domain: Unkeyed[str]
    waits_for: Unkeyed[dict[str, Stored]]
    shard: Unkeyed[int]
    marks: Unkeyed[list[str]]

    def settings(self) -> dict[str, Any]:
        numerics = {"dtype", "max_tokens", "prefix_tree", "trust_remote_code"}
        # Batch sizes differ only by rounding, but single rows are the remedy for inexact batching.
        unbatched = {"unbatched": True} if self.model.batch_tokens == 1 else {}
        marks = dict.fromkeys(self.marks, True)
        return self.model.model_dump(include=numerics) | unbatched | super().settings() | marks

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.waits_for

    def batch(self) -> str:
        return f"{self.model!r} {self.shard}"

    @classmethod
    def run(cls, tasks: Sequence[Task[Self]]) -> None:
        """Each domain is batched alone and stored at once: its numbers do not depend on the others,
        and an interrupted job keeps it."""
        from probegeom.activations.served_states import open_extractor

        model, by_texts = tasks[0].stage.model, defaultdict(list)
        for task in tasks:
            by_texts[task.stage.texts].append(task)
        with naming_model(model.name):
            extractor = open_extractor(model, [task.stage.layer for task in tasks])
            # A row that cannot be used should fail before the model loads, not hours later. The
            # tokens wait as bytes, which take far less memory than Python's integers.
            n_rows, waiting = 0, []
            for alike in by_texts.values():
                rows = read_rows(alike[0].stage.waits_for["rows"])
                prompts = {index: Prompt(*row.content) for index, row in enumerate(rows)}
                poolings = {state_pooling(task.stage.pooling) for task in alike}
                with naming_rows(alike[0].stage.domain, rows):
                    tokenised = extractor.tokenize(prompts, poolings=poolings)
                waiting.append((alike, pickle.dumps(tokenised)))
                n_rows += len(rows)
            extractor.load()
            with progress_bar("Extracting", n_rows, "row") as progress:
                for alike, tokens in waiting:
                    _extract_domain(extractor, alike, pickle.loads(tokens), progress.update)


def plan_layers(
    plan: Plan,
    settings: ModelSettings,
    layers: list[int],
    pooling: AnyPooling,
    planned: PlannedDomain,
    index: int,
) -> StoredDomain:
    """The activations of the domain at place `index`, which decides its shard."""
    identity, model = pinned_model(plan, settings)
    name, n_tokens = planned.domain.name, planned.n_characters / CHARACTERS_PER_TOKEN
    # The layers share one pass.
    cost = model_cost(identity, model, n_tokens / len(layers), depth=max(layers))
    array_mb = len(planned.domain.rows) * identity.width * 4 * COPIES_OF_ARRAY / 1e6
    states = None
    if paths := model.states:
        saved = sorted(model.state_layers or layers)
        model = model.model_copy(update={"state_layers": saved})
        content = plan.once(("states", *paths), lambda: requests_digest(read_requests(paths)))
        states = digest([content, saved])
    with naming_rows(name, planned.domain.rows):
        marks_at = key_marks(plan, identity, model, planned.domain, planned.texts_digest)
    kept: Kept = "tokens" if pooling in TOKEN_POOLINGS else state_pooling(pooling)
    has_chats = any(row.messages for row in planned.domain.rows)
    template = digest(model.chat_template) if model.chat_template and has_chats else None
    outputs = {}
    for layer in layers:
        stage = Extract(
            commit=identity.commit,
            pooling=kept,
            texts=planned.texts_digest,
            layer=layer,
            quantisation=identity.quantisation,
            chat_template=template,
            states=states,
            model=model,
            domain=name,
            waits_for={"rows": planned.rows} | plan_fetch(plan, model),
            marks=marks_at(layer),
            shard=index % model.shards,
            estimate=replace(cost, memory_mb=cost.memory_mb + array_mb),
        )
        slug = f"{name[:24]} {identity.name.rpartition('/')[2][:24]} L{layer} {kept}"
        outputs[layer] = plan.add(slug, stage)
    return StoredDomain(planned.rows, outputs)


def _extract_domain(
    extractor: "Extractor",
    tasks: Sequence[Task[Extract]],
    rows: "dict[int, TokenRow]",
    progress: Callable[[int], object],
) -> None:
    from probegeom.activations.readouts import EachToken, PooledState

    started, first = time.monotonic(), tasks[0]
    states = [PooledState(task.stage.layer, state_pooling(task.stage.pooling)) for task in tasks]
    each_token = {
        task.output: EachToken(task.stage.layer) for task in tasks if task.stage.pooling == "tokens"
    }
    about = {"quantisation": first.stage.quantisation} if first.stage.quantisation else {}
    first.output.folder.parent.mkdir(exist_ok=True)
    # Rows go to disk as they arrive, so that memory does not grow with rows times layers.
    with (
        TemporaryFile(dir=first.output.root) as spool,
        TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=first.output.folder.parent) as scratch,
        naming_rows(first.stage.domain, read_rows(first.stage.waits_for["rows"])),
    ):
        writers = {one: TokenWriter(Path(scratch, one.name), len(rows)) for one in each_token}
        for readings in extractor.stream(rows, [*states, *each_token.values()]):
            for number, reading in readings.items():
                for output, writer in writers.items():
                    writer.add(number, reading[each_token[output]])
                row_bytes = reading[states[0]].nbytes
                for index, state in enumerate(states):
                    spool.seek((index * len(rows) + number) * row_bytes)
                    spool.write(reading[state].tobytes())
            progress(len(readings))
        seconds, about = time.monotonic() - started, about | extractor.how_computed()
        spool.seek(0)
        for task in tasks:
            with task.writing(seconds=seconds, shared_by=len(tasks)) as folder:
                array = np.frombuffer(spool.read(len(rows) * row_bytes), np.float32)
                arrays = {"activations": array.reshape(len(rows), -1)}
                if tokens := writers.get(task.output):
                    tokens.path.rename(folder / TOKENS_FILE)
                    arrays |= tokens.index
                write_arrays(folder / ACTIVATIONS_FILE, arrays, about)
