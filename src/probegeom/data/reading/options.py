"""The settings that say how to read a file where detection cannot."""

from pydantic import StrictBool, StrictInt

from probegeom.settings import Settings


class ReadOptions(Settings):
    """Each field is the config key `data.<field>`. None detects; a column set to '' is unused."""

    text_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    domain_column: str | None = None
    span_column: str | None = None
    true_column: str | None = None
    false_column: str | None = None
    positive_label: StrictBool | StrictInt | str | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
