"""The stage that runs one model over all the domains that still lack activations."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryFile

import numpy as np

from probegeom.activations.extractor import Extractor
from probegeom.activations.hidden import Activations, Site
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.activations.tokens import TokenRow
from probegeom.errors import InputError
from probegeom.files import write_arrays
from probegeom.pipeline.jobs import progress_bar
from probegeom.pipeline.locations import RESULTS
from probegeom.pipeline.tasks import Task
from probegeom.studies.upstream.stored import ACTIVATIONS_FILE, read_rows


def extract_domains(tasks: list[Task]) -> None:
    """Each domain is batched alone and stored at once: its numbers do not depend on the others,
    and an interrupted job keeps it."""
    depth = max(task.settings["layer"] for task in tasks)
    extractor = Extractor(ModelSettings(**tasks[0].context["model"]), depth=depth)
    by_texts: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        by_texts[task.settings["texts"]].append(task)

    # A row that cannot be used should fail before the model loads, not hours later.
    n_rows = sum(len(_tokenize(extractor, first)) for first, *_ in by_texts.values())
    model = extractor.loaded.model
    about = {"dtype": str(model.dtype).removeprefix("torch."), "device": model.device.type}
    with progress_bar("Extracting", n_rows, "row") as progress:
        for of_domain in by_texts.values():
            started = time.monotonic()
            rows = _tokenize(extractor, of_domain[0])
            sites = [_site(task) for task in of_domain]
            with closing(Spool(sites, len(rows))) as spool, _naming_domain(of_domain[0]):
                for indices, arrays in extractor.stream(rows, sites):
                    spool.write(indices, arrays)
                    progress.update(len(indices))
                seconds = (time.monotonic() - started) / len(of_domain)
                for task in of_domain:
                    with task.writing(seconds=seconds) as folder:
                        stored = {"activations": spool.read(_site(task))}
                        write_arrays(
                            folder / ACTIVATIONS_FILE, stored, about | vars(extractor.account)
                        )


class Spool:
    """Rows on disk as they arrive, so that memory does not grow with rows times layers."""

    def __init__(self, sites: list[Site], n_rows: int) -> None:
        self._file = TemporaryFile(dir=RESULTS)  # noqa: SIM115
        self._first_row = {site: index * n_rows for index, site in enumerate(sites)}
        self._n_rows = n_rows
        self._row_bytes = 0

    def write(self, indices: list[int], arrays: dict[Site, Activations]) -> None:
        for site, array in arrays.items():
            self._row_bytes = array[0].nbytes
            for index, row in zip(indices, array, strict=True):
                self._file.seek((self._first_row[site] + index) * self._row_bytes)
                self._file.write(row.tobytes())

    def read(self, site: Site) -> Activations:
        self._file.seek(self._first_row[site] * self._row_bytes)
        content = self._file.read(self._n_rows * self._row_bytes)
        return np.frombuffer(content, dtype=np.float32).reshape(self._n_rows, -1)

    def close(self) -> None:
        self._file.close()


def _tokenize(extractor: Extractor, task: Task) -> list[TokenRow]:
    rows = read_rows(task.inputs["rows"])
    with _naming_domain(task):
        return extractor.tokenize([Prompt(*row.content) for row in rows])


def _site(task: Task) -> Site:
    return task.settings["layer"], task.settings["pooling"]


@contextmanager
def _naming_domain(task: Task) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Domain '{task.context['domain']}': {error}") from error
