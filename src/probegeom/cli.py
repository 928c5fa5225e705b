"""The `probegeom` command. Each subcommand imports what it needs, so that all start quickly."""

import argparse
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from probegeom.errors import InputError
from probegeom.pipeline.locations import CONFIG_DIR_VARIABLE, STUDIES, WORKFLOW_ROOT


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if "--" in words and words[0] == "run" else len(words)
    parser = _parser()
    arguments, unknown = parser.parse_known_args(words[:cut])
    if hasattr(arguments, "overrides") and not any(word.startswith("-") for word in unknown):
        arguments.overrides += unknown  # Those that follow an option.
    elif unknown:
        hint = " Snakemake's flags go after `--`." if words[0] == "run" else ""
        parser.exit(2, f"error: Unknown arguments: {shlex.join(unknown)}.{hint}\n")
    arguments.snakemake_flags = words[cut + 1 :]
    if getattr(arguments, "config_dir", None):
        os.environ[CONFIG_DIR_VARIABLE] = str(arguments.config_dir.resolve())
    try:
        arguments.action(arguments)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="probegeom", description="Whether a linear probe will hold on another domain, and why."
    )
    parser.add_argument("--version", action="version", version=version("probegeom"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run a study in this folder",
        usage="%(prog)s [--config-dir DIR] [--slurm] [KEY=VALUE ...] [-- SNAKEMAKE_FLAGS]",
        epilog="Example: probegeom run model=gpt2 probe=logistic,lda 'layers=[6,8]' -- --dry-run",
    )
    _add_overrides(run)
    run.add_argument("--slurm", action="store_true", help="submit the jobs to a SLURM cluster")
    run.set_defaults(action=_run)

    predict = commands.add_parser("predict", help="rank a study's probes on a new domain")
    predict.add_argument("study", metavar="STUDY_DIR", help="such as results/latest")
    predict.add_argument("path", metavar="FILE", help="text or activations; labels are optional")
    predict.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE")
    predict.add_argument("--next", type=int, default=0, metavar="N", help="list N rows to label")
    predict.add_argument("--domain", metavar="NAME", help="one of several domains in FILE")
    predict.add_argument("--model", metavar="DIR", help="the study's model folder, if it has moved")
    predict.add_argument("--json", action="store_true", help="print JSON instead of a table")
    predict.add_argument("--slurm", action="store_true", help="extract on a SLURM cluster")
    predict.set_defaults(action=_predict)

    inspect = commands.add_parser("inspect", help="show how a file or folder is read")
    inspect.add_argument("path", metavar="FILE")
    inspect.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE")
    inspect.add_argument("--jsonl", action="store_true", help="print every row as JSON")
    inspect.set_defaults(action=_inspect)

    check = commands.add_parser("check", help="show what is pooled, and test batching on a model")
    _add_overrides(check)
    check.set_defaults(action=_check)

    ui = commands.add_parser("ui", help="open MLflow's UI on this folder's results")
    ui.add_argument("--port", type=int, default=5000)
    ui.set_defaults(action=_ui)

    track = commands.add_parser("track", help="log finished studies to MLflow")
    track.add_argument("studies", nargs="*", type=Path, metavar="STUDY_DIR", help="default: all")
    track.add_argument("--uri", help="an MLflow server; default: results/mlflow.db")
    track.add_argument("--experiment", help="default: the kind of study")
    track.set_defaults(action=_track)

    cache = commands.add_parser("cache", help="show what cached stages take on disk")
    cache.add_argument("--prune", action="store_true", help="remove what no kept study needs")
    cache.set_defaults(action=_cache)
    return parser


def _add_overrides(command: argparse.ArgumentParser) -> None:
    command.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="commas sweep a key")
    command.add_argument("--config-dir", type=Path, metavar="DIR", help="a folder of your presets")


def _run(arguments: argparse.Namespace) -> NoReturn:
    profile = "workflow/profiles/slurm" if arguments.slurm else "profiles/default"
    _become(
        "snakemake",
        *("--snakefile", str(WORKFLOW_ROOT / "Snakefile")),
        *("--workflow-profile", str(WORKFLOW_ROOT / profile)),
        *arguments.snakemake_flags,
        *("--config", f"hydra={shlex.join(arguments.overrides)}"),
    )


def _predict(arguments: argparse.Namespace) -> None:
    from probegeom.studies.prediction.predicting import predict
    from probegeom.studies.prediction.printing import as_json, as_text
    from probegeom.studies.upstream.inspection import read_options

    prediction = predict(
        arguments.study,
        arguments.path,
        label_next=arguments.next,
        domain=arguments.domain,
        model=arguments.model,
        slurm=arguments.slurm,
        **read_options(arguments.overrides).model_dump(),
    )
    print(as_json(prediction) if arguments.json else as_text(prediction))


def _inspect(arguments: argparse.Namespace) -> None:
    from probegeom.studies.upstream.inspection import inspect_data

    # End quietly when piped into `head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for line in inspect_data(arguments.path, arguments.overrides, as_rows=arguments.jsonl):
        print(line)


def _check(arguments: argparse.Namespace) -> None:
    from probegeom.studies.upstream.check import check

    check(arguments.overrides, print)


def _cache(arguments: argparse.Namespace) -> None:
    from tabulate import tabulate

    from probegeom.pipeline.pruning import prune, survey

    usage = survey()
    rows = [
        [stage, one.outputs, one.bytes / 1e6, one.unneeded_outputs, one.unneeded_bytes / 1e6]
        for stage, one in usage.items()
    ]
    print(tabulate(rows, ["Stage", "Outputs", "MB", "Unneeded", "Unneeded MB"], floatfmt=",.1f"))
    megabytes = sum(one.unneeded_bytes for one in usage.values()) / 1e6
    if arguments.prune:
        prune()
        print(f"\nFreed {megabytes:,.1f} MB.")
    else:
        print(f"\n--prune would free {megabytes:,.1f} MB that no study in {STUDIES} needs.")


def _ui(arguments: argparse.Namespace) -> NoReturn:
    from probegeom.pipeline import store

    if not store.DATABASE.exists():
        raise InputError(
            f"There is no {store.DATABASE} here. Run a study in this folder, "
            "or rebuild the store with `probegeom track`."
        )
    with store.locked_store():
        print(f"MLflow is starting at http://127.0.0.1:{arguments.port}", flush=True)
    # The job runner serves MLflow's language-model features, and takes gigabytes.
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.environ.update(store.MLFLOW_ENVIRONMENT | quiet | os.environ)
    _become(
        *("mlflow", "server", "--backend-store-uri", store.local_uri()),
        *("--host", "127.0.0.1", "--port", str(arguments.port), "--workers", "1"),
        *("--uvicorn-opts", "--log-level warning"),
    )


def _track(arguments: argparse.Namespace) -> None:
    from probegeom.pipeline.manifest import MANIFEST
    from probegeom.pipeline.tracking import track

    folders = arguments.studies or [path.parent for path in STUDIES.glob(f"[!.]*/{MANIFEST}")]
    if not folders:
        raise InputError(f"There is no finished study in {STUDIES}. Run one, or name its folder.")
    for folder in sorted(folders):
        count = track(folder, uri=arguments.uri, experiment=arguments.experiment)
        print(f"{folder}: {count} runs logged" if count else f"{folder}: already logged")


def _become(module: str, *arguments: str) -> NoReturn:
    """Replace this process, so that signals and the exit status are the tool's own."""
    # -P keeps a file in the working folder from shadowing a package.
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, *arguments])
