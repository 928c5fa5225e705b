"""A detector's work in a cluster's job. The workflow submits it, and again if it is lost."""

import pickle
import shutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from probegeom.activations.borrowed import NOT_ON_CLUSTER
from probegeom.activations.settings import ModelSettings
from probegeom.data.spool import Spool
from probegeom.detection.detector_model import DetectorModel
from probegeom.errors import InputError
from probegeom.intake.inputs import Inputs
from probegeom.pipeline.adapter.command import Slurm, make
from probegeom.pipeline.plan import Cost, Plan, Stage, Unkeyed
from probegeom.pipeline.store import Stored
from probegeom.stages.costs import CHARACTERS_PER_TOKEN, model_cost
from probegeom.stages.domains import count_characters
from probegeom.stages.models import pinned_model, plan_fetch

RESULT_FILE = "result.pickle"
Result = TypeVar("Result")


class Score(Stage, name="score", version=1):
    """Its store serves one command, so nothing needs a key."""

    work: Unkeyed[Callable[[], Any]]
    fetched: Unkeyed[dict[str, Stored]]

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.fetched

    def write(self, folder: Path) -> None:
        (folder / RESULT_FILE).write_bytes(pickle.dumps(self.work()))


def with_model(
    work: Callable[[DetectorModel], Result],
    model: DetectorModel,
    inputs: Sequence[Inputs],
    slurm: Slurm,
    then: ModelSettings | None = None,
) -> Result:
    """What `work` gives, here or on a cluster. It reads `inputs` with the `model`, and perhaps
    `then` with another. A job's files are kept if it fails."""
    if slurm and model.borrowed:
        raise InputError(NOT_ON_CLUSTER)
    if not slurm or not any(one.rows for one in inputs):  # Activations need no model.
        return work(model)
    _ = model.text  # The wrong model is refused here, and not after a wait in the queue.
    plan = Plan(Path(f".probegeom-score-{uuid.uuid4().hex[:8]}").absolute())
    for number, one in enumerate(inputs):
        if isinstance(one.rows, Spool):
            plan.root.mkdir(exist_ok=True)
            one.rows.share(plan.root / f"rows-{number}.pickle")
    n_tokens = sum(count_characters(one.rows) for one in inputs) / CHARACTERS_PER_TOKEN
    identity, pinned = pinned_model(plan, model.settings)
    cost, fetched = (
        model_cost(identity, pinned, n_tokens, depth=model.file.about.layer),
        plan_fetch(plan, pinned),
    )
    if then:
        identity, then = pinned_model(plan, then)
        cost = _one_after_another(
            cost, model_cost(identity, then, n_tokens, depth=identity.n_layers)
        )
        fetched |= {f"then/{label}": one for label, one in plan_fetch(plan, then).items()}
    exact = pinned.model_dump(exclude=set() if model.piece_tokens else {"max_tokens"})
    job = partial(work, replace(model, given=exact, reader=None))
    output = plan.add("rows", Score(work=job, fetched=fetched, estimate=cost))
    make(plan, [output], slurm=slurm)
    found = pickle.loads(output.file(RESULT_FILE).read_bytes())
    shutil.rmtree(plan.root)
    return cast(Result, found)


def _one_after_another(first: Cost, second: Cost) -> Cost:
    seconds = sum(one.seconds + one.setup_seconds for one in (first, second))
    return Cost(max(first.memory_mb, second.memory_mb), seconds, gpus=max(first.gpus, second.gpus))
