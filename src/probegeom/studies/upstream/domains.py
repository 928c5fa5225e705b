"""The stage that stores each domain's rows, so that later stages never read the user's files."""

from functools import cache

from probegeom.data.domain import Domain
from probegeom.data.sources import DataSettings, load_domains
from probegeom.errors import InputError
from probegeom.files import write_json
from probegeom.pipeline.tasks import Task
from probegeom.studies.upstream.plan import rows_digest
from probegeom.studies.upstream.stored import ROWS_FILE


def store_domains(tasks: list[Task]) -> None:
    @cache
    def load(settings: str) -> dict[str, Domain]:
        domains = load_domains(DataSettings.model_validate_json(settings))
        return {domain.name: domain for domain in domains}

    for task in tasks:
        name = task.context["domain"]
        domain = load(DataSettings(**task.context["data"]).model_dump_json()).get(name)
        if domain is None or rows_digest(domain) != task.settings["rows"]:
            raise InputError(f"The domain '{name}' changed after the run began. Run it again.")
        with task.writing() as folder:
            write_json(folder / ROWS_FILE, [vars(row) for row in domain.rows])
