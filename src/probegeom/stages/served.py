"""A study whose data are the requests that vLLM saved."""

from functools import partial
from typing import TypeVar

from probegeom.activations.served import COLUMN, holds_requests, write_as_text
from probegeom.data.sources import DataSettings
from probegeom.data.suites import ListedFile
from probegeom.pipeline.locations import PINS
from probegeom.pipeline.plan import Plan
from probegeom.stages.models import pinned_model
from probegeom.stages.upstream import Chosen

Place = TypeVar("Place", DataSettings, ListedFile)


def with_requests_as_text(plan: Plan, settings: Chosen) -> Chosen:
    """The data become a log of their text, and `model.states` the place of their states."""
    data = settings.data
    served: list[str] = []

    def as_log(place: Place) -> Place:
        path = place.path
        if not path or not plan.once(("is served", path), partial(holds_requests, path)):
            return place
        from probegeom.activations.tokenizer import load_tokenizer  # It brings in transformers.

        served.append(path)
        model = pinned_model(plan, settings.model)[1]
        key = ("requests", path, repr(model))
        log = plan.once(key, lambda: write_as_text(path, load_tokenizer(model), plan.root / PINS))
        return place.model_copy(update={"path": str(log), "text_column": COLUMN})

    data = as_log(data).model_copy(update={"files": data.files and list(map(as_log, data.files))})
    if not served:
        return settings
    model = settings.model.model_copy(update={"states": served})
    return settings.model_copy(update={"data": data, "model": model})
