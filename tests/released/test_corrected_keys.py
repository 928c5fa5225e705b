"""Activations that the first release got right keep its keys, and those it got wrong lose them."""

import json
from pathlib import Path

import pytest
from tiny_models import save_tiny, tiny_tokenizer

from probegeom.activations import extractor
from probegeom.activations.settings import ModelSettings
from probegeom.data.reading.domains import read_domain
from probegeom.hashing import digest
from probegeom.pipeline.plan import Plan
from probegeom.stages.domains import add_domain
from probegeom.stages.extract import plan_layers
from probegeom.stages.models import pinned_model

PLAIN = "{% for t in messages %}[{{ t.role }}]{{ t.content }}{% endfor %}"
LATE_SYSTEM = (
    "{% for t in messages[1:] %}[{{ t.role }}]"
    "{{ messages[0].content if loop.last and t.role == 'user' }}{{ t.content }}{% endfor %}"
    "{{ '[assistant]' if add_generation_prompt }}"
)
CHAT = [{"role": role, "content": "A robin"} for role in ("system", "user", "assistant")]
THINKING = [*CHAT[:2], CHAT[2] | {"content": "<think>A</think>robin"}]
LONGROPE = {
    "original_max_position_embeddings": 8,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1] * 4, "long_factor": [2] * 4},
}


def released_key(commit, rows, **added):
    """The recipe of the first release, which saw each turn's role and content alone."""
    contents = [
        [row, [], None]
        if isinstance(row, str)
        else [row[-1]["content"], [[turn["role"], turn["content"]] for turn in row], None]
        for row in rows
    ]
    numerics = {
        "dtype": "auto",
        "max_tokens": 2048,
        "prefix_tree": True,
        "trust_remote_code": False,
    }
    settings = {"commit": commit, "pooling": "last", "texts": digest(contents), "layer": 2}
    return digest(["activations", 1, numerics | settings | added, {}])


@pytest.mark.parametrize(
    ("rows", "template", "files", "is_kept"),
    [
        (["A robin", "<b>A bird"], None, {}, True),
        ([CHAT, THINKING], PLAIN, {}, True),
        ([CHAT], None, {}, True),
        (["A robin"], None, {"chat_template.json": {"chat_template": PLAIN}}, True),
        (["A robin"], None, {"config.json": LONGROPE}, True),
        (["A robin"], None, {"config.json": {"cross_attention_layers": [0]}}, True),
        (["A robin", "<s>A bird"], None, {}, False),
        ([CHAT], LATE_SYSTEM, {}, False),
        ([[*CHAT[:2], CHAT[2] | {"reasoning_content": "A"}]], None, {}, False),
        ([CHAT], None, {"chat_template.json": {"chat_template": PLAIN}}, False),
        (["A robin", "A robin " * 9], None, {"config.json": LONGROPE}, False),
        (["A robin"], None, {"config.json": {"cross_attention_layers": [1]}}, False),
    ],
)
def test_a_key_is_kept_exactly_where_the_numbers_were_right(
    tmp_path, rows, template, files, is_kept
):
    folder = save_tiny(tmp_path / "model", None, tiny_tokenizer("<s> $A", chat_template=template))
    for name, values in files.items():
        path = Path(folder, name)
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values)
        )
    (tmp_path / "rows.json").write_text(json.dumps([{"id": 1, "text": row} for row in rows]))
    settings = ModelSettings(name=folder)
    for _ in ("asking the tokeniser", "from its pinned answer"):
        plan = Plan(tmp_path / "results")
        planned = add_domain(plan, read_domain(tmp_path / "rows.json"))
        key = plan_layers(plan, settings, [2], "last", planned, 0).layers[2].key
        assert released_key(pinned_model(plan, settings)[0].commit, rows).startswith(key) == is_kept


def planned_key(tmp_path, records, adds="$A"):
    """The key of a domain's activations, and the model's commit."""
    if not (folder := tmp_path / "model").exists():
        save_tiny(folder, None, tiny_tokenizer(adds))
    (tmp_path / "rows.json").write_text(json.dumps(records))
    plan, settings = Plan(tmp_path / "results"), ModelSettings(name=str(folder))
    planned = add_domain(plan, read_domain(tmp_path / "rows.json"))
    key = plan_layers(plan, settings, [2], "last", planned, 0).layers[2].key
    return key, pinned_model(plan, settings)[0].commit


@pytest.mark.parametrize(
    ("adds", "word", "is_kept"), [("$A", "A", False), ("$A", "zebra", True), ("<s> $A", "A", True)]
)
def test_only_a_row_pooled_at_position_0_costs_a_key(tmp_path, adds, word, is_kept):
    rows = ["A robin", word]
    key, commit = planned_key(tmp_path, [{"text": row} for row in rows], adds)
    assert released_key(commit, rows).startswith(key) == is_kept


@pytest.mark.parametrize(("span", "is_started"), [("A", True), ("A robin", False), ("is", False)])
def test_a_span_over_the_first_token_alone_is_noticed(tmp_path, span, is_started):
    planned_key(tmp_path, [{"text": "A robin is", "span": span}])
    pins = [json.loads(path.read_text()) for path in tmp_path.glob("results/pins/tokens-*")]
    assert [pin["started"] for pin in pins] == ([True] if is_started else [])


@pytest.mark.parametrize("was_corrected", [False, True])
def test_an_answer_pinned_before_the_start_token_does_not_keep_a_wrong_key(tmp_path, was_corrected):
    rows = ["A robin." * 9 if was_corrected else "<b>A bird", "A"]
    save_tiny(tmp_path / "model")
    if was_corrected:
        config = tmp_path / "model/config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | LONGROPE))
    first = planned_key(tmp_path, [{"text": row} for row in rows])
    (pin,) = tmp_path.glob("results/pins/tokens-*")
    pin.write_text(json.dumps({"format": 1, "corrected": was_corrected}))
    key, commit = planned_key(tmp_path, [{"text": row} for row in rows])
    earlier = {"corrected": True} if was_corrected else {}
    assert (key, commit) == first
    assert released_key(commit, rows, **earlier, started=True).startswith(key)


def test_ordinary_sentences_are_planned_without_the_tokeniser(tmp_path, monkeypatch):
    monkeypatch.delattr(extractor, "Extractor")
    planned_key(tmp_path, [{"text": "A robin"}, {"text": "A robin is a bird."}])
