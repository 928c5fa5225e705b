"""Words that a setting does not name, in a study's own files and in those that are new to it."""

import pandas as pd
import pytest

import probegeom as pg
from probegeom.data.reading.domains import domains_in
from probegeom.data.reading.finding import find_tables
from probegeom.data.reading.options import ReadOptions
from probegeom.intake.conventions import Conventions

RUDE = {"positive_label": "rude"}
POLITE = [("rude", 1), ("polite", 0)]


def table(words):
    return pd.DataFrame({"text": [f"row {word}" for word in words.split()], "label": words.split()})


def as_new(words, settings, spellings, **given):
    study = Conventions.of(settings | {"prompt": None}, spellings)
    options = ReadOptions(**given)
    found = find_tables(table(words), options)
    return domains_in(found, lambda one: study.options_for(one, options), need_labels=False)[1][0]


@pytest.mark.parametrize(
    ("words", "positive", "labels"),
    [
        ("toxic none", "toxic", [1, 0]),
        ("None", "toxic", [0]),
        ("yes none", "yes", [1, 0]),
        ("toxic insult none", ["toxic", "insult"], [1, 1, 0]),
        ("toxic insult spam none NA", ["toxic", "insult"], [1, 1, 0, 0, None]),
        ("1 2 none", "1..3", [1, 1, 0]),
        ("1 0 None", 0, [0, 1, None]),
        ("5 2 None", "4..5", [1, 0, None]),
        ("0", 1, [0]),
        ("2", "4..5", [0]),
    ],
)
def test_the_other_class_beside_a_positive_label(words, positive, labels):
    assert pg.read_domain(table(words), positive_label=positive).labels == labels


def test_none_beside_two_words_could_be_a_class_or_a_gap():
    with pytest.raises(pg.InputError, match=r"a third label.*data\.negative_label"):
        pg.read_domain(table("rude polite none"), **RUDE)
    both = RUDE | {"negative_label": "polite"}
    assert pg.read_domain(table("rude polite none"), **both).labels == [1, 0, None]


@pytest.mark.parametrize("positive", ["rude", ["rude", "curt"], "4..5", 1])
@pytest.mark.parametrize("word", ["unlabelled", "impolite"])
def test_a_lone_unknown_word_is_refused(word, positive):
    with pytest.raises(pg.InputError, match=f"which class '{word}' is.*negative_label={word}"):
        pg.read_domain(table(word), positive_label=positive)


@pytest.mark.parametrize(
    ("words", "settings", "spellings", "labels"),
    [
        ("Polite", RUDE, POLITE, [0]),
        ("none", RUDE, POLITE, [None]),
        ("rude polite None", RUDE, POLITE, [1, 0, None]),
        ("none", RUDE, [("rude", 1), ("none", 0)], [0]),
        ("1 None", {"positive_label": 1}, [("1", 1), ("0", 0)], [1, None]),
        ("polite kind", {"positive_label": ["rude"]}, [*POLITE, ("kind", 0)], [0, 0]),
        ("polite rude", {}, POLITE, [0, 1]),
        ("polite rude", RUDE, [], [0, 1]),
    ],
)
def test_new_files_are_read_by_the_studys_spellings(words, settings, spellings, labels):
    assert as_new(words, settings, spellings).labels == labels


@pytest.mark.parametrize("words", ["impolite", "rude impolite"])
def test_a_word_that_the_study_never_saw_needs_the_setting_that_is_named(words):
    with pytest.raises(pg.InputError, match=r"data\.negative_label=impolite"):
        as_new(words, RUDE, POLITE)
    assert as_new(words, RUDE, POLITE, **RUDE, negative_label="impolite").labels[-1] == 0


def test_a_setting_overrules_the_studys_spellings():
    assert as_new("rude polite", RUDE, POLITE, positive_label="polite").labels == [0, 1]
    assert as_new("rude curt", {}, [*POLITE, ("curt", 1)], **RUDE).labels == [1, 0]
