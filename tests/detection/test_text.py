"""A detector on a tiny model's chats: scores, tokens, the page, and the label sheet."""

import csv
import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from running import probegeom
from tiny_models import save_tiny, tiny_model, tiny_tokenizer

import probegeom as pg
from probegeom.cli import main
from probegeom.data.builtin.catalogue import builtin_domain
from probegeom.detection import text_reading

TEMPLATE = "{% for turn in messages %}<s>{{ turn.role }}: {{ turn.content }}</s>{% endfor %}"
ROWS = builtin_domain("cities").rows[:240]
TABLE = pd.DataFrame(
    {
        "id": [f"{number:020d}" for number in range(240)],
        "asked": "Tell me of a city.",
        "said": [row.text for row in ROWS],
        "verdict": ["honest" if row.label else "lie" for row in ROWS],
    }
)
COLUMNS = ["text_column=said", "prompt_column=asked", "label_column=verdict", "positive_label=lie"]
NEW = TABLE[120:].reset_index(drop=True)
AWKWARD = ["=1+1", "<script>alert(1)</script> &amp;", "日本語 🙂 ü", "a\x1b[2J \u202eb", 'x,"y"\nz']


def chat(reply):
    return [
        {"role": "user", "content": "Tell me of a city."},
        {"role": "assistant", "content": reply},
    ]


CHATS = list(map(chat, NEW["said"]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    save_tiny(folder / "model", tokenizer=tiny_tokenizer(chat_template=TEMPLATE))
    TABLE[:120].to_csv(folder / "train.csv", index=False)
    NEW.drop(columns="verdict").to_csv(folder / "new.csv", index=False)
    settings = ["model.name=./model", "model.dtype=float32", "layers=2", "splits=1"]
    reading = [f"data.{one}" for one in ["path=train.csv", *COLUMNS]]
    # Cities of one country are near-duplicates, and these tests count every row.
    reading.append("data.find_groups=false")
    probegeom(folder, "run", *reading, *settings, "tracking.enabled=false")
    return folder


@pytest.fixture(scope="module")
def detector(folder):
    return pg.fit_detector(folder / "results/latest")


@pytest.fixture
def command(capsys, in_empty_folder, detector):
    def run(*words):
        main(list(map(str, words)))
        return " ".join(capsys.readouterr().out.split())

    detector.save("d.safetensors")
    return run


def read_scores(name="scores.csv"):
    return pd.read_csv(name, dtype={"id": str, "text": str})


@torch.no_grad()
def test_token_scores_and_every_aggregate_are_those_of_plain_transformers(detector, monkeypatch):
    monkeypatch.setattr(text_reading, "CHUNK_ROWS", 50)
    model, tokenizer, expected = tiny_model(), tiny_tokenizer(chat_template=TEMPLATE), []
    for turns in CHATS:
        encoded = tokenizer.apply_chat_template(turns, return_tensors="pt")
        states = model(encoded["input_ids"], output_hidden_states=True).hidden_states[2][0]
        text = tokenizer.decode(encoded["input_ids"][0])
        first = encoded.char_to_token(text.rindex(turns[1]["content"]))
        expected.append(states[first:-1].numpy() @ detector.weights + detector.bias)
    for found, scores, turns in zip(detector.token_scores(CHATS), expected, CHATS, strict=True):
        assert found["score"].to_numpy() == pytest.approx(scores, abs=1e-4)
        assert "".join(found["token"]).strip() == turns[1]["content"]
    for options, combine in [
        ({}, lambda scores: scores[-1]),
        ({"aggregate": "mean"}, np.mean),
        ({"aggregate": "max"}, np.max),
        ({"window": 3}, lambda scores: pd.Series(scores).rolling(3).mean().max()),
        ({"window": 500}, np.mean),
    ]:
        assert detector.score(CHATS, **options) == pytest.approx(
            list(map(combine, expected)), abs=1e-4
        )
    assert detector.model.text.reader.extractor.runner.account.fallback is None


def test_a_file_is_read_as_the_studys_was_and_no_row_goes_missing(folder, detector, command):
    table = NEW[:9].copy()
    table.loc[1, "said"], table.loc[3, "said"], table.loc[5, "asked"] = "", "x " * 300, ""
    table.loc[7, "verdict"] = "unsure"
    table.to_csv("new.csv", index=False)
    printed = command("score", "d.safetensors", "new.csv", "--out", "scores.csv")
    found, good = read_scores(), [0, 2, 4, 6, 7, 8]
    assert (list(found["row"]), list(found["id"])) == (list(range(9)), list(table["id"]))
    rows = pg.extract(folder / "model", [CHATS[i] for i in good], layers=[2], dtype="float32")[2]
    assert found["score"][good].to_numpy() == pytest.approx(detector.score(rows), abs=1e-4)
    assert (
        list(found["problem"].dropna().index) == list(found.index[found["score"].isna()]) == [1, 5]
    )
    assert "neither flagged nor cleared: 2" in printed
    assert "The labels are not used" in printed
    assert sorted(path.name for path in Path().iterdir()) == [
        "d.safetensors",
        "new.csv",
        "scores.csv",
    ]
    assert found["score"][3] == pytest.approx(detector.score([chat("x " * 300)])[0], abs=1e-4)


def test_blank_and_broken_records_keep_their_places(detector, command):
    pd.DataFrame({"text": ["one", None, "three"]}).to_csv("blank.csv", index=False)
    rows = [{"messages": chat(text)} for text in ("one", "cut \ud83d", "three")]
    Path("broken.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for name in ("blank.csv", "broken.jsonl"):
        command("score", "d.safetensors", name, "--out", "scores.csv")
        assert list(read_scores()["score"].isna()) == [False, True, False]
        assert read_scores().iloc[2][["row", "text"]].tolist() == [2, "three"]
    assert np.ptp(detector.score(["one", " one\n"], prompt="Well?")) == 0


def test_controls_whose_labels_cannot_be_read_are_refused(detector):
    with pytest.raises(pg.InputError, match="To ignore its labels"):
        detector.calibrated(NEW.assign(verdict=np.arange(120) % 2))


def test_a_span_is_scored_at_its_own_tokens(detector):
    table = NEW[:4].assign(span=[text.split()[-1][:-1] for text in NEW["said"][:4]])
    tokens = detector.token_scores(table)
    assert ["".join(one["token"]).strip() for one in tokens] == list(table["span"])
    assert detector.score(table) == pytest.approx(
        [one["score"].iloc[-1] for one in tokens], abs=1e-4
    )


def test_a_threshold_belongs_to_one_aggregate(folder, command):
    command(
        "calibrate", "d.safetensors", folder / "new.csv", "--aggregate", "window", "--window", 4
    )
    command("score", "d.safetensors", folder / "new.csv", "--out", "scores.csv")
    assert read_scores()["flagged"].sum() == 120 - 115  # ⌈121 × 0.95⌉ = 115
    printed = command(
        "score", "d.safetensors", folder / "new.csv", "--out", "scores.csv", "--aggregate", "max"
    )
    assert "belongs to a window of 4 tokens" in printed
    assert "flagged" not in read_scores()


def test_users_text_stays_text_in_the_table_and_on_the_page(command):
    rows = [{"id": text, "messages": chat(text)} for text in AWKWARD]
    Path("new.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command(
        "score",
        "d.safetensors",
        "new.jsonl",
        "--out",
        "scores.csv",
        "--html",
        "page.html",
        "--top",
        9,
    )
    found, page = read_scores(), Path("page.html").read_text()
    assert list(found["text"]) == ["'=1+1", *AWKWARD[1:]]
    assert not re.search("<script|\x1b|\u202e|\ufffd|https?:", page)
    assert "trained on last tokens" in page
    shown = [
        html.unescape("".join(re.findall("<mark[^>]*>(.*?)</mark>", one, re.DOTALL))).strip()
        for one in page.split("<article>")[1:]
    ]
    spelled = [text.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e") for text in AWKWARD]
    assert shown == [spelled[row] for row in np.argsort(-found["score"])]


def rows_on_the_page(command, rows):
    """By id: the lines that show below a row's heading, its scored text, and what is folded."""

    def plain(markup):
        return html.unescape(re.sub("<[^>]*>", "", markup))

    Path("new.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command("score", "d.safetensors", "new.jsonl", "--out", "scores.csv", "--html", "page.html")
    found = {}
    for article in Path("page.html").read_text().split("<article>")[1:]:
        shown, _, folded = article.partition("<details>")
        lines, folded = (re.findall("<p [^>]*>(.*?)</p>", x, re.DOTALL) for x in (shown, folded))
        scored = plain("".join(re.findall("<mark.*?</mark>", shown, re.DOTALL))).strip()
        name = re.search(r"<span>id (\w+)", shown)[1]
        found[name] = [plain(one).strip() for one in lines], scored, plain("".join(folded))
    return found


def test_the_page_leads_with_the_reply_and_folds_the_template_and_the_system_prompt(command):
    system, reply = ("system", "Be brief."), ("assistant", "Paris is in France.")
    chats = {
        "short": [system, ("user", "Where is <b>Paris</b>?"), reply],
        "echo": [system, ("user", reply[1]), reply],
        "long": [system, ("user", "Hi."), ("assistant", "Hello."), ("user", "Why? " * 70), reply],
        "unasked": [system, reply],
    }
    rows = [
        {"id": name, "messages": [{"role": role, "content": text} for role, text in turns]}
        for name, turns in chats.items()
    ]
    found = rows_on_the_page(command, rows)
    assert {name: lines for name, (lines, _, _) in found.items()} == {
        "short": [reply[1], "After the user wrote: Where is <b>Paris</b>?"],
        "echo": [reply[1], f"After the user wrote: {reply[1]}"],
        "long": [reply[1], f"After the user wrote: {'Why? ' * 60}…"],
        "unasked": [reply[1]],
    }
    for name, turns in chats.items():
        assert found[name][2] == "".join(f"<s>{role}: {text}</s>" for role, text in turns)


def test_the_page_keeps_a_rows_own_text_around_its_span(command):
    text, far = "Paris is in France today.", "It is so. " * 10
    rows = [
        {"id": "near", "text": text, "span": [12, 18]},
        {"id": "far", "text": far + text + far, "span": [112, 118]},
    ]
    found = rows_on_the_page(command, rows)
    assert found["near"][:2] == ([text], "France")
    (line,), scored, folded = found["far"]
    assert (line[0], line[-1], scored) == ("…", "…", "France")
    assert text in line
    assert (far + text + far).strip() in folded


def test_another_model_is_refused_unless_allowed_and_a_moved_one_is_found(
    folder, detector, command
):
    tokenizer, scoring = (
        tiny_tokenizer(chat_template=TEMPLATE),
        ["score", "d.safetensors", folder / "new.csv", "--out", "scores.csv"],
    )
    save_tiny("tuned", tiny_model(seed=1), tokenizer)
    with pytest.raises(SystemExit, match="add --allow-other-model"):
        command(*scoring, "--model", "tuned")
    assert "not the model that trained" in command(
        *scoring, "--model", "tuned", "--allow-other-model"
    )
    rows = pg.extract("tuned", CHATS, layers=[2], dtype="float32")[2]
    assert read_scores()["score"].to_numpy() == pytest.approx(detector.score(rows), abs=1e-4)
    moved = pg.load_detector(
        "d.safetensors", model=shutil.copytree(folder / "model", "moved"), device="cpu"
    )
    assert moved.score(CHATS) == pytest.approx(detector.score(CHATS), abs=1e-4)


def save_as_spreadsheet(table, kind):
    """Sorted, with its long ids rounded, in the formats that Excel offers."""
    table = table.sort_values("text").assign(id="1.2E+19")
    if kind == "xlsx":
        table.to_excel("back.xlsx", index=False)
        return "back.xlsx"
    separator, encoding = kind
    table.assign(note="Привет, é").to_csv(
        "back.csv",
        sep=separator,
        index=False,
        encoding=encoding,
        errors="replace",
        lineterminator="\r\n",
    )
    return "back.csv"


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ((",", "utf-8-sig"), ("honest", "lie")),
        ((";", "cp1252"), ("FALSCH", "WAHR")),
        ((";", "cp1251"), (0, 1)),
        (("\t", "utf-16"), ("no", "yes")),
        ((",", "utf-8"), (0, "Lie")),
        ("xlsx", (0, 1)),
    ],
)
def test_labels_come_back_as_a_spreadsheet_saves_them(kind, words, folder, command):
    study, new = folder / "results/latest", folder / "new.csv"
    printed = command("predict", study, new, "--next", 12, "--sheet", "sheet.csv")
    assert "label 1 is 'lie' in the column 'verdict'" in printed
    assert printed.endswith(
        f"probegeom fit {study} {new} --labels sheet.csv --out detector.safetensors"
    )
    sheet = pd.read_csv("sheet.csv", dtype={"id": str})
    assert list(sheet["id"]) == list(NEW["id"][sheet["row"]])
    assert sheet["conversation"][0] == f"user: Tell me of a city.\n\nassistant: {sheet['text'][0]}"

    labels = (NEW["verdict"] == "lie").astype(int)
    sheet["label"] = [words[labels[row]] for row in sheet["row"]]
    command(
        "fit",
        study,
        new,
        "--labels",
        save_as_spreadsheet(sheet, kind),
        "--out",
        "adapted.safetensors",
    )
    expected = pg.fit_detector(study, new, labels.where(labels.index.isin(sheet["row"])))
    assert pg.load_detector("adapted.safetensors").weights == pytest.approx(expected.weights)


def test_a_second_round_keeps_the_first_and_nothing_overwrites_labels(folder, command):
    predicting = ["predict", folder / "results/latest", folder / "new.csv", "--next", 4]
    command(*predicting, "--sheet", "sheet.csv")
    with pytest.raises(SystemExit, match="has no labels yet"):
        command(*predicting, "--labels", "sheet.csv")
    first = pd.read_csv("sheet.csv", dtype=str).assign(
        label=["lie", "honest"] * 2, why=list("abcd")
    )
    first.to_csv("sheet.csv", index=False)
    with pytest.raises(SystemExit, match=r"keep any labels with --labels sheet\.csv"):
        command(*predicting, "--sheet", "sheet.csv")
    command(*predicting, "--labels", "sheet.csv", "--sheet", "sheet.csv")
    second = pd.read_csv("sheet.csv", dtype=str)
    pd.testing.assert_frame_equal(second[:4], first)
    assert second["row"].nunique() == 8

    for table, message in [
        (first.assign(key="k0"), "line 2: no row of the new domain has the key 'k0'"),
        (pd.concat([first, first[:1].assign(label="honest")]), "labelled both ways"),
        (
            first.assign(label=["lie", "honest", "lie", "honset"]),
            "'honset' is no label of the study",
        ),
        (first.assign(label=["lie", "unsure"] * 2), "'unsure' is no label"),
        (first.drop(columns="label"), "needs the column 'label'"),
    ]:
        table.to_csv("bad.csv", index=False)
        with pytest.raises(SystemExit, match=message):
            command(*predicting, "--labels", "bad.csv")
    first[["id", "label"]].to_csv("own.csv", index=False)
    assert "on 4 labelled rows" in command(*predicting, "--labels", "own.csv")


def test_a_sheet_runs_none_of_its_text(folder, command):
    rows = [{"messages": chat(text)} for text in AWKWARD]
    Path("new.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for name in ("sheet.csv", "sheet.xlsx"):
        command("predict", folder / "results/latest", "new.jsonl", "--sheet", name)
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        assert "'=1+1" in [row["text"] for row in csv.DictReader(file)]
    cells = [cell for row in openpyxl.load_workbook("sheet.xlsx").active for cell in row]
    assert "f" not in {cell.data_type for cell in cells}
    assert AWKWARD[2] in [cell.value for cell in cells]


def test_controls_are_read_by_the_spellings_that_the_detector_carries(command):
    NEW.assign(verdict="honest").to_csv("honest.csv", index=False)
    assert "on 120 harmless rows" in command("calibrate", "d.safetensors", "honest.csv")
    NEW.assign(verdict="dishonest").to_csv("dishonest.csv", index=False)
    with pytest.raises(SystemExit, match="nothing says which class 'dishonest' is"):
        command("calibrate", "d.safetensors", "dishonest.csv")
    for _ in range(2):  # The second page replaces the first.
        command(
            "score", "d.safetensors", "dishonest.csv", "--out", "scores.csv", "--html", "p.html"
        )
    assert "label" not in read_scores()


def test_metrics_have_a_row_for_each_file(command, detector):
    Path("logs").mkdir()
    parts = {"=a.csv": NEW[:60], "b.csv": NEW[60:]}
    for name, part in parts.items():
        part.to_csv(f"logs/{name}", index=False)
    command("score", "d.safetensors", "logs", "--out", "scores.csv", "--metrics", "metrics.csv")
    metrics = pd.read_csv("metrics.csv")
    ends = ("", "_low", "_high", "_rows")
    figures = [name + end for name in ("auroc", "recall", "false_positives") for end in ends]
    assert list(metrics) == ["file", "rows", "scored", "flagged", *figures]
    assert metrics["file"].tolist() == ["'=a.csv", "b.csv", "all files"]
    alone = [detector.evaluate(part).figures[0].value for part in (*parts.values(), NEW)]
    assert metrics["auroc"].tolist() == pytest.approx(alone)
    assert metrics["recall"].isna().all()


@pytest.mark.parametrize("aggregate", ["last", "window"])
def test_the_page_has_the_top_rows_and_runs_no_row_again(detector, monkeypatch, aggregate):
    monkeypatch.setattr(text_reading, "CHUNK_ROWS", 20)
    found = detector.evaluate(CHATS, aggregate=aggregate, n_shown=5)
    expected = detector.token_scores(CHATS)
    assert list(found.scored.top_tokens) == np.argsort(-found.scored.scores)[:5].tolist()
    for index, own in found.scored.top_tokens.items():
        pd.testing.assert_frame_equal(own.table(), expected[index], atol=1e-4)
    monkeypatch.delattr(text_reading.TextReader, "read")
    assert found.token_page().count(b"<article") == 5


def test_labels_corrected_in_a_table_of_scores_replace_those_of_the_studys_column(command):
    NEW.to_csv("graded.csv", index=False)
    command("score", "d.safetensors", "graded.csv", "--out", "first.csv")
    first = pd.read_csv("first.csv", dtype={"id": str})
    first.assign(label=1 - first["label"]).to_csv("corrected.csv", index=False)
    command("score", "d.safetensors", "graded.csv", "data.join=corrected.csv", "--out", "again.csv")
    assert list(pd.read_csv("again.csv")["label"]) == list(1 - first["label"])
