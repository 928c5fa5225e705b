"""The stage that runs one model over all the domains that still lack activations."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from probegeom.activations.extraction import Extractor, Site
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.errors import InputError
from probegeom.files import write_arrays
from probegeom.pipeline.jobs import progress_bar
from probegeom.pipeline.tasks import Task
from probegeom.studies.upstream.stored import ACTIVATIONS_FILE, read_rows


def extract_domains(tasks: list[Task]) -> None:
    """Each domain is batched alone and stored at once: its numbers do not depend on the others,
    and an interrupted job keeps it."""
    extractor = Extractor(ModelSettings(**tasks[0].context["model"]))
    by_texts: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_texts[task.settings["texts"]].append(task)

    tokens = {}
    for texts, (first, *_) in by_texts.items():
        with _naming_domain(first):
            rows = read_rows(first.inputs["rows"])
            tokens[texts] = extractor.tokenize([Prompt(*row.content) for row in rows])

    model = extractor.model
    about = {"dtype": str(model.dtype).removeprefix("torch."), "device": model.device.type}
    with progress_bar("Extracting", sum(map(len, tokens.values())), "row") as progress:
        for texts, of_domain in by_texts.items():
            started = time.monotonic()
            with _naming_domain(of_domain[0]):
                pooled = extractor.pool(tokens[texts], list(map(_site, of_domain)), progress.update)
            seconds = (time.monotonic() - started) / len(of_domain)
            for task in of_domain:
                with task.writing(seconds=seconds) as folder:
                    arrays = {"activations": pooled.pop(_site(task))}
                    write_arrays(folder / ACTIVATIONS_FILE, arrays, about)


def _site(task: Task) -> Site:
    return task.settings["layer"], task.settings["pooling"]


@contextmanager
def _naming_domain(task: Task) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Domain '{task.context['domain']}': {error}") from error
