"""What tells the columns apart: the settings for reading, and the names known without them."""

import re
import unicodedata
from collections.abc import Iterable

from pydantic import StrictBool, StrictInt

from probegeom.settings import Settings

CHAT_NAMES = ("messages", "conversation", "conversations", "chat")

# A name in a later tier counts only when no column has one from an earlier tier.
TIERS: dict[str, tuple[tuple[str, ...], ...]] = {
    "text": (
        ("statement", "statements", "text", "sentence", "claim", *CHAT_NAMES),
        ("prompt", "question", "answer", "input", "content", "response", "completion", "review"),
    ),
    "label": (
        ("label", "labels"),
        ("istrue", "truth", "truthvalue", "correct", "iscorrect", "target", "class", "y"),
    ),
    "group": (("group", "groupid"), ("pair", "pairid")),
    "domain": (("domain",),),
    "span": (("span",),),
}

PAIRS = (
    ("claim", "negatedclaim"),
    ("true", "false"),
    ("truestatement", "falsestatement"),
    ("trueclaim", "falseclaim"),
    ("truetext", "falsetext"),
    ("truesentence", "falsesentence"),
    ("correct", "incorrect"),
    ("positive", "negative"),
)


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


def simplified(name: object) -> str:
    """A name without case, spaces, punctuation or invisible characters."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\W_]", "", text) or text.strip()


def count_known(cells: Iterable[object], options: ReadOptions) -> int:
    """How many roles these cells would fill, were they the header."""
    names = {simplified(cell) for cell in cells if cell is not None}
    chosen = {
        key.removesuffix("_column"): simplified(name)
        for key, name in options
        if key.endswith("_column") and name
    }
    roles = {role for role, name in chosen.items() if name in names}
    roles |= {role for role, tiers in TIERS.items() if any(map(names.intersection, tiers))}
    return len(roles) + 2 * any(names.issuperset(pair) for pair in PAIRS)
