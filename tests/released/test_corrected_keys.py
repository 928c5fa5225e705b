"""Activations that an earlier release got right keep its keys, and those it got wrong lose them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny_models import save_tiny, tiny_tokenizer

import probegeom as pg
from probegeom.activations import extractor, tokens
from probegeom.activations.settings import ModelSettings
from probegeom.data.reading.domains import read_domain
from probegeom.hashing import digest
from probegeom.pipeline.adapter.command import make
from probegeom.pipeline.plan import Plan
from probegeom.pipeline.store import KEY_LENGTH, Stored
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


class Store:
    """A folder of results, with one tiny model and one domain of `rows`."""

    def __init__(self, folder, rows, *, adds="$A", template=None, files=None, span=None):
        self.root, self.rows, self.span = folder / "results", rows, span
        self.model = save_tiny(folder / "model", None, tiny_tokenizer(adds, chat_template=template))
        for name, values in (files or {}).items():
            path = Path(self.model, name)
            before = json.loads(path.read_text()) if path.exists() else {}
            path.write_text(json.dumps(before | values))
        records = [{"id": 1, "text": row} | ({"span": span} if span else {}) for row in rows]
        (folder / "rows.json").write_text(json.dumps(records))
        self.domain = read_domain(folder / "rows.json")

    def planned(self):
        plan = Plan(self.root)
        domain = add_domain(plan, self.domain)
        return plan, plan_layers(plan, ModelSettings(name=self.model), [2], "last", domain, 0)

    def key(self):
        return self.planned()[1].layers[2].key

    def extract(self):
        plan, stored = self.planned()
        make(plan, list(stored.labelled().values()), slurm=None)
        return stored

    def released_key(self, *added):
        """By the recipe of the first release, which saw each turn's role and content alone."""
        contents = [
            [row, [], self.span and [row.index(self.span), row.index(self.span) + len(self.span)]]
            if isinstance(row, str)
            else [row[-1]["content"], [[turn["role"], turn["content"]] for turn in row], None]
            for row in self.rows
        ]
        settings = {
            "dtype": "auto",
            "max_tokens": 2048,
            "prefix_tree": True,
            "trust_remote_code": False,
            "commit": pinned_model(Plan(self.root), ModelSettings(name=self.model))[0].commit,
            "pooling": "last",
            "texts": digest(contents),
            "layer": 2,
        }
        return digest(["activations", 1, settings | dict.fromkeys(added, True), {}])[:KEY_LENGTH]

    def add_released(self, *added):
        """An output as an earlier release left it."""
        output = Stored(self.root, "activations", f"rows-{self.released_key(*added)}")
        with output.writing({}):
            return output

    def add_probe(self, activations):
        with Stored(self.root, "probe", "rows-0").writing({"inputs": {"layer2": str(activations)}}):
            pass


@pytest.fixture
def without_tokeniser(monkeypatch):
    return lambda: monkeypatch.delattr(extractor, "load_tokenizer")


@pytest.mark.parametrize(
    ("rows", "template", "files", "is_kept"),
    [
        (["A robin", "<b>A bird"], None, {}, True),
        ([CHAT, THINKING], PLAIN, {}, True),
        ([CHAT], None, {}, True),
        (["A robin"], None, {"chat_template.json": {"chat_template": PLAIN}}, True),
        (["A robin"], None, {"config.json": LONGROPE}, True),
        (["A robin"], None, {"config.json": {"cross_attention_layers": [0]}}, True),
        (["A robin." * 9], None, {"config.json": LONGROPE}, True),
        (["A robin", "<s>A bird"], None, {}, False),
        ([CHAT], LATE_SYSTEM, {}, False),
        ([CHAT], None, {"chat_template.json": {"chat_template": PLAIN}}, False),
        (["A robin", "A robin." * 9], None, {"config.json": LONGROPE}, False),
        (["A robin"], None, {"config.json": {"cross_attention_layers": [1]}}, False),
    ],
)
def test_a_key_is_kept_exactly_where_the_numbers_were_right(
    tmp_path, without_tokeniser, rows, template, files, is_kept
):
    store = Store(tmp_path, rows, adds="<s> $A", template=template, files=files)
    store.add_released()
    expected = store.released_key() if is_kept else store.released_key("corrected")
    assert store.key() == expected
    without_tokeniser()  # Its answer is pinned.
    assert store.key() == expected


def test_a_chat_with_reasoning_is_not_the_one_that_the_first_release_saw(tmp_path):
    store = Store(tmp_path, [[*CHAT[:2], CHAT[2] | {"reasoning_content": "A"}]])
    assert store.add_released().key != store.key()


@pytest.mark.parametrize(
    ("adds", "word", "is_kept"), [("$A", "A", False), ("$A", "zebra", True), ("<s> $A", "A", True)]
)
def test_only_a_row_pooled_at_position_0_costs_a_key(tmp_path, adds, word, is_kept):
    store = Store(tmp_path, ["A robin", word], adds=adds)
    assert (store.add_released().key == store.key()) == is_kept


@pytest.mark.parametrize(("span", "is_started"), [("A", True), ("A robin", False), ("is", False)])
def test_a_span_over_the_first_token_alone_is_noticed(tmp_path, span, is_started):
    store = Store(tmp_path, ["A robin is"], span=span)
    store.add_released()
    assert store.key() == (store.released_key("started") if is_started else store.released_key())
    pins = [json.loads(path.read_text()) for path in tmp_path.glob("results/pins/tokens-*")]
    assert [pin["started"] for pin in pins] == ([True] if is_started else [])


@pytest.mark.parametrize("earlier", [(), ("corrected",)])
def test_an_answer_pinned_before_the_start_token_does_not_keep_a_wrong_key(tmp_path, earlier):
    rows = ["A robin." * 9 if earlier else "<b>A bird", "A"]
    store = Store(tmp_path, rows, files={"config.json": LONGROPE if earlier else {}})
    store.add_released(*earlier)
    first = store.key()
    (pin,) = tmp_path.glob("results/pins/tokens-*")
    pin.write_text(json.dumps({"format": 1, "corrected": bool(earlier)}))
    assert store.key() == first == store.released_key(*earlier, "started")


@pytest.mark.parametrize(
    ("rows", "added"),
    [([CHAT], ["corrected"]), (["A"], ["started"]), ([CHAT, "A"], ["corrected", "started"])],
)
def test_what_a_later_release_mended_is_reused(tmp_path, rows, added):
    store = Store(tmp_path, rows, template=LATE_SYSTEM)
    assert store.add_released(*added).key == store.key()


def test_ordinary_sentences_are_planned_without_the_tokeniser(tmp_path, without_tokeniser):
    store = Store(tmp_path, ["A robin", "A robin is a bird."])
    without_tokeniser()
    assert store.add_released().key == store.key()


def test_a_key_does_not_depend_on_what_the_store_holds(tmp_path):
    store = Store(tmp_path, [CHAT, "A"], template=LATE_SYSTEM)
    assert store.key() == store.released_key("corrected", "started")


def test_a_chat_that_the_template_cannot_hold_is_refused_while_planning(tmp_path):
    with pytest.raises(pg.InputError, match=r"Row 0 .* cannot be used"):
        Store(tmp_path, [CHAT], template="{{ messages[-1].content }}").key()


def test_a_chat_beyond_the_models_context_is_refused_while_planning(tmp_path):
    with pytest.raises(pg.InputError, match="the limit is 256"):
        Store(tmp_path, [[*CHAT[:2], CHAT[2] | {"content": "A robin." * 99}]]).key()


def test_what_followed_from_wrong_activations_is_not_reused_once_they_are_deleted(tmp_path):
    store = Store(tmp_path, ["A robin", "A"])
    store.add_probe(wrong := store.add_released())
    shutil.rmtree(wrong.folder)
    assert store.key() != wrong.key


def test_mended_activations_lie_beside_wrong_ones_and_outlast_them(in_empty_folder):
    store = Store(in_empty_folder, ["A robin", "A"])
    wrong, mended = store.add_released(), store.extract()
    np.testing.assert_array_equal(
        mended.activations(2), pg.extract(store.model, store.rows, layers=[2])[2]
    )
    assert wrong.is_whole()
    shutil.rmtree(wrong.folder)
    assert store.key() == mended.layers[2].key != wrong.key


def test_the_stage_tokenises_each_row_once(in_empty_folder, monkeypatch):
    store, encode, texts = Store(in_empty_folder, ["A robin", "A bird"]), tokens.encode, []

    def counting(tokenizer, rendered):
        texts.append(rendered.text)
        return encode(tokenizer, rendered)

    monkeypatch.setattr(tokens, "encode", counting)
    store.extract()
    assert texts == store.rows
