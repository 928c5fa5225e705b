"""From the data settings to the domains of a study."""

from typing import Literal

from pydantic import PositiveInt

from probegeom.data.builtin import BUILTIN_NAMES, builtin_domain
from probegeom.data.domain import Domain
from probegeom.data.groups import join_copies, limit_rows
from probegeom.errors import InputError, suggest
from probegeom.settings import OneOrMore, Settings


class DataSettings(Settings):
    suite: Literal["builtin"]
    domains: OneOrMore[str] | None
    max_rows: PositiveInt | None


def load_domains(settings: DataSettings) -> list[Domain]:
    names = list(dict.fromkeys(settings.domains or BUILTIN_NAMES))
    for name in names:
        if name not in BUILTIN_NAMES:
            raise InputError(f"No domain '{name}' in data.domains. {suggest(name, BUILTIN_NAMES)}")
    return join_copies([limit_rows(builtin_domain(name), settings.max_rows) for name in names])
