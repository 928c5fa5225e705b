import json
from collections import Counter

import pytest

from probegeom.data.builtin.catalogue import BUILTIN_NAMES, builtin_domain
from probegeom.data.reading.options import ReadOptions
from probegeom.data.steering.prompts import builtin_prompts, read_prompts
from probegeom.errors import InputError


@pytest.fixture
def read(tmp_path):
    def reading(content, name="mine.csv", as_chats=False, **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return read_prompts(str(tmp_path / name), ReadOptions(**options), as_chats=as_chats)

    return reading


@pytest.mark.parametrize(
    ("line", "texts"),
    [
        ("It was,good,bad", ["It was good", "It was bad"]),
        ("It was , good,  bad ", ["It was good", "It was bad"]),
        ("The answer is (,A),B)", ["The answer is (A)", "The answer is (B)"]),
        ('"Answer:\n",yes,no', ["Answer:\nyes", "Answer:\nno"]),
        ("Well done,!,?", ["Well done!", "Well done?"]),
        ("这部电影很,好,差", ["这部电影很好", "这部电影很差"]),
        ("이 영화는 정말,좋다,싫다", ["이 영화는 정말 좋다", "이 영화는 정말 싫다"]),
        ("I feel,😀,😞", ["I feel 😀", "I feel 😞"]),
        ("Two and two make,4,05", ["Two and two make 4", "Two and two make 05"]),
        ("It returns,None,NA", ["It returns None", "It returns NA"]),
    ],
)
def test_a_prompt_is_joined_to_its_continuations_as_a_writer_would(read, line, texts):
    (contrast,) = read(f"prompt,positive,negative\n{line}\n").sets["mine"]
    assert [side.text for side in contrast.sides] == texts


def test_sets_come_from_a_domain_column_and_repeats_count_once(read):
    rows = [
        "Films,It was,good,bad",
        "food,It is,hot,cold",
        "films,I,love,hate",
        "food,It is,hot,cold",
    ]
    prompts = read("\n".join(["domain,question,chosen,rejected", *rows]))
    assert {name: len(own) for name, own in prompts.sets.items()} == {"Films": 2, "food": 1}
    assert prompts.set_of("other", "FILMS") == "Films"
    assert "Repeated prompts skipped" in prompts.notes[-1]


def test_columns_can_be_named(read):
    names = {"prompt_column": "start", "true_column": "up", "false_column": "down"}
    (contrast,) = read("down;start;up\nbad;It was;good\n", **names).sets["mine"]
    assert (contrast.prompt, contrast.positive, contrast.negative) == ("It was", "good", "bad")


def test_a_prompt_is_a_users_turn_if_it_is_asked_for_or_has_turns(read):
    asked = read("prompt,positive,negative\nHow was it?,Good.,Bad.\n", as_chats=True)
    turns = [{"role": "user", "content": "How was it?"}]
    row = {"prompt": turns, "positive": "Good.", "negative": "Bad."}
    assert read(json.dumps(row), "mine.jsonl").sets == asked.sets
    assert asked.sets["mine"][0].sides[1].messages == (
        ("user", "How was it?"),
        ("assistant", "Bad."),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,positive\nIt was,good\n", "no two continuations"),
        ("prompt,completion\nIt was,good\n", "no two continuations"),
        ("positive,negative\ngood,bad\n", "no prompt"),
        ("prompt,positive,negative\n", "no rows"),
        ("prompt,positive,negative\nIt was,good,bad\nIt is,good,\n", "3: the negative .* blank"),
        ("prompt,positive,negative\nIt is,up,down\n,good,bad\n", "prompt is blank"),
        ("prompt,positive,negative\nIt was,good, good\n", "the same"),
    ],
)
def test_a_file_without_a_contrast_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_no_word_is_true_more_often_than_false_and_every_builtin_domain_has_prompts():
    prompts = builtin_prompts("truth")
    for own in prompts.sets.values():
        assert Counter(one.positive for one in own) == Counter(one.negative for one in own)
    assert all(prompts.set_of(builtin_domain(name).family) for name in BUILTIN_NAMES)
    assert "model-labelled" in prompts.provenance
