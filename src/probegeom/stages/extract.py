"""The stage that runs one model over all the domains that still lack activations."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings, Pooling
from probegeom.errors import naming_model
from probegeom.files import write_arrays
from probegeom.pipeline.plan import Plan, Stage, Task, Unkeyed
from probegeom.pipeline.progress import progress_bar
from probegeom.pipeline.store import Stored
from probegeom.stages.corrections import corrections_of
from probegeom.stages.costs import model_cost
from probegeom.stages.domains import (
    ACTIVATIONS_FILE,
    PlannedDomain,
    StoredDomain,
    naming_rows,
    read_rows,
)
from probegeom.stages.models import pinned_model, plan_fetch

if TYPE_CHECKING:  # These bring in torch, which planning must not load.
    from probegeom.activations.extractor import Extractor
    from probegeom.activations.hidden import Activations, Site
    from probegeom.activations.tokens import TokenRow

CHARACTERS_PER_TOKEN = 3
COPIES_OF_ARRAY = 3


class Extract(Stage, name="extract", version=1, folder="activations"):
    """One domain at one layer. `texts` is a digest: labels play no part, and may be corrected.
    `corrected` and `started` part an output from a wrong one that an earlier release stored."""

    commit: str
    pooling: Pooling
    texts: str
    layer: int
    quantisation: str | None
    corrected: bool | None
    started: bool | None
    model: Unkeyed[ModelSettings]
    domain: Unkeyed[str]
    waits_for: Unkeyed[dict[str, Stored]]
    shard: Unkeyed[int]

    def settings(self) -> dict[str, Any]:
        numerics = {"dtype", "max_tokens", "prefix_tree", "trust_remote_code"}
        # Batch sizes differ only by rounding, but single rows are the remedy for inexact batching.
        unbatched = {"unbatched": True} if self.model.batch_tokens == 1 else {}
        return self.model.model_dump(include=numerics) | unbatched | super().settings()

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.waits_for

    def batch(self) -> str:
        return f"{self.model!r} {self.shard}"

    @classmethod
    def run(cls, tasks: Sequence[Task[Self]]) -> None:
        """Each domain is batched alone and stored at once: its numbers do not depend on the others,
        and an interrupted job keeps it."""
        from probegeom.activations.extractor import Extractor

        model, by_texts = tasks[0].stage.model, defaultdict(list)
        for task in tasks:
            by_texts[task.stage.texts].append(task)
        with naming_model(model.name):
            extractor = Extractor(model, depth=max(task.stage.layer for task in tasks))
            # A row that cannot be used should fail before the model loads, not hours later.
            n_rows = sum(len(first.stage.tokenize(extractor)) for first, *_ in by_texts.values())
            _ = extractor.loaded
            with progress_bar("Extracting", n_rows, "row") as progress:
                for of_domain in by_texts.values():
                    _extract_domain(extractor, of_domain, progress.update)

    def tokenize(self, extractor: "Extractor") -> "list[TokenRow]":
        rows = read_rows(self.waits_for["rows"])
        with naming_rows(self.domain, rows):
            return extractor.tokenize([Prompt(*row.content) for row in rows])


def plan_layers(
    plan: Plan,
    settings: ModelSettings,
    layers: list[int],
    pooling: Pooling,
    planned: PlannedDomain,
    index: int,
) -> StoredDomain:
    """The activations of the domain at place `index`, which decides its shard."""
    identity, model = pinned_model(plan, settings)
    name, n_tokens = planned.domain.name, planned.n_characters / CHARACTERS_PER_TOKEN
    # The layers share one pass.
    cost = model_cost(identity, model, n_tokens / len(layers), depth=max(layers))
    array_mb = len(planned.domain.rows) * identity.width * 4 * COPIES_OF_ARRAY / 1e6
    corrections, outputs = corrections_of(plan, identity, model, planned), {}
    for layer in layers:
        stage = Extract(
            commit=identity.commit,
            pooling=pooling,
            texts=planned.texts_digest,
            layer=layer,
            quantisation=identity.quantisation,
            corrected=corrections.corrected or layer in identity.idle_layers or None,
            started=corrections.started or None,
            model=model,
            domain=name,
            waits_for={"rows": planned.rows} | plan_fetch(plan, model),
            shard=index % model.shards,
            estimate=replace(cost, memory_mb=cost.memory_mb + array_mb),
        )
        slug = f"{name[:24]} {identity.name.rpartition('/')[2][:24]} L{layer} {pooling}"
        outputs[layer] = plan.add(slug, stage)
    return StoredDomain(planned.rows, outputs)


def _extract_domain(
    extractor: "Extractor", tasks: Sequence[Task[Extract]], progress: Callable[[int], object]
) -> None:
    started, first, loaded = time.monotonic(), tasks[0], extractor.loaded
    rows = first.stage.tokenize(extractor)
    sites: list[Site] = [(task.stage.layer, task.stage.pooling) for task in tasks]
    dtype = str(loaded.model.dtype).removeprefix("torch.")
    about = {"dtype": dtype, "device": loaded.device.type}
    about |= {"quantisation": loaded.quantisation} if loaded.quantisation else {}
    with (
        closing(Spool(first.output.root, sites, len(rows))) as spool,
        naming_rows(first.stage.domain, read_rows(first.stage.waits_for["rows"])),
    ):
        for indices, arrays in extractor.stream(rows, sites):
            spool.write(indices, arrays)
            progress(len(indices))
        seconds, about = (time.monotonic() - started) / len(tasks), about | vars(extractor.account)
        for task, site in zip(tasks, sites, strict=True):
            with task.writing(seconds=seconds) as folder:
                write_arrays(folder / ACTIVATIONS_FILE, {"activations": spool.read(site)}, about)


class Spool:
    """Rows on disk as they arrive, so that memory does not grow with rows times layers."""

    def __init__(self, folder: Path, sites: "list[Site]", n_rows: int) -> None:
        self._file = TemporaryFile(dir=folder)  # noqa: SIM115
        self._first_row = {site: index * n_rows for index, site in enumerate(sites)}
        self._n_rows = n_rows
        self._row_bytes = 0

    def write(self, indices: list[int], arrays: "dict[Site, Activations]") -> None:
        for site, array in arrays.items():
            self._row_bytes = array[0].nbytes
            for index, row in zip(indices, array, strict=True):
                self._file.seek((self._first_row[site] + index) * self._row_bytes)
                self._file.write(row.tobytes())

    def read(self, site: "Site") -> "Activations":
        self._file.seek(self._first_row[site] * self._row_bytes)
        content = self._file.read(self._n_rows * self._row_bytes)
        return np.frombuffer(content, dtype=np.float32).reshape(self._n_rows, -1)

    def close(self) -> None:
        self._file.close()
