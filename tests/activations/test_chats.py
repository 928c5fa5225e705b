import numpy as np
import pytest
from tiny_models import tiny_tokenizer

import probegeom as pg
from probegeom.activations.prompts import Prompt
from probegeom.activations.tokens import tokenize

TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}[{{ turn.role }}]\n{{ turn.content | trim }}"
    "{{ eos_token }}\n{% endfor %}"
)
REPLY = "A robin is a kind of bird."


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


def pooled_text(tokenizer, prompt):
    (row,) = tokenize(tokenizer, [prompt], max_tokens=999)
    assert row.pooled["last"] == row.pooled["mean"][-1:]
    return tokenizer.decode([row.ids[position] for position in row.pooled["mean"]]), row.ids


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer("<s> $A", chat_template=TEMPLATE)


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (chat("Tell me.", REPLY), REPLY),
        (chat("Tell me.", f"  {REPLY}\n"), REPLY),
        (chat(f"Repeat: {REPLY}", REPLY, "Again.", "No."), "No."),
        (chat("Tell me.", REPLY, f"So: {REPLY}"), REPLY),
        (chat("Tell me.", "s"), "s"),
        (chat("Only a question?"), "Only a question?"),
    ],
)
def test_only_the_last_reply_is_pooled_and_the_ids_are_the_templates(tokenizer, turns, expected):
    text, ids = pooled_text(tokenizer, Prompt.of(turns))
    assert text == expected
    assert ids == tokenizer.apply_chat_template(turns)["input_ids"]
    assert ids.count(tokenizer.bos_token_id) == 1


def test_a_reply_is_not_mistaken_for_its_copy_in_a_later_turn(tokenizer):
    prompts = [Prompt.of(chat("Tell me.", REPLY, *later)) for later in ([], [REPLY])]
    short, longer = tokenize(tokenizer, prompts, max_tokens=999)
    assert short.pooled == longer.pooled


@pytest.mark.parametrize("is_chat", [True, False])
def test_a_span_narrows_the_pooling(tokenizer, is_chat):
    text = f"  {REPLY}"
    messages = Prompt.of(chat("A robin?", text)).messages if is_chat else ()
    start = text.index("kind")
    assert pooled_text(tokenizer, Prompt(text, messages, (start, start + 7)))[0] == " kind of"


def test_a_base_model_gets_a_plain_template():
    tokenizer = tiny_tokenizer("<s> $A")
    text, ids = pooled_text(tokenizer, Prompt.of(chat("Tell me.", REPLY)))
    assert tokenizer.decode(ids) == f"<s>User: Tell me.\nAssistant: {REPLY}"
    assert text.strip() == REPLY


def test_a_template_does_not_see_todays_date():
    tokenizer = tiny_tokenizer(chat_template="{{ strftime_now('%d %b %Y') }}" + TEMPLATE)
    _, ids = pooled_text(tokenizer, Prompt.of(chat("Tell me.", REPLY)))
    assert tokenizer.decode(ids).startswith("26 Jul 2024")


@pytest.mark.parametrize(
    ("template", "reply", "message"),
    [
        (TEMPLATE, " ", "has no tokens to pool"),
        (TEMPLATE.replace("trim", "upper"), REPLY, "alters or drops"),
        ("{{ raise_exception('No system role') }}", REPLY, r"refuses it \(No system role\)"),
    ],
)
def test_a_reply_that_cannot_be_found_is_an_error(template, reply, message):
    with pytest.raises(ValueError, match=f"Row 0 .*{message}"):
        pooled_text(tiny_tokenizer(chat_template=template), Prompt.of(chat("Tell me.", reply)))


def test_the_library_takes_chats_beside_texts(tiny_llama):
    rows = [chat("Tell me.", REPLY), f"User: Tell me.\nAssistant: {REPLY}", REPLY]
    as_chat, written_out, bare = pg.extract(tiny_llama, rows, layers=[2], dtype="float32")[2]
    np.testing.assert_allclose(as_chat, written_out, atol=1e-5)
    assert not np.allclose(as_chat, bare, atol=0.01)
