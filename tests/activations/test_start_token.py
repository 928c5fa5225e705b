"""No row is pooled at position 0, the attention sink."""

import numpy as np
import pytest
import torch
from tiny_models import tiny_model, tiny_tokenizer

import probegeom as pg
from probegeom.activations.prompts import Prompt
from probegeom.activations.tokens import tokenize


@pytest.mark.parametrize(
    ("lacks", "start"), [((), "<s>"), (("bos_token",), "</s>"), (("bos_token", "eos_token"), "\n")]
)
def test_the_start_is_bos_or_eos_or_a_line_break(lacks, start):
    tokenizer = tiny_tokenizer()
    for name in lacks:
        setattr(tokenizer, name, None)
    prompts = [Prompt("A"), Prompt("A robin", span=(0, 1)), Prompt("A robin")]
    rows = tokenize(tokenizer, prompts, max_tokens=9)
    assert [tokenizer.decode(row.ids) for row in rows] == [
        f"{start}A",
        f"{start}A robin",
        "A robin",
    ]
    assert all(row.pooled == {"last": [1], "mean": [1]} for row in rows)


def test_a_start_token_does_not_push_a_row_past_the_limit():
    (row,) = tokenize(tiny_tokenizer(), [Prompt("A robin is", span=(0, 1))], max_tokens=3)
    assert tiny_tokenizer().decode(row.ids) == "<s>A robin"


@pytest.mark.parametrize("pooling", ["last", "mean"])
@torch.no_grad()
def test_one_token_has_its_state_after_the_start_token(tiny_llama, pooling):
    ids = torch.tensor([tiny_tokenizer()("<s>A").input_ids])
    expected = tiny_model()(ids, output_hidden_states=True).hidden_states[2][:, 1]
    found = pg.extract(tiny_llama, ["A"], layers=[2], pooling=pooling, dtype="float32")
    np.testing.assert_allclose(found[2], expected, atol=1e-4)
