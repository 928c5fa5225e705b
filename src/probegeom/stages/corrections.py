"""Which activations version 1 of `extract` would get wrong, and so need keys of their own.

Raising the stage's version would make everyone extract everything again. The answer depends on
the model and the rows alone, so a key never depends on what a store happens to hold.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from probegeom.activations.identity import ModelIdentity
from probegeom.activations.prompts import Prompt
from probegeom.activations.settings import ModelSettings
from probegeom.data.domain import Row
from probegeom.files import read_json, write_json
from probegeom.hashing import digest
from probegeom.pipeline.plan import Plan
from probegeom.pipeline.store import KEY_LENGTH
from probegeom.stages.domains import PlannedDomain, naming_rows
from probegeom.stages.models import PINS

# How every tokeniser's BOS begins.
BOS_OPENINGS = ("<", "[")


class Corrections(NamedTuple):
    """One for each release that mended rows, since a domain may have been wrong under both.
    `started` is for a row that was pooled at position 0, and `corrected` for the earlier faults."""

    corrected: bool = False
    started: bool = False


def corrections_of(
    plan: Plan, identity: ModelIdentity, model: ModelSettings, planned: PlannedDomain
) -> Corrections:
    """The tokeniser is slow to load, so it is asked only where it could matter, and only once."""
    rows = planned.domain.rows
    may_be_long = (identity.short_context or model.max_tokens) < model.max_tokens
    if not may_be_long and not any(map(_may_be_affected, rows)):
        return Corrections()
    key = digest([identity.commit, model.trust_remote_code, planned.texts_digest])[:KEY_LENGTH]
    path = Path(plan.root, PINS, f"tokens-{key}.json")
    with suppress(OSError, ValueError, KeyError, TypeError):
        pinned = read_json(path)  # One that lacks an answer is from before that correction.
        return Corrections(*(bool(pinned[name]) for name in Corrections._fields))

    from probegeom.activations.checkpoint import has_processor_template
    from probegeom.activations.extractor import Extractor

    extractor = plan.once(("tokeniser", repr(model)), lambda: Extractor(model))
    with naming_rows(planned.domain.name, rows):
        tokens = extractor.tokenize([Prompt(*row.content) for row in rows])
    corrected = (
        any(row.is_reworked for row in tokens)
        or (has_processor_template(extractor.tokenizer) and any(row.messages for row in rows))
        or len(set(map(extractor.is_long, tokens))) > 1
    )
    found = Corrections(corrected, started=any(row.is_started for row in tokens))
    write_json(path, {"format": 1} | found._asdict())
    return found


def _may_be_affected(row: Row) -> bool:
    if row.messages or row.pooled_part or row.text.startswith(BOS_OPENINGS):
        return True
    # Tokenisers part words at spaces, so pooling that reaches a second word is past position 0.
    up_to_pooled = row.text[: row.span[1]] if row.span else row.text
    return len(up_to_pooled.split(maxsplit=1)) < 2
