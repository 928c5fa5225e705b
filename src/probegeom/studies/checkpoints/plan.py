"""The checkpoints study's tasks. Each model's activations and probes are a transfer study's."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from probegeom.activations.identity import ModelIdentity, with_revision
from probegeom.activations.settings import layers_like
from probegeom.errors import InputError, naming_model
from probegeom.geometry.probes.carrying import MIN_GROUPS, MIN_ROWS
from probegeom.geometry.probes.fits import N_FOLDS
from probegeom.pipeline.manifest import ProbingFacts
from probegeom.pipeline.plan import Plan, Point
from probegeom.pipeline.study import Study
from probegeom.settings import OneOrMore, Settings
from probegeom.stages.costs import TORCH_MEMORY_MB
from probegeom.stages.domains import plan_domains
from probegeom.stages.models import pinned_model, plan_fetch
from probegeom.stages.probe import ProbingSettings, check_domains, plan_probes
from probegeom.stages.upstream import Upstream, plan_upstream
from probegeom.studies.checkpoints.listing import Checkpoint, Listed, list_checkpoints
from probegeom.studies.checkpoints.stages import Follow


class StudySettings(Settings):
    kind: Literal["checkpoints"]
    models: OneOrMore[Listed] | None
    rows: OneOrMore[Annotated[int, Field(ge=MIN_ROWS)]]
    fpr: Annotated[float, Field(gt=0, lt=1)]

    @property
    def counts(self) -> list[int]:
        return sorted(set(self.rows))


class CheckpointsSettings(ProbingSettings):
    study: StudySettings
    protocol: Literal["held_out"]


class CheckpointRecord(BaseModel):
    """`location` is what `probegeom carry` takes as its model."""

    name: str
    step: int
    commit: str
    location: str
    has_tokenizer: bool


class CheckpointsFacts(ProbingFacts):
    """The first of `checkpoints` is `model`. Unless it `is_training`, steps are places in a
    list."""

    checkpoints: list[CheckpointRecord]
    is_training: bool


CheckpointsPoint = Point[CheckpointsSettings, CheckpointsFacts]


def plan_point(plan: Plan, settings: CheckpointsSettings) -> CheckpointsPoint:
    own, protocol = settings.study, settings.splitting
    if not own.models:
        raise InputError(
            "study=checkpoints follows the probes of `model` to others. List those, as in "
            "'study.models=[my-lab/next,./tuned]' or 'study.models=run/checkpoint-*'."
        )
    if settings.data.array_files():
        raise InputError(
            "study=checkpoints runs each model, and data.path names ready activations. Give the "
            "texts that they came from, and set model.name."
        )
    if settings.model.states:
        raise InputError("study=checkpoints runs each model itself. Drop model.states.")
    _check_sizes(plan, settings)
    check_domains(plan, settings, [])
    upstream = plan_upstream(plan, settings)
    old, _ = plan_probes(plan, upstream, settings.probe, protocol)
    original, pinned = pinned_model(plan, settings.model)
    checkpoints, is_training = list_checkpoints(settings.model, pinned, own.models)
    results, records = {}, []
    for place, checkpoint in enumerate(checkpoints):
        identity, model = pinned_model(plan, checkpoint.model)
        layers = _layers(settings, upstream, original, identity)
        changes = {"model": checkpoint.model, "layers": layers}
        with naming_model(checkpoint.name):
            later = plan_upstream(plan, settings.model_copy(update=changes))
        new, size = plan_probes(plan, later, settings.probe, protocol)
        fits = [
            size.fitting(min(count, n_rows // 2), N_FOLDS * size.n_sites)
            for count in own.counts
            for n_rows in size.rows
        ]
        memory = TORCH_MEMORY_MB + len(layers) * size.megabytes(max(size.rows))
        fetched = {f"old/{key}": one for key, one in plan_fetch(plan, pinned).items()}
        stage = Follow(
            rows=own.counts,
            fpr=own.fpr,
            old=old,
            new=new,
            models=(pinned, model),
            fetched=fetched | plan_fetch(plan, model),
            estimate=replace(fits[0], memory_mb=memory, seconds=sum(x.seconds for x in fits)),
        )
        results[str(place)] = plan.add(checkpoint.name.rpartition("/")[2], stage)
        records.append(_record(checkpoint, identity, has_tokenizer=not model.tokenizer))
    point = upstream.point(settings, results)
    facts = CheckpointsFacts(**dict(point.facts), checkpoints=records, is_training=is_training)
    return Point(settings, results, facts, point.tags, unused=("covariance", "window"))


def _check_sizes(plan: Plan, settings: CheckpointsSettings) -> None:
    for domain in (one.domain for one in plan_domains(plan, settings.data)):
        labels = settings.splitting.apply(domain.rows)
        fewest = min(len(set(labels.groups[split.evaluation])) for split in labels.splits)
        if fewest < MIN_GROUPS:
            raise InputError(
                f"The domain '{domain.name}' is too small to carry a probe on. That needs "
                f"{MIN_GROUPS} unrelated groups of rows in the held-out half, and a split leaves "
                f"{fewest}. Give it about {4 * MIN_GROUPS} groups or more."
            )


def _layers(
    settings: CheckpointsSettings, upstream: Upstream, old: ModelIdentity, new: ModelIdentity
) -> list[int]:
    """Those at the same shares of the depth, and any at which a frozen probe can be tried."""
    frozen = [k for k in upstream.layers if k <= new.n_layers and new.width == old.width]
    return sorted({*layers_like(settings.layers, old.n_layers, new.n_layers), *frozen})


def _record(
    checkpoint: Checkpoint, identity: ModelIdentity, *, has_tokenizer: bool
) -> CheckpointRecord:
    return CheckpointRecord(
        name=checkpoint.name,
        step=checkpoint.step or 0,
        commit=identity.commit,
        location=with_revision(checkpoint.model),
        has_tokenizer=has_tokenizer,
    )


STUDY = Study(
    CheckpointsSettings, plan_point, f"{__package__}.report:CheckpointsFindings", report_version=1
)
