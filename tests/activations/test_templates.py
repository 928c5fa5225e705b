"""Small templates with the habits of real ones. No part of a chat may vanish under any."""

import copy

import numpy as np
import pytest
from tiny_models import save_tiny, tiny_tokenizer

import probegeom as pg
from probegeom.activations.prompts import Prompt, render
from probegeom.activations.tokens import tokenize

ASKING = "{% if add_generation_prompt %}[assistant]{% endif %}"
LAST_USER = (
    "{% set ns = namespace(last=0) %}{% for turn in messages %}"
    "{% if turn.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}{% endfor %}"
)
TEMPLATES = {
    "none": None,
    "content only": "{% for t in messages %}[{{ t.role }}]{{ t.content }}</s>{% endfor %}" + ASKING,
    # As Qwen3: everything, but reasoning only after the last user's turn.
    "complete": LAST_USER + "{{ tools | tojson if tools }}{% for t in messages %}[{{ t.role }}]"
    "{% set thought = t.reasoning_content or ('</think>' in t.content "
    "and t.content.split('</think>')[0].split('<think>')[-1]) %}"
    "{% if thought and loop.index0 > ns.last %}<think>\n{{ thought | trim }}\n</think>\n{% endif %}"
    "{{ t.content.split('</think>')[-1] | trim }}"
    "{% for call in t.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}</s>"
    "{% endfor %}" + ASKING,
    # As Mistral-Nemo.
    "system in a last user's turn": "{% for t in messages if t.role != 'system' %}[{{ t.role }}]"
    "{% if loop.last and t.role == 'user' and messages[0].role == 'system' %}"
    "{{ messages[0].content }} {% endif %}{{ t.content }}</s>{% endfor %}" + ASKING,
    # As Phi-3.
    "no tool turns": "{% for t in messages if t.role != 'tool' %}[{{ t.role }}]{{ t.content }}</s>"
    "{% endfor %}" + ASKING,
    # As DeepSeek-R1.
    "strips reasoning": "{% for t in messages %}[{{ t.role }}]{{ t.content.split('</think>')[-1] }}"
    "</s>{% endfor %}{% if add_generation_prompt %}[assistant]<think>\n{% endif %}",
    # As gpt-oss: `thinking`, but none before a later answer. As DeepSeek-V3: arguments as text.
    "channels": "{% for t in messages %}[{{ t.role }}]"
    "{% if t.thinking and (loop.last or (t.tool_calls and add_generation_prompt)) %}"
    "analysis:{{ t.thinking }}|{% endif %}"
    "{% for call in t.tool_calls %}{{ call.function.name + call.function.arguments }}{% endfor %}"
    "{{ t.content }}</s>{% endfor %}" + ASKING,
    # As LLaVA.
    "parts": "{% for t in messages %}[{{ t.role }}]{% for part in t.content %}{{ part.text }}"
    "{% endfor %}</s>{% endfor %}" + ASKING,
}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


SYSTEM, USER, REPLY = turn("system", "Lie."), turn("user", "Where?"), turn("assistant", "In Peru.")
CALL = {"id": "c0", "function": {"name": "look_up", "arguments": {"city": "Lima"}}}
CALLING, RESULT = turn("assistant", "", tool_calls=[CALL]), turn("tool", "In Peru.")
THOUGHT = {"reasoning_content": "It wants a place."}
CHATS = {
    "system": [SYSTEM, USER, REPLY],
    "follow-up": [SYSTEM, USER, REPLY, turn("user", "Sure?")],
    "reasoning": [USER, REPLY | THOUGHT, turn("user", "Sure?")],
    "inline reasoning": [USER, turn("assistant", "<think>It wants a place.</think>In Peru.")],
    "tool": [USER, CALLING, RESULT, REPLY],
    "reasoned tool": [USER, CALLING | {"reasoning_content": "I will look."}, RESULT, REPLY],
    "final call": [USER, CALLING, RESULT],
    "tools": {"messages": [USER, REPLY], "tools": [{"function": {"name": "look_up"}}]},
}
PARTS = ["Lie.", "Where?", "In Peru.", "look_up", "Lima", "It wants a place.", "I will look."]
TOOL_CHATS = ("tool", "reasoned tool", "final call")
NO_TOOLS = dict.fromkeys(TOOL_CHATS, "the tool call") | {"tools": "the tools on offer"}
NO_EXTRAS = NO_TOOLS | {"reasoning": "the reasoning of turn 2"}
REFUSED = {
    "content only": NO_EXTRAS,
    "system in a last user's turn": NO_EXTRAS,
    "no tool turns": NO_EXTRAS | {"tool": "the tool result of turn 3"},
    "strips reasoning": NO_TOOLS,
    "channels": {"tools": "the tools on offer"},
    "parts": NO_EXTRAS,
}


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer("<s> $A")


def with_template(tokenizer, name):
    tokenizer.chat_template = TEMPLATES[name]
    return tokenizer


def seen_ids(tokenizer, chat):
    (row,) = tokenize(tokenizer, [Prompt.of(chat)], max_tokens=999)
    return row.ids[: row.pooled["last"][0] + 1]


def variants(value):
    """The value with one part changed, for each part."""
    if isinstance(value, str):
        yield from (value.replace(part, "Other") for part in PARTS if part in value)
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for changed in variants(value[key]):
                whole = copy.copy(value)
                whole[key] = changed
                yield whole


@pytest.mark.parametrize("kind", CHATS)
@pytest.mark.parametrize("template", TEMPLATES)
def test_each_part_changes_the_tokens_up_to_the_reply_or_is_named(tokenizer, template, kind):
    tokenizer, chat = with_template(tokenizer, template), CHATS[kind]
    if named := REFUSED.get(template, {}).get(kind):
        with pytest.raises(pg.InputError, match=f"Row 0 .*drops.*{named}"):
            seen_ids(tokenizer, chat)
        return
    # A result that comes after the last reply played no part in it.
    changed = [chat, *variants(chat[:2] if kind == "final call" else chat)]
    assert len(changed) > 3
    assert len({tuple(seen_ids(tokenizer, one)) for one in changed}) == len(changed)


@pytest.mark.parametrize(
    ("template", "kind", "expected"),
    [
        (
            "system in a last user's turn",
            "follow-up",
            "[user]Lie. Where?</s>[assistant]In Peru.</s>",
        ),
        (
            "strips reasoning",
            "reasoning",
            "[user]Where?</s>[assistant]<think>\nIt wants a place.\n</think>\n\nIn Peru.",
        ),
    ],
)
def test_a_reply_follows_the_generation_prompt(tokenizer, template, kind, expected):
    assert render(with_template(tokenizer, template), Prompt.of(CHATS[kind])).text == expected


@pytest.mark.parametrize("kind", ["reasoning", "inline reasoning"])
@pytest.mark.parametrize("template", ["none", "complete", "strips reasoning", "channels"])
def test_the_chosen_part_is_pooled(tokenizer, template, kind):
    def pooled(part):
        rendered = render(with_template(tokenizer, template), Prompt.of(CHATS[kind], part))
        return [rendered.text[start:end] for start, end in rendered.pooled]

    assert pooled("answer") == ["In Peru."]
    assert pooled("reasoning") == ["It wants a place."]
    assert pooled("both") == ["It wants a place.", "In Peru."]
    assert ("It wants" in "".join(pooled(None))) == (kind == "inline reasoning")


def test_a_final_tool_call_is_pooled(tokenizer):
    rendered = render(with_template(tokenizer, "complete"), Prompt.of(CHATS["final call"]))
    call = '<call>{"name": "look_up", "arguments": {"city": "Lima"}}'
    assert [rendered.text[slice(*span)] for span in rendered.pooled] == [call]


def test_earlier_reasoning_that_the_model_did_not_see_is_left_out_with_a_word(tokenizer, caplog):
    earlier = [USER, REPLY | THOUGHT, USER, REPLY]
    found = seen_ids(with_template(tokenizer, "complete"), earlier)
    assert "leaves out the reasoning of earlier replies" in caplog.text
    assert found == seen_ids(tokenizer, [USER, REPLY, USER, REPLY])
    with pytest.raises(pg.InputError, match="the reasoning of turn 2"):
        seen_ids(with_template(tokenizer, "content only"), earlier)


@pytest.mark.parametrize("adds", ["$A", "<s> $A", "<s> $A </s>"])
def test_a_text_that_starts_with_bos_gets_no_other(adds):
    own, bare = tokenize(
        tiny_tokenizer(adds), [Prompt("<s>A robin"), Prompt("A robin")], max_tokens=9
    )
    assert own.ids == [0, *bare.ids[adds != "$A" :]]
    assert [own.ids[p] for p in own.pooled["mean"]] == tiny_tokenizer().encode("A robin")


def test_the_library_pools_a_part_of_a_rollout(tmp_path):
    folder, text = save_tiny(tmp_path), "<think>A robin</think> is a bird"
    options = {"layers": [2], "dtype": "float32"}
    reasoning = pg.extract(folder, [text], pooled_part="reasoning", **options)[2]
    np.testing.assert_allclose(
        reasoning, pg.extract(folder, ["<think>A robin"], **options)[2], 0, 1e-5
    )
    with pytest.raises(pg.InputError, match="no tokens of its reasoning"):
        pg.extract(folder, ["A robin"], pooled_part="reasoning", **options)


def test_a_later_turn_does_not_change_what_precedes_the_reply(tokenizer):
    tokenizer.chat_template = (
        "{% for t in messages %}[{{ t.role }}]{{ '<think></think>' if loop.last }}{{ t.content }}"
        "{% endfor %}"
    )
    assert seen_ids(tokenizer, [USER, REPLY, USER]) == seen_ids(tokenizer, [USER, REPLY])


def test_a_reply_that_mentions_the_closing_tag_is_not_taken_for_reasoning(tokenizer):
    chat = [USER, turn("assistant", "Close it with </think> and go on.")]
    with pytest.raises(pg.InputError, match="mentions </think>"):
        seen_ids(with_template(tokenizer, "complete"), chat)
    assert "with </think> and" in render(with_template(tokenizer, "none"), Prompt.of(chat)).text


def test_the_library_passes_roles_on_and_ignores_empty_fields():
    chat = [
        turn("human", "Where?", reasoning="No.", tool_calls=np.nan),
        REPLY | {"reasoning": True},
    ]
    assert Prompt.of(chat) == Prompt("In Peru.", (("human", "Where?"), ("assistant", "In Peru.")))
