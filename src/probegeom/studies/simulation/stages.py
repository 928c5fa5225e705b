"""The stage that simulates every case."""

from probegeom.files import write_arrays
from probegeom.pipeline.tasks import Task
from probegeom.studies.simulation.cases import CASES, simulate
from probegeom.studies.simulation.subspace import simulate_subspace

SUBSPACE = "subspace"


def simulate_stage(task: Task) -> None:
    with task.writing() as folder:
        for name, case in CASES.items():
            write_arrays(folder / case_file(name), simulate(case, **task.settings), {})
        write_arrays(folder / case_file(SUBSPACE), simulate_subspace(task.settings["seed"]), {})


def case_file(name: str) -> str:
    return f"{name}.safetensors"
