"""True and false statements that use the same words: false ones swap answers between facts."""

from collections.abc import Iterator, Sequence

from probegeom.data.builtin.facts import Fact
from probegeom.data.builtin.ordering import shuffled
from probegeom.data.domain import Row


def swapped_rows(
    facts: Sequence[Fact], templates: Sequence[str], *, negated: bool = False
) -> Iterator[Row]:
    """One true and one false row per fact and template, grouped by subject.

    Templates take `{subject}` and `{answer}`, or `{a_subject}` and `{an_answer}` with an article.
    The swaps depend on a template's position, not its wording, so twins match row for row.
    """
    for position, template in enumerate(templates):
        for fact, donor in zip(facts, _donors(facts, f"swap {position}"), strict=True):
            yield Row(_fill(template, fact.subject, fact.answer), int(not negated), fact.subject)
            yield Row(_fill(template, fact.subject, donor.answer), int(negated), fact.subject)


def _donors(facts: Sequence[Fact], salt: str) -> list[Fact]:
    """A permutation of the facts that gives each one a donor from another topic."""
    donors = shuffled(facts, salt)
    # Tables list related facts together, so look for repairs in another order.
    candidates = shuffled(range(len(facts)), f"{salt} repair")
    for i, fact in enumerate(facts):
        if donors[i].topic == fact.topic:
            j = next(j for j in candidates if fact.topic not in (facts[j].topic, donors[j].topic))
            donors[i], donors[j] = donors[j], donors[i]
    return donors


def _fill(template: str, subject: str, answer: str) -> str:
    text = template.format(
        subject=subject,
        answer=answer,
        a_subject=_with_article(subject),
        an_answer=_with_article(answer),
    )
    return text[0].upper() + text[1:]


def _with_article(noun: str) -> str:
    # Spelling decides, so the tables hold no noun such as "hour" or "ukulele".
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"
