"""The library's way from a file to a domain."""

from os import PathLike

from probegeom.data.domain import Domain
from probegeom.data.reading.domains import read_domains
from probegeom.data.reading.options import ReadOptions
from probegeom.errors import InputError, suggest


def read_domain(path: str | PathLike[str], name: str | None = None, **options: object) -> Domain:
    """Read a file as a study would, but keep its unlabelled rows.

    `name` picks one domain where `path` holds several. `options` are the `data.` settings for
    reading files, such as `text_column` and `positive_label`.
    """
    found = read_domains(str(path), ReadOptions.checked(options), need_labels=False)
    domains = {domain.name: domain for domain in found}
    if name is None and len(found) == 1:
        return found[0]
    if name not in domains:
        raise InputError(f"Name one of the domains in {path}. {suggest(name or '', domains)}")
    return domains[name]
