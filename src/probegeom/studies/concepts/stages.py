"""The concepts study's stages: one loads the model, and one runs the experiments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from probegeom.activations.settings import ModelSettings
from probegeom.pipeline.stage import Cost, Stage, Task, Unkeyed
from probegeom.pipeline.store import Stored
from probegeom.probing.settings import EstimatorSettings
from probegeom.studies.concepts.experiments import run_experiments
from probegeom.studies.concepts.stored import OutputSpace


class ReadPart(Stage, name="output_space", version=1):
    """The parts are keyed apart, each on the few settings that it has. `text` is a digest."""

    part: Literal["words", "matrix", "contexts", "text"]
    commit: str
    words: list[str] | None = None
    texts: list[str] | None = None
    text: str | None = None
    openings: list[str] | None = None
    tokens_per_feature: int | None = None
    seed: int | None = None
    model: Unkeyed[ModelSettings]
    text_file: Unkeyed[str | None]
    fetched: Unkeyed[dict[str, Stored]]
    estimate: Unkeyed[Cost]

    def settings(self) -> dict[str, Any]:
        model = self.model
        numerics = {
            "dtype": self.part != "words" and model.dtype,
            "trust_remote_code": model.trust_remote_code,
            "unbatched": self.part in ("contexts", "text") and model.batch_tokens == 1,
        }
        return super().settings() | {name: value for name, value in numerics.items() if value}

    def unkeyed_inputs(self) -> dict[str, Stored]:
        return self.fetched

    def cost(self) -> Cost:
        return self.estimate

    def batch(self) -> str:
        return repr(self.model)

    @classmethod
    def run(cls, tasks: Sequence[Task[Self]]) -> None:
        from probegeom.studies.concepts.model_parts import PartReader

        reader = PartReader(tasks[0].stage.model)
        for task in tasks:
            with task.writing() as folder:
                getattr(reader, task.stage.part)(task.stage, folder)


class RunExperiments(Stage, name="concepts", version=1):
    concepts: list[dict[str, Any]]
    contexts: dict[str, list[tuple[str, str]]]
    prompts: list[str]
    min_pairs: int
    covariance: EstimatorSettings
    seed: int
    parts: Unkeyed[dict[str, Stored]]
    estimate: Unkeyed[Cost]

    def inputs(self) -> dict[str, Stored]:
        return self.parts

    def cost(self) -> Cost:
        return self.estimate

    def write(self, folder: Path) -> None:
        run_experiments(OutputSpace.read(**self.parts), self.settings()).write(folder)
