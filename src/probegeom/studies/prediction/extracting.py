"""A new domain's activations, through the workflow so that its cache and a cluster serve them."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from probegeom.activations.settings import ModelSettings
from probegeom.data.domain import Domain
from probegeom.errors import InputError
from probegeom.files import write_json
from probegeom.geometry.arrays import Floats
from probegeom.pipeline.locations import CONFIG_DIR_VARIABLE, WORKFLOW_ROOT
from probegeom.pipeline.tasks import Plan
from probegeom.studies.prediction.plan import Request, plan_request
from probegeom.studies.prediction.source import SourceStudy
from probegeom.studies.upstream.domains import write_rows
from probegeom.studies.upstream.stored import DomainInputs

# Unlike `all`, this rule writes no report and leaves results/latest alone.
TARGET_RULE = "new_domain"


def extract_like(study: SourceStudy, domain: Domain, *, slurm: bool) -> Floats:
    """With the study's model at its commit, and its pooling, at its headline layer."""
    # The study may have run on another machine.
    model = ModelSettings(**study.config["model"] | {"device": "auto"})
    if not study.facts["commit"].startswith("sha256:"):
        model = model.model_copy(update={"revision": study.facts["commit"]})
    elif not Path(model.name).expanduser().is_dir():
        raise InputError(f"The study's model is not at {model.name}. Name its folder with --model.")
    # Without labels, so that labelling more rows stores nothing new.
    unlabelled = replace(domain, rows=tuple(replace(row, label=None) for row in domain.rows))
    request = Request(
        domain=unlabelled,
        model=model,
        commit=study.facts["commit"],
        pooling=study.facts["pooling"],
        layer=study.layer,
    )
    plan = Plan()
    outputs = plan_request(plan, request).results
    if not outputs[f"layer{study.layer}"].is_whole():
        write_rows(plan.tasks[outputs["rows"]], unlabelled)
        _run_workflow(request, slurm=slurm)
    return DomainInputs(outputs).activations(study.layer)[0]


def _run_workflow(request: Request, *, slurm: bool) -> None:
    profile = "workflow/profiles/slurm" if slurm else "profiles/default"
    with TemporaryDirectory() as folder:
        path = Path(folder, "request.json")
        path.write_text(request.model_dump_json(), encoding="utf-8")
        preset = {"kind": "prediction", "request": str(path)}
        write_json(Path(folder, "study", "prediction.yaml"), preset)
        command = [
            *(sys.executable, "-P", "-m", "snakemake", TARGET_RULE),
            *("--snakefile", str(WORKFLOW_ROOT / "Snakefile")),
            *("--workflow-profile", str(WORKFLOW_ROOT / profile)),
            *("--config", "hydra=study=prediction"),
        ]
        environment = os.environ | {CONFIG_DIR_VARIABLE: folder}
        last = ""
        # All that it prints goes to stderr, since stdout is for the prediction.
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as workflow:
            for line in workflow.stdout or ():
                if line.startswith("error: "):
                    last = line.removeprefix("error: ").strip()
                else:
                    print(line, end="", file=sys.stderr)
    if workflow.returncode:
        raise InputError(last or f"Extracting '{request.domain.name}' failed, as shown above.")
