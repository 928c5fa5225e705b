"""Activations that the first release got right keep its keys, and those it got wrong lose them."""

import json
from pathlib import Path

import pytest
from tiny_models import save_tiny, tiny_tokenizer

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


def released_key(commit, rows):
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
    return digest(["activations", 1, numerics | settings, {}])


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
