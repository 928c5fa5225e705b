"""Carrying a detector to models whose right answer is known."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from running import planned_jobs, probegeom
from sklearn.metrics import roc_auc_score
from tiny_models import save_adapter, save_tiny, tiny_model, tiny_tokenizer
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from tuned_models import labelled, permuted, tuned
from word_models import TEMPLATE, TOKENIZER, chat, texts, word_tokenizer

import probegeom as pg
from probegeom.activations import extractor, loading
from probegeom.activations.differences import compare_texts
from probegeom.activations.prompts import Prompt
from probegeom.detection import teaching
from probegeom.detection.detector import ResultWarning
from probegeom.geometry.probes.linear import Probe

pytestmark = pytest.mark.filterwarnings("ignore::probegeom.detection.detector.ResultWarning")

STUDY = "data.path=rows.csv model.name=./model model.dtype=float32 layers=2 splits=1 window=3"
STUDY = [*STUDY.split(), "data.prompt=w1", "covariance=oas", "tracking.enabled=false"]
ROWS, FRESH = list(labelled(1)["text"]), labelled(2, 100)
HARMLESS = texts(200, 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, plain = tmp_path_factory.mktemp("carry"), word_tokenizer()
    plain.chat_template = None
    models = {"model": tiny_model(), "tuned": tuned(0.2), "permuted": permuted()}
    for name, model in models.items():
        save_tiny(folder / name, model, TOKENIZER)
    save_tiny(folder / "plain", tuned(0.2), plain)
    tuned(0.2).save_pretrained(folder / "bare")
    labelled(0).to_csv(folder / "rows.csv", index=False)
    for name, rows in {"unlabelled": ROWS, "harmless": HARMLESS}.items():
        pd.DataFrame({"text": rows}).to_csv(folder / f"{name}.csv", index=False)
    probegeom(folder, "run", *STUDY, "pooling=last,mean,window,attention", draw=False)
    for point in folder.glob("results/latest/probes/*"):
        pg.fit_detector(point).save(folder / f"{point.name.rpartition('-')[2]}.safetensors")
    return folder


def load(folder, pooling="mean", **options):
    return pg.load_detector(folder / f"{pooling}.safetensors", **options)


@pytest.mark.parametrize("pooling", ["last", "mean", "window", "attention"])
def test_its_own_model_gives_back_the_scores_even_from_few_rows(folder, pooling):
    old = load(folder, pooling)
    new = old.carried(ROWS[:30], folder / "model")
    assert new.score(FRESH) == pytest.approx(old.score(FRESH), abs=1e-3)
    assert (new.about["layer"], new.about["pooling"]) == (2, pooling)
    assert new.about["carried"]["correlation"] == pytest.approx(1)
    assert new.about["expected"][0]["auroc"] == pytest.approx(
        old.about["expected"][0]["auroc"], abs=0.01
    )


@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_a_model_with_its_features_in_another_order_gets_the_same_scores(folder, pooling):
    old = load(folder, pooling)
    scores = old.score(FRESH)
    frozen = load(folder, pooling, model=folder / "permuted", allow_other_model=True)
    assert np.corrcoef(scores, frozen.score(FRESH))[0, 1] < 0.8
    old.carried(ROWS, folder / "permuted").save(path := folder / f"new-{pooling}.safetensors")
    assert pg.load_detector(path).score(FRESH) == pytest.approx(scores, abs=0.05 * scores.std())


def test_tokens_are_paired_by_where_they_end_across_tokenisers():
    class Reader:
        def __init__(self, tokenizer):
            self.tokenizer = tokenizer

        def read(self, text):
            (row,) = extractor.tokenize_numbered(self.tokenizer, {0: Prompt(text)}, 99).values()
            tokens = [self.tokenizer.decode([row.ids[at]]).strip() for at in row.pooled["mean"]]
            return teaching._places(self, row), np.array(tokens)

    old, words = Reader(TOKENIZER).read("w1 w23 w4")
    new, pieces = Reader(tiny_tokenizer("<s> $A")).read("w1 w23 w4")
    paired = list(zip(pieces, words[np.searchsorted(old[:-1], new)], strict=True))
    assert [word for piece, word in paired if piece in ("2", "3", "4")] == ["w23", "w23", "w4"]


def test_a_token_detector_carries_to_a_tokeniser_that_splits_every_word(folder, tmp_path):
    numbered = {word.removeprefix("w"): n for word, n in TOKENIZER.get_vocab().items()}
    halves = Tokenizer(models.WordLevel(numbered | {"w": numbered.pop("<pad>")}, "user"))
    halves.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Digits()]
    )
    split = PreTrainedTokenizerFast(tokenizer_object=halves, chat_template=TEMPLATE)
    save_tiny(tmp_path / "other", permuted(), split)
    old = load(folder, "window")
    new = old.carried(ROWS, tmp_path / "other", layers=[0, 1, 2])
    assert len(new.token_scores(ROWS[:1])[0]) == 2 * len(old.token_scores(ROWS[:1])[0])
    assert roc_auc_score(FRESH["label"], new.score(FRESH)) > 0.8


def test_the_old_threshold_is_dropped_and_controls_set_one_for_its_rate(folder):
    old = load(folder).calibrated(HARMLESS, 0.2, aggregate="max")
    bare = old.carried(ROWS, folder / "tuned")
    assert bare.threshold is None
    assert (bare.about["pooling"], bare.about["window"]) == ("window", 1)
    new = old.carried(ROWS, folder / "tuned", controls=texts(1000, 4))
    assert new.about["threshold"]["aggregate"] == "max"
    assert new.flag(texts(2000, 5)).mean() == pytest.approx(0.2, abs=0.04)


def test_no_row_both_carries_the_probe_and_counts_as_a_control_or_in_a_figure(folder):
    new = load(folder).carried([*HARMLESS, *ROWS[1::2]], folder / "tuned", controls=HARMLESS)
    n_carrying, n_controls = new.about["carried"]["rows"], new.about["threshold"]["controls"]
    assert 70 < n_controls < 130
    assert n_carrying + n_controls <= len(HARMLESS) + 100
    new = load(folder).carried(ROWS, folder / "tuned")
    assert not new.evaluate(labelled(1)).figures
    assert not new.evaluate(labelled(0)).figures
    assert new.evaluate(FRESH).figures


def test_copies_of_the_first_training_rows_are_still_known(folder):
    old, trained = load(folder), labelled(0)
    trained = trained[trained["text"].str.count(" ") > 12]
    shared = " ".join(trained["text"]).split()
    rows = [" ".join([row, *shared[: 20 * (n % 5)]]) for n, row in enumerate(ROWS)]
    new = old.carried(rows, folder / "tuned")
    assert np.array_equal(new.file.groups.common, old.file.groups.common)
    assert not new.evaluate(trained.assign(text=trained["text"] + " w1")).figures


def test_one_model_is_in_memory_at_a_time(folder, monkeypatch):
    loaded, load_model = [], loading.load_model

    def counting(*arguments, **options):
        gc.collect()
        assert not any(one() for one in loaded)
        loaded.append(weakref.ref((found := load_model(*arguments, **options)).model))
        return found

    monkeypatch.setattr(loading, "load_model", counting)
    (old := load(folder)).score(ROWS[:2])
    new = old.carried(ROWS, folder / "tuned", controls=HARMLESS)
    new.carried(ROWS, folder / "permuted")
    assert len(loaded) == 4


def test_a_model_that_lacks_what_the_probe_reads_is_refused(folder, tmp_path):
    save_tiny(tmp_path / "random", tiny_model(seed=5), TOKENIZER)
    old = load(folder, "last")
    reading = Probe(np.random.default_rng(0).normal(size=len(old.weights)), 0)
    old = replace(old, file=replace(old.file, probe=reading))
    with pytest.raises(pg.InputError, match=r"correlation of -?0\.[0-4]\d, .* from 0.5"):
        old.carried(ROWS, tmp_path / "random")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS[:10], {}, "needs 30 different rows .* there are 10"),
        (ROWS[:10] * 5, {}, "needs 30 different rows .* there are 10"),
        (np.ones((50, 32)), {}, "give text"),
        (ROWS, {"controls": HARMLESS[:5]}, "needs 19 harmless rows"),
        (ROWS, {"fpr": 0.1}, "Give controls"),
        (ROWS, {"layers": [9]}, "Layer 9 is out of range"),
        (ROWS, {"chat_template": "missing.jinja/a/b"}, "no such file"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(folder, monkeypatch, rows, options, message):
    monkeypatch.delattr(loading, "load_model")
    with pytest.raises(pg.InputError, match=message):
        load(folder).carried(rows, folder / "tuned", **options)


def test_rows_of_one_class_draw_a_warning(folder):
    low = np.array(ROWS)[(old := load(folder)).score(ROWS) < 0]
    with pytest.warns(ResultWarning, match="takes 0% of these rows for label 1"):
        old.carried(low, folder / "permuted")


def test_an_adapter_and_a_folder_without_a_tokeniser_are_carried_to(folder, tmp_path):
    old = load(folder)
    old.carried(ROWS, folder / "bare").save(tmp_path / "bare.safetensors")
    expected = old.carried(ROWS, folder / "tuned").score(FRESH)
    assert pg.load_detector(tmp_path / "bare.safetensors").score(FRESH) == pytest.approx(
        expected, abs=1e-4
    )
    save_adapter(tmp_path / "adapter", folder / "model", lora_alpha=1)
    old.carried(ROWS, tmp_path / "adapter").save(tmp_path / "adapted.safetensors")
    adapted = pg.load_detector(tmp_path / "adapted.safetensors")
    assert np.corrcoef(adapted.score(FRESH), old.score(FRESH))[0, 1] > 0.8


def test_the_command_writes_what_the_library_gives_and_replaces_no_input(folder):
    words = ["carry", "mean.safetensors", "unlabelled.csv", "--model", "tuned", "--layers", "1,67%"]
    done = probegeom(folder, *words, "--controls", "harmless.csv", "--fpr", 0.1, "--out", "e.st")
    expected = load(folder).carried(
        ROWS, folder / "tuned", controls=HARMLESS, fpr=0.1, layers=[1, 2]
    )
    assert pg.load_detector(folder / "e.st").threshold == pytest.approx(expected.threshold)
    said = " ".join(done.stdout.split())
    assert f"correlation of {expected.about['carried']['correlation']:.2f}" in said
    assert f"expect an AUROC of {expected.about['expected'][0]['auroc']:.2f}" in said
    assert "same text" not in said
    for out in ("mean.safetensors", "e.st"):
        assert probegeom(folder, *words, "--out", out, check=False).returncode == 1


def test_another_text_is_named_unless_a_template_makes_it_the_same(folder, tmp_path):
    def differences(found):
        return [note for note in found.notes if "same text" in note]

    frozen = {"model": folder / "plain", "allow_other_model": True}
    (note,) = differences(found := load(folder, **frozen).evaluate(FRESH, n_shown=1))
    assert "'<s> user w1 </s> <s> assistant" in note
    assert "'User: w1\\nAssistant:" in note
    assert b"layer 2 of plain" in found.token_page()
    assert differences(load(folder).carried(ROWS, folder / "plain"))

    (tmp_path / "own.jinja").write_text(TEMPLATE)
    expected = load(folder, model=folder / "tuned", allow_other_model=True).score(FRESH)
    for named in (folder / "model", tmp_path / "own.jinja", TEMPLATE):
        found = load(folder, **frozen, chat_template=named).evaluate(FRESH)
        assert found.table["score"].to_numpy() == pytest.approx(expected, abs=1e-4)
        assert not differences(found)
    new = load(folder).carried(ROWS, folder / "plain", chat_template=tmp_path / "own.jinja")
    assert new.about["chat_template"] == TEMPLATE
    assert not differences(new)


def test_a_start_token_is_a_difference_and_what_follows_the_reply_is_none():
    found = compare_texts(tiny_tokenizer(), tiny_tokenizer("<s> $A"), [Prompt("Paris")])
    assert (found.old, found.new, found.is_of_templates) == ("Paris", "<s>Paris", False)
    longer = word_tokenizer()
    longer.chat_template += " w9"
    assert compare_texts(TOKENIZER, longer, [Prompt.of(chat("w1", "w2"))]) is None


def test_a_threshold_belongs_to_its_template(folder):
    load(folder, chat_template="none").calibrated(HARMLESS).save(folder / "none.safetensors")
    with pytest.warns(ResultWarning, match="under another model.chat_template"):
        load(folder, "none").flag(HARMLESS)


def test_a_studys_template_is_in_its_keys_by_content_and_stays_with_its_detector(folder):
    (file := folder / "t.jinja").write_text(f"w5 {TEMPLATE}")
    words = [*STUDY[:-4], *STUDY[-3:], "pooling=mean", "name=templated"]
    probegeom(folder, "run", *words, "model.chat_template=t.jinja", draw=False)
    expected = pg.extract(
        folder / "model",
        [chat("w1", "w2 w3")],
        layers=[2],
        pooling="mean",
        dtype="float32",
        chat_template=file,
    )
    file.write_text(f"w6 {TEMPLATE}")
    assert "extract" in planned_jobs(folder, *words, "model.chat_template=t.jinja")
    detector = pg.fit_detector(folder / "results/latest")
    assert detector.score(["w2 w3"]) == pytest.approx(detector.score(expected), abs=1e-4)
    plain = [one for one in words if "prompt" not in one]
    probegeom(folder, "run", *plain, draw=False)
    assert "extract" not in planned_jobs(folder, *plain, "model.chat_template=t.jinja")
