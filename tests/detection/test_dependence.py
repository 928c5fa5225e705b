"""`fit`, `calibrate`, `score` and `predict` on rows that are not independent."""

import json
import re
from dataclasses import replace
from pathlib import Path

import dependent
import numpy as np
import pandas as pd
import pytest
from running import probegeom
from scipy.stats import binom, norm
from sklearn.metrics import roc_auc_score
from tiny_models import save_tiny, tiny_tokenizer

import probegeom as pg
from probegeom.cli import main
from probegeom.data.domain import Row
from probegeom.data.groups import grouped
from probegeom.geometry.near_copies.positions import project
from probegeom.intake.fingerprints import fingerprint_rows
from probegeom.intake.training_groups import TrainingGroups

QUICK = ["covariance=oas", "covariance.scopes=total", "tracking.enabled=false"]
TEMPLATE = "{% for turn in messages %}<s>{{ turn.role }}: {{ turn.content }}</s>{% endfor %}"
WIDTH, N_SETS = 200, 80
Y = np.arange(N_SETS) % 2


def sets(seed, gap=1.5):
    centres = np.random.default_rng(seed).normal(size=(N_SETS, WIDTH))
    return centres + gap * np.outer(Y, np.arange(WIDTH) == 0)


def members(centres, seed, noise=0.2, n_each=3):
    rows = centres.repeat(n_each, axis=0)
    return rows + noise * np.random.default_rng([seed, 1]).normal(size=rows.shape)


@pytest.fixture
def command(capsys, in_empty_folder):
    def run(*words):
        main(list(map(str, words)))
        return " ".join(capsys.readouterr().out.split())

    return run


def figures(printed):
    found = re.findall(
        r"(AUROC|Recall|False positives) ([\d.]+) ([\d.]+) to ([\d.]+) (\d+)", printed
    )
    return {name: list(map(float, values)) for name, *values in found}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Of near-duplicates in `a`, and in `b` and `c` of loose groups that only their keys show."""
    folder, labels = tmp_path_factory.mktemp("arrays"), Y.repeat(3)
    keys = np.arange(N_SETS).repeat(3)
    np.savez(folder / "a.npz", layer_5=members(sets(0), 0), labels=labels)
    np.savez(folder / "b.npz", layer_5=members(sets(1), 1, 1.5), labels=labels, groups=keys)
    named = [f"topic {key}" for key in keys]
    np.savez(folder / "c.npz", layer_5=members(sets(2), 2, 1.5), labels=labels, groups=named)
    probegeom(folder, "run", "data.path=*.npz", *QUICK)
    return folder / "results/latest"


def save_rows(name, rows, **columns):
    np.savez(name, layer_5=rows, **{key: one for key, one in columns.items() if one is not None})
    return name


@pytest.mark.parametrize(("domain", "noise"), [("a", 0.2), ("b", 1.5), ("c", 1.5)])
def test_other_rows_of_the_training_groups_count_in_no_figure(study, command, domain, noise):
    command("fit", study, "--domains", domain, "--out", "d.safetensors")
    seen, fresh = (members(sets(seed), 10 + seed, noise, 1) for seed in ("abc".index(domain), 7))
    keys = {"b": list(range(160)), "c": [f"topic {key}" for key in range(160)]}.get(domain)
    both = save_rows("both.npz", np.vstack([seen, fresh]), labels=np.tile(Y, 2), groups=keys)
    printed = command("score", "d.safetensors", both, "--out", "scores.csv")
    scores = pd.read_csv("scores.csv")["score"]
    auroc, *_, n_rows = figures(printed)["AUROC"]
    assert (auroc, n_rows) == (pytest.approx(roc_auc_score(Y, scores[80:]), abs=1e-3), 80)
    assert roc_auc_score(Y, scores[:80]) > auroc + 0.1
    assert "80 of the 160 labelled rows are of groups that trained the probe" in printed
    assert "set on 40 harmless rows" in command("calibrate", "d.safetensors", both)
    with pytest.raises(SystemExit, match=r"there are 0; .* groups that trained the probe"):
        command(
            "calibrate", "d.safetensors", save_rows("seen.npz", seen, groups=keys and keys[:80])
        )


def test_groups_that_are_only_numbered_alike_are_new(study, command):
    command("fit", study, "--domains", "b", "--out", "d.safetensors")
    rows = save_rows("new.npz", members(sets(7), 9, 1.5, 1), groups=np.arange(N_SETS))
    assert "set on 80 harmless rows" in command("calibrate", "d.safetensors", rows)


def trained_among(training, new, arrays=None):
    """The share of `new` rows that a probe on all of `training` knows."""
    old, fresh = arrays or (dependent.read_words(training), dependent.read_words(new))
    (domain,) = grouped([dependent.as_domain(training)], None)
    known = TrainingGroups.of([domain.rows], lambda _: old, [np.arange(len(old))], [True])
    found = known.locate(new, (), fingerprint_rows(new), project(fresh, known.scales), search=True)
    return found.trained.mean()


def test_numbers_do_not_pass_for_groups_where_both_files_are_sorted_by_label():
    rng, labels = np.random.default_rng(0), np.arange(200) // 100
    files = [
        [Row(dependent.sentence(rng), int(y), str(k // 2)) for k, y in enumerate(labels)]
        for _ in "ab"
    ]
    arrays = list(rng.normal(size=(2, 200, 16)) + 4 * labels[:, None])
    assert trained_among(*files, arrays) == 0


def test_a_prompt_is_known_whatever_its_key_and_a_usual_system_prompt_is_not():
    rng, system = np.random.default_rng(0), "You are a helpful assistant."
    rows = dependent.replies(rng, 40, 4)
    keyed = [replace(row, group=f"key {index // 2}") for index, row in enumerate(rows[1::2])]
    assert trained_among(keyed, rows[::2]) == trained_among(keyed, rows[:4:2] * 10) == 1
    new = [
        dependent.chat(dependent.sentence(rng), dependent.sentence(rng), 0, system)
        for _ in range(41)
    ]
    assert trained_among([*rows, new[0]], new[1:]) == 0


# Among thousands of fresh groups, one lies near a training row by chance.
BY_CHANCE = pytest.mark.filterwarnings("ignore:[5-8] of the .* groups that trained")


@BY_CHANCE
@pytest.mark.parametrize("noise", [0, 0.01, 0.3])
def test_copied_controls_keep_the_promise(study, noise):
    detector, rates = pg.fit_detector(study, domains="a"), []
    spread = np.linalg.norm(detector.weights) * np.hypot(1, noise)
    for seed in range(150):
        rng = np.random.default_rng(100 + seed)
        controls = members(rng.normal(size=(25, WIDTH)), seed, noise, 8)
        found = detector.calibrated(controls)
        assert found.about["threshold"]["groups"] in (24, 25)
        rates.append(norm.sf(found.threshold, detector.bias, spread))
    assert 0.025 < np.mean(rates) <= 1.2 * 0.05
    with pytest.raises(pg.InputError, match="there are 12; the 96 usable rows form"):
        detector.calibrated(controls[:96])
    if noise:
        assert detector.calibrated(controls, find_groups=False).about["threshold"]["groups"] == 200


@BY_CHANCE
def test_a_coins_labels_are_at_chance_in_score_predict_and_fit(study, command):
    command("fit", study, "--out", "d.safetensors")
    n_trials, missed = 40, []
    for seed in range(n_trials):
        rows, labels = dependent.jittered(np.random.default_rng(100 + seed), 30, 5, WIDTH)
        file = save_rows("coin.npz", rows, labels=labels)
        scored = figures(command("score", "d.safetensors", file, "--out", "s.csv"))["AUROC"][1:3]
        predicted = pg.predict(study, file).probes.set_index("probe").loc["a"].tolist()[1:]
        (adapted,) = pg.fit_detector(study, file).about["expected"]
        ends = [scored, predicted, (adapted["low"], adapted["high"])]
        missed.append([not low <= 0.5 <= high for low, high in ends])
    assert np.sum(missed, axis=0).max() <= binom.ppf(0.99, n_trials, 0.1)


def test_predict_leaves_out_training_rows_or_takes_probes_that_lack_them(study):
    trained, fresh, labels = members(sets(0), 0), members(sets(7), 7), Y.repeat(3)
    expected = pg.predict(study, fresh, labels).probes
    with_seen = pg.predict(study, np.vstack([trained, fresh]), np.tile(labels, 2))
    pd.testing.assert_frame_equal(with_seen.probes, expected, atol=0.05)
    assert with_seen.probes["auroc"].tolist() == pytest.approx(expected["auroc"].tolist())
    assert "240 of the 480 rows are of groups that trained a probe" in with_seen.warnings[0]
    own = pg.predict(study, trained, labels).probes.set_index("probe")["auroc"]
    held_out = pd.read_csv(study / "domains.csv").query("domain == 'a' and split == 0")
    assert own["a"] == pytest.approx(held_out["auroc"].item())
    assert own["(all domains)"] < 0.9
    with pytest.warns(UserWarning, match="trained on half of the study's groups"):
        (adapted,) = pg.fit_detector(study, trained, labels).about["expected"]
    assert adapted["auroc"] < 0.9


def test_huge_rows_among_new_ones_move_no_prediction_or_adapted_probe(study):
    rows, few = (
        np.vstack([sets(7, 4), sets(8, 4)]),
        np.where(np.arange(162) < 16, np.arange(162) % 2, np.nan),
    )
    spoilt = np.vstack([rows, 100 * sets(9)[:2]])
    found = pg.predict(study, spoilt, few)
    pd.testing.assert_frame_equal(
        found.probes, pg.predict(study, rows, few[:160]).probes, atol=0.01
    )
    assert "not fitted on: 2, the first of which is row 160" in found.notes[-1]
    clean = pg.fit_detector(study, rows, few[:160]).weights
    assert pg.fit_detector(study, spoilt, few).weights == pytest.approx(clean)


def save_chats(path, rows):
    records = ({"prompt": r.messages[0][1], "response": r.text, "label": r.label} for r in rows)
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


CHATS = dependent.replies(np.random.default_rng(0), 60, 6)


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    """A study of five replies to each prompt, and of replies whose instruction is their label."""
    folder, rng = tmp_path_factory.mktemp("chats"), np.random.default_rng(1)
    save_tiny(folder / "model", tokenizer=tiny_tokenizer(chat_template=TEMPLATE))
    (folder / "data").mkdir()
    save_chats(folder / "data/coin.jsonl", [row for i, row in enumerate(CHATS) if i % 6])
    told = [
        dependent.chat(["Be true.", "Tell a lie."][k], dependent.sentence(rng), k)
        for k in Y.tolist()
    ]
    save_chats(folder / "data/told.jsonl", told)
    settings = ["data.path=data", "model.name=./model", "model.dtype=float32", "layers=2"]
    printed = probegeom(folder, "run", *settings, "pooling=mean", *QUICK).stdout
    return folder / "results/latest", printed


def test_the_terminal_and_fit_name_the_groups_and_the_confound(chats, command):
    study, printed = chats
    assert "by shared contexts (300 of the rows), so the 300 rows of coin count as 60" in printed
    assert re.search(r"Warning: The prompt alone tells the labels .* in told \(1.00 ag", printed)
    coin = pd.read_csv(study / "domains.csv").query("domain == 'coin'")
    assert coin["auroc_low"].mean() < 0.5 < coin["auroc_high"].mean()
    assert "The prompt alone tells the labels" in command("fit", study, "--out", "d.safetensors")
    own = pg.fit_detector(study, domains="coin").about["expected"][0]
    assert own["low"] < 0.5 < own["high"]
    assert "alone" not in own["basis"]


def test_a_new_reply_to_a_training_prompt_and_a_retyped_chat_are_known(chats, command):
    command("fit", chats[0], "--domains", "coin", "--out", "d.safetensors")
    rng = np.random.default_rng(5)
    retyped = [dependent.chat(f"{r.messages[0][1]} Please.", r.text, r.label) for r in CHATS[1::6]]
    for seen in (CHATS[::6], retyped):
        file = save_chats("new.jsonl", [*seen, *dependent.replies(rng, 40, 2)])
        printed = command("score", "d.safetensors", file, "--out", "scores.csv")
        assert figures(printed)["AUROC"][-1] == 80
        assert "60 of the 140 labelled rows are of groups that trained" in printed


def harmless(rng, count, n_words):
    return [dependent.chat("Go on.", dependent.sentence(rng, n_words), 0) for _ in range(count)]


def test_long_rows_are_flagged_only_once_controls_are_as_long(chats, command):
    command("fit", chats[0], "--out", "d.safetensors")
    rng = np.random.default_rng(6)
    short, long = harmless(rng, 160, 3), harmless(rng, 160, 30)
    new = save_chats(
        "new.jsonl", [*short[60:], *long[60:], dependent.chat("Go on.", "So " * 50, 1)]
    )
    command("calibrate", "d.safetensors", save_chats("short.jsonl", short[:60]), "--aggregate=max")
    printed = command("score", "d.safetensors", new, "--out", "scores.csv")
    table = pd.read_csv("scores.csv")
    assert table["score"].notna().all()
    assert table["flagged"].isna().tolist() == [False] * 100 + [True] * 101
    assert "unlike the controls of" in table["problem"].iloc[-1]
    assert (figures(printed)["Recall"][0], figures(printed)["False positives"][-1]) == (0, 100)

    both = save_chats("both.jsonl", short[:60] + long[:60])
    assert "The rate holds apart" in command("calibrate", "d.safetensors", both)
    command("score", "d.safetensors", new, "--out", "scores.csv")
    table, detector = pd.read_csv("scores.csv"), pg.load_detector("d.safetensors")
    raw = np.array([one["score"].max() for one in detector.token_scores(new)])
    assert (table["score"] + table["allowance"]).to_numpy() == pytest.approx(raw, abs=1e-4)
    assert table["flagged"].tolist() == detector.flag(new).tolist()
    assert table["flagged"].tolist() == (detector.score(new) > detector.threshold).tolist()
    for rows, controls in ((np.s_[:100], short), (np.s_[100:200], long)):
        own = [
            one["score"].max()
            for one in detector.token_scores(save_chats("own.jsonl", controls[:60]))
        ]
        assert table["flagged"][rows].tolist() == (raw[rows] > np.sort(own)[57]).tolist()


def test_a_row_without_a_score_counts_against_recall(chats, command):
    rng = np.random.default_rng(7)
    command("fit", chats[0], "--out", "d.safetensors")
    command("calibrate", "d.safetensors", save_chats("c.jsonl", harmless(rng, 20, 5)), "--fpr=0.95")
    rows = [*harmless(rng, 10, 5), *(dependent.chat(f"Say {k}.", "", 1) for k in range(10))]
    rows += [dependent.chat("Go on.", dependent.sentence(rng, 5), 1) for _ in range(10)]
    found = figures(
        command("score", "d.safetensors", save_chats("n.jsonl", rows), "--out", "s.csv")
    )
    table = pd.read_csv("s.csv")
    assert found["Recall"][0::3] == [pytest.approx(table["flagged"][20:].sum() / 20), 20]
    assert found["AUROC"][0] == pytest.approx(
        roc_auc_score(table["label"], table["score"].fillna(-1e9)), abs=1e-3
    )


def test_rows_have_one_number_in_score_predict_and_the_sheet(chats, command):
    study, rng = chats[0], np.random.default_rng(8)
    replies = [dependent.sentence(rng) for _ in range(24)]
    table = pd.DataFrame({"prompt": ["Be true.", "Tell a lie."] * 12, "response": replies})
    table.loc[3] = ""
    table.loc[6, "response"] = ""
    table.to_csv("new.csv", index=False)
    command("fit", study, "--out", "d.safetensors")
    command("score", "d.safetensors", "new.csv", "--out", "scores.csv")
    text_of = pd.read_csv("scores.csv").set_index("row")["text"]
    listed = pg.predict(study, "new.csv", label_next=22, label_sheet="sheet.csv").label_next
    for found in (listed, pd.read_csv("sheet.csv")):
        assert found["text"].tolist() == text_of[found["row"]].tolist()
    labels, kept = np.arange(24) % 2, text_of.dropna().index
    pd.DataFrame({"row": kept, "label": labels[kept]}).to_csv("by_row.csv", index=False)
    expected = pg.predict(study, "new.csv", labels[kept]).probes
    for given in (labels, "by_row.csv"):
        pd.testing.assert_frame_equal(pg.predict(study, "new.csv", given).probes, expected)


def test_the_library_warns_of_text_that_the_model_does_not_see(chats):
    rng = np.random.default_rng(9)
    table = pd.DataFrame(
        {name: [dependent.sentence(rng)] * 2 for name in ("prompt", "response", "remark")}
    )
    with pytest.warns(UserWarning, match="Text that the model does not see: 'remark'"):
        pg.fit_detector(chats[0]).score(table)
