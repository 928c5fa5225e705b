"""Scoring text in a cluster's job. The workflow submits it, and again if it is lost."""

import pickle
import shutil
import uuid
from dataclasses import fields, replace
from pathlib import Path

from probegeom.data.spool import Spool
from probegeom.detection.detector_file import Combining, DetectorFile
from probegeom.detection.detector_model import DetectorModel
from probegeom.detection.scoring import Scored, score_inputs
from probegeom.intake.inputs import Inputs
from probegeom.pipeline.adapter.command import Slurm, make
from probegeom.pipeline.plan import Plan, Stage, Unkeyed
from probegeom.pipeline.store import Stored
from probegeom.stages.costs import CHARACTERS_PER_TOKEN, model_cost
from probegeom.stages.domains import count_characters
from probegeom.stages.models import pinned_model, plan_fetch

ROWS_FILE, RESULT_FILE = "rows.pickle", "scored.pickle"


class Score(Stage, name="score", version=1):
    """Its store serves one command, so nothing needs a key. `n_shown` rows go on the token page."""

    file: Unkeyed[DetectorFile]
    model: Unkeyed[DetectorModel]
    rows: Unkeyed[Inputs]
    combining: Unkeyed[Combining]
    n_shown: Unkeyed[int]
    fetched: Unkeyed[dict[str, Stored]]

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.fetched

    def write(self, folder: Path) -> None:
        scored = score_inputs(
            self.file, self.model, self.rows, self.combining, strict=False, n_shown=self.n_shown
        )
        found = {
            one.name: getattr(scored, one.name) for one in fields(scored) if one.name != "inputs"
        }
        (folder / RESULT_FILE).write_bytes(pickle.dumps(found))


def score_on_cluster(
    file: DetectorFile,
    model: DetectorModel,
    inputs: Inputs,
    combining: Combining,
    n_shown: int,
    slurm: Slurm,
) -> Scored:
    """The job's files are kept if it fails."""
    _ = model.text  # The wrong model is refused here, and not after a wait in the queue.
    plan = Plan(Path(f".probegeom-score-{uuid.uuid4().hex[:8]}").absolute())
    identity, pinned = pinned_model(plan, model.settings)
    if isinstance(inputs.rows, Spool):
        plan.root.mkdir(exist_ok=True)
        inputs.rows.share(plan.root / ROWS_FILE)
    n_characters = count_characters(inputs.rows)
    cost = model_cost(identity, pinned, n_characters / CHARACTERS_PER_TOKEN, depth=file.about.layer)
    exact = pinned.model_dump(exclude=set() if model.piece_tokens else {"max_tokens"})
    stage = Score(
        file=file,
        model=replace(model, given=exact, reader=None),
        rows=inputs,
        combining=combining,
        n_shown=n_shown,
        fetched=plan_fetch(plan, pinned),
        estimate=cost,
    )
    output = plan.add("rows", stage)
    make(plan, [output], slurm=slurm)
    found = pickle.loads(output.file(RESULT_FILE).read_bytes())
    shutil.rmtree(plan.root)
    return Scored(**found, inputs=inputs)
