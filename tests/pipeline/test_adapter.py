"""What the adapter needs of Snakemake beyond its documentation, and the files that it ships.

It also needs to know where Snakemake keeps its locks, which `tests/test_kills.py` checks.
"""

import ast
import inspect
import pkgutil
import re
import tomllib
from pathlib import Path

import pytest
import yaml
from snakemake.api import SnakemakeApi
from snakemake.cli import parse_args
from snakemake.settings.types import OutputSettings, ResourceSettings

from probegeom.pipeline import adapter
from probegeom.pipeline.adapter import terminal
from probegeom.pipeline.adapter.command import snakemake_arguments
from probegeom.pipeline.locations import WORKFLOW_ROOT

# By the name that the adapter gives the object, where a `step` is one of Snakemake's jobs. Each
# has the purpose for which there is no documented way.
UNDOCUMENTED = {
    "workflow.is_main_process": "Jobs on a cluster parse the Snakefile too, and must not plan.",
    "workflow.modifier.is_main_snakefile": "A module leaves the terminal and the locks alone.",
    "workflow.modifier.modify_path": "The store lies under a module's prefix.",
    "workflow.output_settings": "--dry-run, --verbose and --quiet decide what is shown.",
    "workflow.config_settings.config_args": "The settings, as they were typed.",
    "workflow.default_target": "An included file cannot name the default target.",
    "workflow.scheduler": "Only a run that got as far as scheduling has jobs to count.",
    "workflow.get_rule": "A rule to which the user gives a `gres` must not ask for `gpu` too.",
    "workflow.dag": "It has the five below.",
    "dag.forcefiles": "What -f names is due, and what is due runs although it has a receipt.",
    "dag.forcerules": "What -R names is due.",
    "dag.needrun_jobs": "A dry run counts the jobs that --until leaves.",
    "dag.clean": "--delete-all-output has no hook.",
    "dag.jobs": "It deletes the outputs of these.",
    "step.output": "The receipts of those jobs.",
    "rule.resources": "That `gres`.",
    "rule.is_producer": "Whether a forced rule, under any name, writes a receipt.",
}
IMPORTED = {
    "snakemake.cli.main": "Its command, in the process that has imported and planned already.",
    "snakemake.io.ancient": "Documented as a name in Snakefiles, but not with its module.",
    "snakemake.io.local": "Likewise.",
    "snakemake.logging.logger": "A logger plugin would have to be a package of its own.",
}
# Messages without an event are known by the function that logs them.
LOGGING_FUNCTIONS = {
    "snakemake_executor_plugin_slurm:Executor.run_job": "has been submitted",
    "snakemake.deployment.conda:Env.create": "Creating conda environment",
    "snakemake.api:DAGApi.execute_workflow": "Assuming unrestricted shared filesystem",
    "snakemake.report:auto_report": "Missing metadata",
}
SOURCES = [path.read_text() for path in Path(adapter.__file__).parent.glob("*.py")]
NODES = [node for source in SOURCES for node in ast.walk(ast.parse(source))]


def test_the_adapter_uses_no_part_of_snakemake_that_is_not_named_here():
    reads = [ast.unparse(node) for node in NODES if isinstance(node, ast.Attribute)]
    reads += re.findall(r"workflow\.\w+", (WORKFLOW_ROOT / "Snakefile").read_text())
    ours = (re.sub(r"^(self\._)?(workflow\.(?=dag\.))?", "", read) for read in reads)
    used = {
        ".".join(one.split(".")[:3]) for one in ours if re.match(r"(workflow|dag|step|rule)\.", one)
    }
    # Methods of collections are Python's, and two objects are only on the way to their parts.
    used = {re.sub(r"\.(add|clear|get)$", "", one) for one in used}
    assert used - {"workflow.modifier", "workflow.config_settings"} == set(UNDOCUMENTED)
    imports = (node for node in NODES if isinstance(node, ast.ImportFrom))
    imported = {f"{node.module}.{one.name}" for node in imports for one in node.names}
    assert {name for name in imported if name.startswith("snakemake")} == set(IMPORTED)


def test_the_installed_snakemake_has_each_undocumented_part(in_empty_folder):
    Path("Snakefile").write_text("rule one:\n    output: touch('one')\n")
    with SnakemakeApi(OutputSettings()) as api:
        workflow_api = api.workflow(ResourceSettings(cores=1), snakefile=Path("Snakefile"))
        workflow_api.dag().summary()
        workflow = workflow_api._workflow
        (step,) = workflow.dag.jobs
        objects = {"workflow": workflow, "dag": workflow.dag, "step": step, "rule": step.rule}
        for name in UNDOCUMENTED:
            eval(name, objects)
        assert list(inspect.signature(workflow.dag.clean).parameters) == ["only_temp", "dryrun"]


def test_the_messages_that_are_shown_or_hidden_come_from_the_functions_named():
    named = {function for function, _ in terminal.WORTH_SHOWING | terminal.NEVER_SHOWN}
    found = {pkgutil.resolve_name(name): message for name, message in LOGGING_FUNCTIONS.items()}
    assert {function.__name__ for function in found} == named
    assert all(message in inspect.getsource(function) for function, message in found.items())


def parsed(*flags):
    return vars(parse_args(snakemake_arguments(flags, slurm=False))[1])


@pytest.mark.parametrize("own", [[], ["--cores", "1", "results/latest/pairs.csv"]])
def test_a_local_run_has_the_settings_of_the_default_profile(own):
    profile = WORKFLOW_ROOT / "profiles/default"
    keys = [key.replace("-", "_") for key in yaml.safe_load((profile / "config.yaml").read_text())]
    ours, theirs = parsed(*own), parsed(f"--workflow-profile={profile}", *own)
    assert [ours[key] for key in [*keys, "targets"]] == [theirs[key] for key in [*keys, "targets"]]


def test_the_users_own_profile_replaces_those_settings(tmp_path):
    (tmp_path / "config.yaml").write_text("cores: 77")
    assert parsed("--workflow-profile", str(tmp_path))["cores"] == 77


@pytest.mark.parametrize("slurm", [False, True])
@pytest.mark.parametrize("flags", [[], ["--profile", "lab"], ["--profile=lab"]])
def test_a_clusters_profile_wins_over_ours_and_a_flag_over_both(
    in_empty_folder, monkeypatch, slurm, flags
):
    own = {"retries": 7, "jobs": 3, "cores": 5, "latency_wait": 9}
    Path("lab").mkdir()
    Path("lab/config.yaml").write_text(yaml.safe_dump({k.replace("_", "-"): own[k] for k in own}))
    if not flags:
        monkeypatch.setenv("SNAKEMAKE_PROFILE", "lab")
    found = vars(parse_args(snakemake_arguments(flags, slurm=slurm))[1])
    assert own.items() <= found.items()
    assert (found["scheduler"], found["executor"]) == ("greedy", "slurm" if slurm else None)
    assert parse_args(snakemake_arguments([*flags, "--retries=1"], slurm=slurm))[1].retries == 1


def test_the_jobs_environment_has_the_pinned_dependencies_and_no_path():
    needed = tomllib.loads((WORKFLOW_ROOT / "pyproject.toml").read_text())["project"][
        "dependencies"
    ]
    environment = yaml.safe_load((WORKFLOW_ROOT / "workflow/envs/probegeom.yaml").read_text())
    pins = environment["dependencies"][-1]["pip"]
    assert set(pins) <= set((WORKFLOW_ROOT / "constraints.txt").read_text().splitlines())
    names = [
        [re.split("[<>=]", one)[0].lower().replace("_", "-") for one in each]
        for each in (pins, needed)
    ]
    assert names[0] == names[1]
