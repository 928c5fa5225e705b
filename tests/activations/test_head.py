import numpy as np
import pytest
import torch
from tiny_models import ARCHITECTURES, CORPUS, WIDTH, save_tiny, tiny_model, tiny_tokenizer
from transformers import BertConfig, BertForMaskedLM, GPT2ForSequenceClassification

from probegeom.activations import head, passages
from probegeom.activations.loading import load_model
from probegeom.activations.settings import ModelSettings
from probegeom.activations.tokens import single_tokens
from probegeom.errors import InputError
from probegeom.geometry.causal.output_layer import OutputLayer

WITH_LAYER_NORM = ("mpt", "gpt_neo", "gpt2", "gpt_neox", "bloom")


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer("<s> $A")


def assert_reproduces_logits(model, tokenizer):
    rows = [[0, 9, 8], [0, 5, 6, 7, 30]]
    layer = OutputLayer(*head.output_weights(model, tokenizer), *head.logit_scale_and_cap(model))
    assert len(layer.matrix) == len(tokenizer) < model.config.vocab_size
    found = dict(head.head_states(model, rows, batch_tokens=64))
    for index, row in enumerate(rows):
        expected = model(torch.tensor([row])).logits[0, :, : len(tokenizer)].detach().numpy()
        assert layer.logits(layer.products(found[index])) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_rows_times_states_give_the_models_logits(architecture, tokenizer):
    model = tiny_model(architecture)
    if architecture == "gemma2":
        model.config.final_logit_softcapping = 2.0
    assert_reproduces_logits(model, tokenizer)


def test_a_bias_and_a_scale_are_found_and_another_rule_is_refused(tokenizer):
    def change_logits(change):
        def hook(_model, _args, output):
            output.logits = change(output.logits)

        return model.register_forward_hook(hook)

    model = tiny_model()
    model.lm_head = torch.nn.Linear(WIDTH, model.config.vocab_size)
    with change_logits(lambda logits: logits / 8):
        assert_reproduces_logits(model, tokenizer)
    with change_logits(torch.square), pytest.raises(InputError, match="scaled or capped"):
        head.logit_scale_and_cap(model)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_only_layer_norm_holds_a_direction_constant(architecture):
    model = tiny_model(architecture)
    for name, weight in model.named_parameters():
        if weight.ndim == 1 and name.endswith("weight"):
            torch.nn.init.uniform_(weight, 0.5, 2)
    constant = head.constant_directions(model)
    assert constant.shape == (WIDTH, architecture in WITH_LAYER_NORM)
    ((_, states),) = head.head_states(model, [list(range(40))], batch_tokens=64)
    assert (np.ptp(states @ constant, axis=0) < 1e-4).all()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: tiny_model().model, "lacks lm_head"),
        (lambda: GPT2ForSequenceClassification(tiny_model("gpt2").config), "classifier"),
        (
            lambda: BertForMaskedLM(
                BertConfig(vocab_size=400, hidden_size=24, num_hidden_layers=1, intermediate_size=8)
            ),
            "later tokens",
        ),
    ],
)
def test_a_model_without_an_output_matrix_is_refused(tmp_path, build, reason):
    torch.manual_seed(0)
    with pytest.raises(InputError, match=f"no output matrix.*{reason}"):
        load_model(ModelSettings(name=save_tiny(tmp_path, build()), dtype="float32"), head=True)


@pytest.mark.parametrize("template", ["$A", "<s> $A"])
def test_sampled_states_are_those_of_the_sampled_text(template):
    model, tokenizer = tiny_model("gpt2"), tiny_tokenizer(template)

    def sample(seed):
        return passages.sample_passages(model, tokenizer, ["The", "A"], 100, seed=seed, progress=id)

    rows, states = sample(0)
    assert rows == sample(0)[0] != sample(1)[0]
    assert not {token for row in rows for token in row[1:]} - set(range(2, len(tokenizer)))
    again = [
        model.transformer(torch.tensor([row]))[0][0, -passages.PASSAGE_TOKENS :] for row in rows
    ]
    assert states == pytest.approx(torch.cat(again).detach().numpy(), abs=1e-3)


def test_a_users_text_is_read_in_order_without_position_zero(tokenizer):
    model, text = tiny_model(), " ".join(CORPUS * 3)
    rows = passages.cut_passages(tokenizer, text, 10_000)
    assert tokenizer.decode([token for row in rows for token in row[1:]]) == text
    states = passages.read_passages(model, rows, batch_tokens=100, progress=id)
    expected = torch.cat([model.model(torch.tensor([row]))[0][0, 1:] for row in rows])
    assert states == pytest.approx(expected.detach().numpy(), abs=1e-3)


def test_words_are_single_tokens_after_a_space(tokenizer):
    found = single_tokens(tokenizer, ["city", "zebra", "is in", "</s>"])
    assert found == {"city": tokenizer.convert_tokens_to_ids("Ġcity")}
