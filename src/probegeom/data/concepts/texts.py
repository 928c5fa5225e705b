"""Model-written texts that stop just before the word of interest."""

from probegeom.data.concepts.builtin import LANGUAGE_PAIRS, LANGUAGES, read_table
from probegeom.data.concepts.concept import ARROW


def contrasting_contexts() -> dict[str, list[tuple[str, str]]]:
    """For some concepts, twin texts whose next word should be on its base and its target side."""
    twins: dict[str, list[tuple[str, str]]] = {}
    for concept, frame, base, target in read_table("contexts"):
        twins.setdefault(concept, []).append((frame.format(base), frame.format(target)))
    parallel = [dict(zip(LANGUAGES, line, strict=True)) for line in read_table("parallel")]
    for base, target in LANGUAGE_PAIRS:
        twins[f"{base}{ARROW}{target}"] = [(line[base], line[target]) for line in parallel]
    return twins


def king_prompts() -> list[str]:
    """Texts that "king" could continue."""
    return [prompt for (prompt,) in read_table("prompts")]


def openings() -> list[str]:
    """First words for the passages that a model writes."""
    return [
        word for name, line in read_table("words") if name == "openings" for word in line.split()
    ]
