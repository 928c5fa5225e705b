"""Every row is scored, however long, as plain transformers would score its pieces."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import probegeom
from tiny_models import CORPUS, save_tiny, tiny_model, tiny_tokenizer

import probegeom as pg
from probegeom.activations import layouts, passes
from probegeom.activations.pieces import cut
from probegeom.activations.token_row import TokenRow
from probegeom.cli import main
from probegeom.data.builtin.catalogue import builtin_domain
from probegeom.detection import on_cluster

WORDS = " ".join(CORPUS).split()
TOKENIZER = tiny_tokenizer("<s> $A")
FRAMES = {(0, 0): tiny_tokenizer(), (1, 0): TOKENIZER, (1, 1): tiny_tokenizer("<s> $A </s>")}


def words(count):
    return " ".join(np.random.default_rng(count).choice(WORDS, count))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The model's context is 256 tokens, and the study's limit 64."""
    folder = tmp_path_factory.mktemp("long")
    save_tiny(folder / "model", tokenizer=TOKENIZER)
    rows = builtin_domain("cities").rows[:80]
    table = pd.DataFrame({"text": row.text, "label": row.label} for row in rows)
    table.to_csv(folder / "train.csv", index=False)
    model = ["model.name=./model", "model.dtype=float32", "model.max_tokens=64"]
    study = ["data.path=train.csv", "layers=2", "splits=1", "tracking.enabled=false"]
    probegeom(folder, "run", *model, *study)
    pg.fit_detector(folder / "results/latest").save(folder / "d.safetensors")
    return folder


@pytest.fixture
def load(folder):
    return lambda **settings: pg.load_detector(folder / "d.safetensors", **settings)


@torch.no_grad()
def plain_scores(detector, text, length):
    """Windows that start with BOS and move by half, of which the last ends with the text."""
    model, (bos, *ids), scores = tiny_model(), TOKENIZER(text).input_ids, []
    while len(scores) < len(ids):
        start = max(min(len(scores) - (length - 1) // 2, len(ids) - length + 1), 0)
        shown = torch.tensor([[bos, *ids[start : start + length - 1]]])
        states = model(shown, output_hidden_states=True).hidden_states[2][0, 1:].numpy()
        scores += list(states[len(scores) - start :] @ detector.weights + detector.bias)
    return np.array(scores)


@pytest.mark.parametrize(("given_limit", "length"), [(None, 256), (40, 40), (9999, 256)])
def test_every_aggregate_is_that_of_plain_transformers(load, given_limit, length):
    detector = load(max_tokens=given_limit) if given_limit else load()
    texts = [words(count) for count in (600, 5, 120, 9, 300)]
    assert 64 < len(TOKENIZER(texts[2]).input_ids) <= 256 < len(TOKENIZER(texts[4]).input_ids)
    expected = [plain_scores(detector, text, length) for text in texts]
    for found, scores, text in zip(detector.token_scores(texts), expected, texts, strict=True):
        assert found["score"].to_numpy() == pytest.approx(scores, abs=1e-3)
        assert "".join(found["token"]) == text
    for options, combine in [
        ({}, lambda scores: scores[-1]),
        ({"aggregate": "mean"}, np.mean),
        ({"aggregate": "max"}, np.max),
        ({"window": 50}, lambda one: pd.Series(one).rolling(min(50, len(one))).mean().max()),
    ]:
        found = detector.score(texts, **options)
        assert found == pytest.approx(list(map(combine, expected)), abs=1e-3)


@given(
    frame=st.sampled_from(list(FRAMES)),
    length=st.integers(4, 30),
    wanted=st.sets(st.integers(1, 98), min_size=2),
    is_last_averaged=st.booleans(),
)
def test_each_pooled_token_is_read_once_and_in_context(frame, length, wanted, is_last_averaged):
    opening, closing, positions = [0] * frame[0], [1] * frame[1], sorted(wanted)
    ids = [*opening, *range(100 + len(opening), 199), *closing]
    averaged = positions if is_last_averaged else positions[:-1]
    pieces = cut(TokenRow(ids, {"last": positions[-1:], "mean": averaged}), length, FRAMES[frame])
    read = []
    for piece in pieces:
        own, places = piece.row.ids, piece.row.pooled["mean"]
        body = own[len(opening) : len(own) - len(closing)]
        assert own == [*opening, *range(body[0], body[0] + length - sum(frame)), *closing]
        assert places[0] >= max(min(own[places[0]] - 100, (length - sum(frame)) // 2), 1)
        read += [own[place] for place in places[: piece.n_averaged]]
    assert read == [ids[position] for position in averaged]
    assert own[piece.row.pooled["last"][0]] == ids[positions[-1]]


def test_the_commands_score_long_rows_and_show_them(folder, in_empty_folder, load):
    texts = [words(count) for count in (*range(3, 43), 900)]
    pd.DataFrame({"text": texts}).to_csv("rows.csv", index=False)
    own = str(folder / "d.safetensors")
    main(["calibrate", own, "rows.csv", "--aggregate", "max", "--out", "c.safetensors"])
    main(
        ["score", "c.safetensors", "rows.csv", "--out", "s.csv", "--html", "p.html", "--top", "41"]
    )
    expected = plain_scores(load(), texts[-1], 256)
    assert pd.read_csv("s.csv").eval("score + allowance").iloc[-1] == pytest.approx(
        expected.max(), abs=1e-3
    )
    assert (in_empty_folder / "p.html").read_text().count("<mark") > len(expected)


def test_lengths_count_the_tokens_of_a_mean(load):
    detector, texts = load(), [words(400), "", words(4)]

    def lengths(rows):
        return detector.evaluate(rows).scored.lengths.tolist()

    assert lengths(texts) == [len(TOKENIZER(text).input_ids) - 1 for text in texts]
    assert lengths(np.ones((2, 32))) == [0, 0]


@pytest.mark.parametrize("cause", ["an error", "an estimate"])
def test_a_row_that_memory_cannot_hold_is_read_in_shorter_pieces(load, monkeypatch, cause):
    pool_batch = passes.pool_batch

    def within_memory(loaded, batch, *rest):
        if batch.inputs["input_ids"].numel() > 130:
            raise torch.OutOfMemoryError if cause == "an error" else AssertionError
        return pool_batch(loaded, batch, *rest)

    monkeypatch.setattr(passes, "pool_batch", within_memory)
    detector, texts = load(batch_tokens=128), [words(600), words(5), words(6)]
    if cause == "an estimate":
        config = detector.model.text.reader.extractor.loaded.model.config
        config.sliding_window = 200
        monkeypatch.setattr(layouts.os, "sysconf", lambda _: 600)
    expected = [plain_scores(detector, text, 128).mean() for text in texts]
    assert detector.score(texts, aggregate="mean") == pytest.approx(expected, abs=1e-3)


def test_a_very_long_row_is_never_packed():
    model, ids = tiny_model(), [2] * 100_000
    model.config.max_position_embeddings = 10**6
    rows = [ids, ids[:-1], ids[:-2]]
    assert not layouts.choose_layout(model, rows, rows, batch_tokens=1024).packs


@pytest.mark.parametrize(("settings", "length"), [({}, 256), ({"max_tokens": 40}, 40)])
def test_a_clusters_job_cuts_rows_as_a_local_one(
    load, monkeypatch, in_empty_folder, settings, length
):
    def stop(**fields):
        raise InterruptedError(fields["work"].args[0])

    monkeypatch.setattr(on_cluster, "Score", stop)
    with pytest.raises(InterruptedError) as stopped:
        load(**settings).evaluate([words(5)], slurm=True)
    assert stopped.value.args[0].text.reader._piece_tokens == length
