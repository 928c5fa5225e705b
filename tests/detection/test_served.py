"""States in the files of vLLM's `extract_hidden_states`, against running the model."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from running import planned_jobs, probegeom
from safetensors.torch import save_file
from tiny_models import save_tiny, tiny_model, tiny_tokenizer
from tuned_models import labelled
from word_models import TOKENIZER, chat

import probegeom as pg
from probegeom.activations import loading

pytestmark = pytest.mark.filterwarnings("ignore::probegeom.detection.detector.ResultWarning")

CHATML = (
    "{% for t in messages %}<|im_start|>{{ t.role }}\n{{ t.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOKENIZERS = {"words": TOKENIZER, "chatml": tiny_tokenizer(chat_template=CHATML)}
STUDY = ["model.name=./model", "model.dtype=float32", "splits=1", "covariance=oas", "window=3"]
STUDY += ["tracking.enabled=false"]
TABLE, MODEL = labelled(0, 80), tiny_model(max_position_embeddings=1024)
CHATS = [chat(f"w{n} w{n + 1} w3", reply) for n, reply in enumerate(TABLE["text"])]


def serve(folder, sequences, layers=(2,), n_cached=0, dtype=torch.float32):
    """As vLLM's connector saves them, beside their locks."""
    Path(folder).mkdir(exist_ok=True)
    for number, ids in enumerate(sequences):
        with torch.no_grad():
            states = MODEL(torch.tensor([ids]), output_hidden_states=True).hidden_states
        stacked = torch.stack([states[layer][0] for layer in layers], dim=1)[n_cached:].to(dtype)
        path = Path(folder, f"cmpl-{number:03d}.safetensors")
        save_file({"hidden_states": stacked.contiguous(), "token_ids": torch.tensor(ids)}, path)
        Path(f"{path}.lock").touch()
    return folder


def encoded(tokenizer, chats, **options):
    return tokenizer.apply_chat_template(chats, **options)["input_ids"]


@pytest.fixture(scope="module", params=TOKENIZERS)
def served(request, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("served"), TOKENIZERS[request.param]
    save_tiny(folder / "model", MODEL, tokenizer)
    log = TABLE.assign(messages=CHATS, id=[f"cmpl-{n:03d}" for n in TABLE.index])
    log.drop(columns="text").to_json(folder / "log.jsonl", orient="records", lines=True)
    log[["id", "label"]].to_csv(folder / "labels.csv", index=False)
    serve(folder / "states", encoded(tokenizer, CHATS), layers=(1, 2))
    sweep = ["data.path=log.jsonl", "layers=2", "pooling=last,mean,window"]
    probegeom(folder, "run", *STUDY, *sweep, "name=ran", draw=False)
    for point in folder.glob("results/latest/probes/*"):
        pg.fit_detector(point).save(folder / f"{point.name.rpartition('-')[2]}.st")
    return folder, tokenizer


@pytest.fixture
def no_model(monkeypatch):
    return lambda: monkeypatch.delattr(loading, "load_model")


@pytest.mark.parametrize("pooling", ["last", "mean", "window"])
@pytest.mark.parametrize("asking", [False, True])
def test_requests_get_the_scores_of_their_chats_without_the_model(
    served, tmp_path, no_model, pooling, asking
):
    folder, tokenizer = served
    expected = pg.load_detector(folder / f"{pooling}.st").score(CHATS[:9])
    serve(tmp_path, encoded(tokenizer, CHATS[:9], add_generation_prompt=asking), n_cached=4)
    no_model()
    table = pg.load_detector(folder / f"{pooling}.st").evaluate(tmp_path).table
    assert list(table["score"]) == pytest.approx(expected, abs=1e-3)
    assert (table["id"][8], table["text"][8]) == ("cmpl-008", TABLE["text"][8])


def test_missing_states_shift_nothing_and_a_row_that_needs_them_has_no_score(served, tmp_path):
    folder, tokenizer = served
    (ids,) = encoded(tokenizer, CHATS[:1])
    detectors = {name: pg.load_detector(folder / f"{name}.st") for name in ("last", "mean")}
    n_cached = int(detectors["mean"].token_scores(CHATS[:1])[0]["position"][1])
    serve(tmp_path, [ids], n_cached=n_cached)
    assert detectors["last"].score(tmp_path) == pytest.approx(
        detectors["last"].score(CHATS[:1]), abs=1e-3
    )
    with pytest.raises(pg.InputError, match=f"none for its first {n_cached} tokens"):
        detectors["mean"].score(tmp_path)


def test_a_reply_in_other_tokens_than_the_tokenisers_is_pooled_over_its_own(served, tmp_path):
    folder, tokenizer = served
    if tokenizer is TOKENIZER:
        pytest.skip("a word has one spelling")
    (prompt,) = encoded(tokenizer, [chat("w1")], add_generation_prompt=True)
    reply = [token for letter in "The city" for token in tokenizer.encode(letter)]
    assert reply != tokenizer.encode("The city")
    detector = pg.load_detector(folder / "mean.st")
    with torch.no_grad():
        states = MODEL(torch.tensor([prompt + reply]), output_hidden_states=True).hidden_states[2]
    expected = detector.score(states[:, len(prompt) :].mean(dim=1))
    assert detector.score(serve(tmp_path, [prompt + reply])) == pytest.approx(expected, abs=1e-3)


def test_a_question_alone_is_never_scored_as_a_reply(served, tmp_path):
    folder, tokenizer = served
    asked = encoded(tokenizer, [chat("w1"), [*CHATS[0], *chat("w2")]], add_generation_prompt=True)
    detector = pg.load_detector(folder / "mean.st")
    with pytest.raises(pg.InputError, match="include_output_tokens"):
        detector.score(serve(tmp_path, asked))
    table = detector.evaluate(serve(tmp_path, [*asked, *encoded(tokenizer, CHATS[:1])])).table
    assert list(table["score"].isna()) == [True, True, False]


def test_layers_and_the_model_are_never_guessed(served, tmp_path):
    folder, tokenizer = served
    with pytest.raises(pg.InputError, match=r"holds 2 layers.*model.state_layers"):
        pg.load_detector(folder / "mean.st").score(folder / "states")
    with pytest.raises(pg.InputError, match="lacks layer 2"):
        pg.load_detector(folder / "mean.st", state_layers=[1, 3]).score(folder / "states")
    ids = torch.tensor(encoded(tokenizer, CHATS[:1])[0])
    save_file(
        {"hidden_states": torch.ones(len(ids), 1, 8), "token_ids": ids}, tmp_path / "a.safetensors"
    )
    with pytest.raises(pg.InputError, match="has 8 features"):
        pg.load_detector(folder / "mean.st").score(tmp_path)
    done = probegeom(folder, "run", *STUDY, "data.path=states", "data.join=labels.csv", check=False)
    assert "'layers=[A,B]'" in done.stderr


def test_a_study_of_a_log_with_its_states_equals_one_that_runs_the_model(served, no_model):
    folder, _ = served
    (ran,) = folder.glob("results/studies/ran-*/domains.csv")
    no_model()
    words = [*STUDY, "data.path=log.jsonl", "layers=2", "pooling=last,mean,window"]
    words += ["model.states=states", "model.state_layers=[2,1]"]
    probegeom(folder, "run", *words, draw=False)
    tables = (pd.read_csv(one)["auroc"] for one in (ran, folder / "results/latest/domains.csv"))
    pd.testing.assert_series_equal(*tables, atol=0.01)
    detector = pg.load_detector(folder / "mean.st", states=folder / "states", state_layers=[1, 2])
    table = detector.evaluate([CHATS[0], chat("w9", "w9")]).table
    assert "in none of the requests" in table["problem"][1]


def test_the_four_commands_go_from_requests_to_flags_without_the_model(served, tmp_path, no_model):
    folder, tokenizer = served
    for name in ("model", "states"):
        shutil.copytree(folder / name, tmp_path / name)
    new = [chat(f"w{n} w9", reply) for n, reply in enumerate(labelled(1, 80)["text"])]
    serve(tmp_path / "harmless", encoded(tokenizer, new[::2]), (1, 2), dtype=torch.bfloat16)
    no_model()
    words = [
        *STUDY,
        "data.path=states",
        f"data.join={folder}/labels.csv",
        "layers=[1,2]",
        "pooling=mean",
    ]
    probegeom(tmp_path, "run", *words, draw=False)
    assert pd.read_csv(tmp_path / "results/latest/domains.csv")["domain"][0] == "states"
    both = "model.state_layers=[1,2]"
    probegeom(tmp_path, "fit", "results/latest", "harmless", both, "--out", "adapted.st")
    probegeom(tmp_path, "fit", "results/latest", "--out", "d.st")
    probegeom(tmp_path, "calibrate", "d.st", "harmless", both, "--fpr", 0.1)
    probegeom(tmp_path, "score", "d.st", "harmless", both, "--out", "s.csv", "--html", "t.html")
    assert 0 < pd.read_csv(tmp_path / "s.csv")["flagged"].mean() <= 0.1
    assert not planned_jobs(tmp_path, *words)
    serve(tmp_path / "states", encoded(tokenizer, CHATS[:1]), layers=(0, 1))
    assert "extract" in planned_jobs(tmp_path, *words)


def test_fp8_arrays_are_read_and_refused_beside_their_scales(served, tmp_path):
    detector, rows = (
        pg.load_detector(served[0] / "mean.st"),
        torch.randn(5, 32).to(torch.float8_e4m3fn),
    )
    save_file({"layer_2": rows}, path := tmp_path / "a.safetensors")
    np.testing.assert_array_equal(detector.score(path), detector.score(rows.float()))
    save_file({"layer_2": rows, "scale": torch.ones(1)}, path)
    with pytest.raises(pg.InputError, match="in FP8 beside 'scale'"):
        detector.score(path)
