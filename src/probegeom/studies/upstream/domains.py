"""Domains are read once for planning, and stored so that later stages never read users' files."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from probegeom.data.domain import Domain
from probegeom.data.given_activations import Contents, read_contents
from probegeom.data.groups import count_shared_texts
from probegeom.data.sources import DataSettings, load_domains
from probegeom.errors import InputError
from probegeom.files import write_json
from probegeom.hashing import digest
from probegeom.pipeline.memos import remembered
from probegeom.pipeline.storage import Stored
from probegeom.pipeline.tasks import Plan, Task
from probegeom.studies.upstream.stored import ROWS_FILE

DOMAINS_VERSION = 1


@dataclass(frozen=True)
class PlannedDomain:
    """`facts` describe the domain for a report."""

    domain: Domain
    rows: Stored
    texts_digest: str
    n_characters: int
    facts: dict[str, Any]


def plan_domains(plan: Plan, settings: DataSettings) -> list[PlannedDomain]:
    def add_all() -> list[PlannedDomain]:
        domains = load_domains(settings, remembered_contents)
        shared = count_shared_texts(domains)
        return [_add_domain(plan, settings, domain, shared[domain.name]) for domain in domains]

    return plan.once(settings.model_dump_json(), add_all)


def store_domains(tasks: list[Task]) -> None:
    @cache
    def load(settings: str) -> dict[str, Domain]:
        domains = load_domains(DataSettings.model_validate_json(settings), remembered_contents)
        return {domain.name: domain for domain in domains}

    for task in tasks:
        name = task.context["domain"]
        domain = load(task.context["data"]).get(name)
        if domain is None or digest(_stored_form(domain)) != task.settings["rows"]:
            raise InputError(f"The domain '{name}' changed after the run began. Run it again.")
        with task.writing() as folder:
            write_json(folder / ROWS_FILE, _stored_form(domain))


def remembered_contents(path: Path) -> Contents:
    return Contents(**remembered(path, _contents_as_json))


def _contents_as_json(path: Path) -> dict[str, Any]:
    return vars(read_contents(path))


def _stored_form(domain: Domain) -> list[dict[str, Any]]:
    return [vars(row) for row in domain.rows]


def _add_domain(plan: Plan, settings: DataSettings, domain: Domain, shared: int) -> PlannedDomain:
    rows = plan.add(
        "domains",
        domain.name,
        version=DOMAINS_VERSION,
        settings={"rows": digest(_stored_form(domain))},
        context={"data": settings.model_dump_json(), "domain": domain.name},
        batch="all",
    )
    facts = {
        "domain": domain.name,
        "family": domain.family,
        "rows": len(domain.rows),
        "positive": sum(row.label == 1 for row in domain.rows),
        "groups": len({row.group for row in domain.rows}),
        "shared_texts": shared,
        "provenance": domain.provenance,
        "notes": list(domain.notes),
    }
    contents = [row.content for row in domain.rows]
    n_characters = sum(len(str(row.messages or row.text)) for row in domain.rows)
    return PlannedDomain(domain, rows, digest(contents), n_characters, facts)
