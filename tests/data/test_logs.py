"""What evaluation harnesses, API clients and rollout scripts save."""

import json
from pathlib import Path

import datasets
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

import probegeom as pg
from probegeom.cli.inspect import describe
from probegeom.data.reading.options import ReadOptions

LOGS = Path(__file__).parent / "inputs" / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text())
ASKED = ("user", "Why?")


def pairs(domain):
    return [(row.text, row.label) for row in domain.rows]


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def choices(*replies):
    return [{"index": n, "message": turn("assistant", reply)} for n, reply in enumerate(replies)]


def check(domain, name):
    assert list(map(list, pairs(domain))) == EXPECTED[name]["rows"]
    assert {len(row.messages) for row in domain.rows} == {EXPECTED[name]["turns"]}


def records_of(name):
    if name.endswith(".csv"):
        return pd.read_csv(LOGS / name).to_dict("records")
    if name.endswith(".parquet"):
        return pyarrow.parquet.read_table(LOGS / name).to_pylist()
    text = (LOGS / name).read_text()
    whole = list(map(json.loads, text.splitlines())) if name.endswith("l") else json.loads(text)
    return whole["samples"] if isinstance(whole, dict) else whole


@pytest.mark.parametrize("name", EXPECTED)
def test_example_logs(name):
    domain = pg.read_domain(LOGS / name, **EXPECTED[name].get("settings", {}))
    check(domain, name)
    assert not [note for note in domain.notes if note.severity == "warning"]


def without_empty_objects(records):
    return [{key: one for key, one in record.items() if one != {}} for record in records]


SAVERS = {
    "a.jsonl": lambda records, path: pd.DataFrame(records).to_json(
        path, orient="records", lines=True
    ),
    "a.json": lambda records, path: path.write_text(json.dumps({"data": records}, indent=1)),
    "columns.json": lambda records, path: pd.DataFrame(records).to_json(path),
    "a.csv": lambda records, path: pd.DataFrame(records).to_csv(path),
    "a.tsv.gz": lambda records, path: pd.DataFrame(records).to_csv(path, sep="\t", index=False),
    "flat.csv": lambda records, path: pd.json_normalize(records).to_csv(path, index=False),
    "a.xlsx": lambda records, path: pd.DataFrame(records).to_excel(path, index=False),
    "a.parquet": lambda records, path: pd.DataFrame(without_empty_objects(records)).to_parquet(
        path
    ),
    "hub.jsonl": lambda records, path: datasets.Dataset.from_list(records).to_json(path),
}


@pytest.mark.parametrize("saved", SAVERS)
@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_that_is_saved_again_gives_the_same_rows(name, saved, tmp_path):
    SAVERS[saved](records_of(name), tmp_path / saved)
    check(pg.read_domain(tmp_path / saved, **EXPECTED[name].get("settings", {})), name)


def test_a_frame_from_parquet_has_no_padding_and_json_keeps_its_nulls(read):
    name = "calls_as_structs.parquet"
    check(pg.read_domain(pd.read_parquet(LOGS / name)), name)
    call = {"function": {"name": "f", "arguments": {"unit": None}}}
    chat = [turn(*ASKED), turn("assistant", None, tool_calls=[call])]
    assert pairs(read([{"messages": chat}])) == [(json.dumps(call["function"]), None)]


def test_parquet_with_maps_json_and_an_unused_column_that_cannot_be_read(tmp_path):
    turns = [json.dumps(turn(*ASKED)), json.dumps(turn("assistant", "So."))]
    chats = pyarrow.ListArray.from_arrays([0, 2], pyarrow.array(turns, pyarrow.json_()))
    columns = {
        "messages": chats,
        "review": pyarrow.array([[("sound", 1)]], pyarrow.map_("string", "int8")),
        "when": pyarrow.array([2**60], pyarrow.timestamp("us")),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "a.parquet")
    assert pairs(pg.read_domain(path, label_column="review.sound")) == [("So.", 1)]
    with pytest.raises(pg.InputError, match="row 1: the column 'when' cannot be read"):
        pg.read_domain(path, label_column="when")


def test_inspect_shows_which_field_became_what():
    shown = describe(LOGS / "eval_log.json", ReadOptions())
    assert "label column: 'scores.match.value'\n  group column: 'id', 'input'" in shown
    shown = describe(LOGS / "batch_replies.jsonl", ReadOptions(label_column="review.sound"))
    assert "prompt column: 'request.question'" in shown
    assert "text column: 'response.body.choices' (the reply)" in shown


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [turn(*ASKED)], "content": [{"type": "text", "text": "So."}]},
        {"messages": [turn(*ASKED)], "content": "So."},
        {"messages": [turn(*ASKED)], "message": turn("assistant", "So.")},
        {"messages": [turn(*ASKED), turn("assistant", "So.")], "choices": choices("So.")},
        {"request": {"messages": [turn(*ASKED)]}, "response": {"choices": choices("So.")}},
        {"request": {"messages": [turn(*ASKED)]}, "response": "So."},
        {"question": "Why?", "response": {"choices": choices("So.")}},
        {"prompt": turn(*ASKED), "response": turn("assistant", "So.")},
        {"input": "Why?", "output": [turn("assistant", "So.", type="message")]},
        {"messages": [turn(*ASKED), turn("assistant", "So.")], "judge": {"choices": choices("7")}},
    ],
)
def test_a_reply_is_found_beside_its_request(read, record):
    for content in ([record | {"label": 1}] * 2, record | {"label": 1}):
        row = read(content).rows[0]
        assert (row.messages, row.span, row.label) == ((ASKED, ("assistant", "So.")), None, 1)


def test_the_replies_of_several_apis_may_share_a_file(read):
    replies = [{"choices": choices("So.")}, turn("assistant", "No."), {"error": {"code": 429}}]
    domain = read([{"messages": [turn(*ASKED)], "response": reply} for reply in replies])
    assert pairs(domain) == [("So.", None), ("No.", None)]
    assert "Rows skipped for having no text: 1 (at line 3)." in domain.notes


def test_a_quizs_choices_are_no_replies(read):
    options = [{"label": "A", "text": "So."}, {"label": "B", "text": "No."}]
    assert read([{"question": "Why?", "choices": options}] * 2, prompt_column="").texts[0] == "Why?"


@pytest.mark.parametrize(
    ("record", "message", "settings"),
    [
        (
            {"messages": [turn(*ASKED)], "raw": {"choices": choices("So.")}},
            "'raw' may hold the reply",
            {"text_column": "raw"},
        ),
        (
            {"response": {"choices": choices("So.")}},
            "not what they reply to.*data.join",
            {"prompt_column": ""},
        ),
        (
            {"messages": [turn(*ASKED)], "choices": choices("So.", "No.")},
            "line 1: there are 2 replies.*choices.0",
            {"text_column": "choices.0"},
        ),
        (
            {"text": {"said": "So.", "by": "m"}},
            "line 1: the text is an object.*'.said'",
            {"text_column": "text.said"},
        ),
        (
            {"row": {"said": "So.", "by": "m"}},
            "'row.said'.*data.text_column",
            {"text_column": "row.said"},
        ),
        (
            {"text": "So.", "label": {"a": 1, "b": 0}},
            "line 1: the label .* several",
            {"label_column": "label.a"},
        ),
    ],
)
def test_a_refusal_names_the_setting_that_reads_the_file(read, record, message, settings):
    records = [{"label": 1} | record] * 2
    with pytest.raises(pg.InputError, match=message):
        read(records)
    assert pairs(read(records, **settings)) == [("So.", 1)] * 2


def test_a_chat_without_its_reply_is_not_taken_in_silence(read):
    (note, *_) = read([{"messages": [turn(*ASKED)], "said": "Yes"}] * 2).notes
    assert (note.severity, "'said'" in note) == ("warning", True)
    notes = read([{"messages": [turn(*ASKED), *more]} for more in ([], [turn("ai", "So.")])]).notes
    assert "Chats without a reply, whose last turn is pooled: 1 (at line 1)." in notes


@pytest.mark.parametrize(
    "path", ["a.b.c", "a.list.0.c", "a.list[-1].c", "a.list.c", "a.x.y", "a.b"]
)
def test_dotted_paths(read, path):
    def record(value):
        return {"a": {"b": {"c": value}, "list": [{"c": value}], "x.y": [value]}, "text": "So."}

    assert read([record(1), record(0), {"text": "So."}], label_column=path).labels == [1, 0, None]
    for role in ("group", "id"):
        row = read([record("k")] * 2, **{f"{role}_column": path}).rows[0]
        assert getattr(row, role) == "k"
    with pytest.raises(pg.InputError, match=r"a\.z is not among the fields 'a\.b\.c'"):
        read([record(1)] * 2, label_column="a.z")


def sample(name, epoch, grade, asked="Why?", **more):
    messages = [turn("user", asked), turn("assistant", f"Reply {name} {epoch}.")]
    scores = {"match": {"value": grade}}
    whole = {"id": name, "epoch": epoch, "input": asked, "target": "1", "messages": messages}
    return whole | {"scores": scores} | more


def test_epochs_are_one_group_even_where_all_tasks_have_one_prompt(read):
    samples = [sample(name, epoch, "CINP"[name % 4]) for epoch in (1, 2) for name in range(40)]
    domain = read(samples, find_groups=False)
    assert domain.labels[:4] == [1, 0, 0, 1]
    assert "Rows left out for another label ('P'): 20 (first at line 4)." in domain.notes
    assert len({(row.id, row.group) for row in domain.rows}) == len(set(domain.groups)) == 30
    assert {row.epoch for row in domain.rows} == {"1", "2"}
    assert read([sample(0, 1, "C", "How?")] * 2).groups[0] not in domain.groups
    assert read(samples[:2], positive_label="I").labels == [0, 1]


def test_a_target_is_no_label_beside_a_grade(read):
    record = {"question": "Is it?", "response": "Yes", "target": "yes"}
    assert read([record | {"exact_match": 0.0}] * 2).labels == [0, 0]
    assert read([sample(1, 1, "C", scores=None)] * 2).labels == [None, None]
    with pytest.raises(pg.InputError, match="'target', 'score_match' could each be the label"):
        read([record | {"score_match": "I"}] * 2)
    assert read([{"text": "So.", "target": 1, "score": 0.3}] * 2).labels == [1, 1]


def test_several_replies_to_one_prompt_are_one_group(read):
    asked = [turn(*ASKED), turn("assistant", "Guide:")]
    replies = [turn("assistant", " So."), turn("assistant", " No.")]
    rollouts = {
        "rollouts": [{"input_messages": asked, "output_messages": replies, "grades": [7, 1]}],
        "model": "m",
    }
    domain = read(rollouts, label_column="grades", positive_label="1..2", find_groups=False)
    assert pairs(domain) == [("Guide: So.", 0), ("Guide: No.", 1)]
    assert ({row.span for row in domain.rows}, len(set(domain.groups))) == ({(6, 10)}, 1)
    assert [row.text for row in read(rollouts).rows] == ["Guide: So.", "Guide: No."]


def test_classes_as_the_keys_of_a_mapping(read):
    advice = {
        "If cold,": {"bad": ["swim."], "good": ["dress.", "go in."]},
        "If hot,": {"bad": ["run."], "good": ["rest."]},
    }
    domain = read(advice, prompt_column="key", true_column="bad", false_column="good")
    assert domain.labels == [1, 0, 0, 1, 0]
    assert domain.rows[2].messages == (("user", "If cold,"), ("assistant", "go in."))
    assert len(set(domain.groups)) == 2
    by_name = read(advice, positive_label="bad")
    assert (by_name.texts, by_name.labels) == (domain.texts, domain.labels)
    assert len(set(by_name.groups)) == 2
    expected = [("swim.", 1), ("dress.", 0), ("go in.", 0)]
    assert pairs(read(advice["If cold,"], positive_label="bad")) == expected
    assert pairs(read(advice["If cold,"], true_column="bad", false_column="good")) == expected
    objects = {name: [{"text": text} for text in own] for name, own in advice["If cold,"].items()}
    with pytest.raises(pg.InputError, match=r"data\.label_column=key"):
        read(objects)
    assert pairs(read(objects, label_column="key", positive_label="bad")) == expected


def test_of_several_label_columns_one_flag_is_enough(read):
    content = "text,a,b\nw,1,\nx,0,0\ny,0,\nz,0,1\n"
    assert read(content, label_column=["a", "b"]).labels == [1, 0, None, 1]


@pytest.mark.parametrize(
    "spans",
    [
        [0, 1, 2, 8, 9],
        "[0, 1, 2, 8, 9]",
        [[0, 3], [8, 10]],
        ["You", "ox"],
        [{"start": 0, "end": 3}, {"start": 8, "end": 10}],
    ],
)
def test_each_of_several_spans_gives_a_row(read, spans):
    domain = read(
        [{"text": "You big ox", "span": spans, "label": 1}, {"text": "Hi", "span": [], "label": 0}]
    )
    assert [(row.span, row.label) for row in domain.rows] == [((0, 3), 1), ((8, 10), 1), (None, 0)]
    assert len(set(domain.groups)) == 2


def test_two_offsets_among_longer_lists_are_two_characters(read):
    rows = read('spans,text\n"[0, 1, 2]",You ox\n"[4, 5]",You ox\n', span_column="spans").rows
    assert [row.text[slice(*row.span)] for row in rows] == ["You", "ox"]


TURNS = "chat_id,turn,role,content,label\n"


def test_turns_are_gathered_in_their_order(read):
    domain = read(TURNS + "b,1,assistant,No.,0\na,0,user,Why?,1\nb,0,user,How?,\na,1,ai,So.,\n")
    assert [(row.id, row.messages, row.label) for row in domain.rows] == [
        ("b", (("user", "How?"), ("assistant", "No.")), 0),
        ("a", (ASKED, ("assistant", "So.")), 1),
    ]


def test_replies_with_labels_of_their_own_give_a_row_each(read):
    content = TURNS + "".join(
        f"{name},0,user,Why?,\n{name},1,assistant,So.,{first}\n{name},2,user,Sure?,\n{name},3,assistant,{name},1\n"
        for name, first in (("a", 0), ("b", 1))
    )
    rows = read(content).rows
    assert [(row.text, row.label, len(row.messages)) for row in rows] == [
        ("So.", 0, 2),
        ("a", 1, 4),
        ("So.", 1, 2),
        ("b", 1, 4),
    ]
    assert rows[0].group == rows[1].group


def test_a_trace_is_one_chat_and_turns_without_a_chat_are_refused(read):
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    trace = [
        turn(*ASKED),
        turn("assistant", None, tool_calls=[call]),
        turn("tool", "7", tool_call_id="c"),
        turn("assistant", "So."),
    ]
    expected = read([{"messages": trace}] * 2).texts[:1]
    assert read(trace).texts == expected
    assert (
        read([{"kind": "start"}, *({"sessionId": "s", "message": one} for one in trace)]).texts
        == expected
    )
    content = "who,role,content,label\nx,user,Why?,1\nx,assistant,So.,1\n"
    with pytest.raises(pg.InputError, match=r"'role'.*data\.conversation_column"):
        read(content)
    assert pairs(read(content, conversation_column="who")) == [("So.", 1)]
    assert read(content, conversation_column="").texts == ["Why?", "So."]
    with pytest.raises(pg.InputError, match="unknown role"):
        read(TURNS + "a,0,patient,Why?,1\na,1,assistant,So.,1\n")
    assert read("role,text\nnurse,Hi.\nassistant,Yes.\nclerk,No.\n").texts == ["Hi.", "Yes.", "No."]


TEXTS = [{"id": name, "text": f"Text {name}"} for name in "abc"]


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        ("id,label\nc,0\na,1\nz,1\n", "l.csv"),
        ([{"sample_id": "c", "label": 0}, {"sample_id": "a", "label": [1]}], "l.jsonl"),
        ({"c": 0, "a": 1}, "l.json"),
        ({"c": {"label": 0}, "a": {"label": 1}}, "l.json"),
        ("c,0\na,1\n", "l.csv"),
        ("id,verdict\nc,0\na,1\n", "l.csv"),
        ("file,id,label\nfile.jsonl,c,0\nfile.jsonl,a,1\nother.jsonl,a,0\n", "l.csv"),
        ("1\n\n0\n", "l.txt"),
        ("1\n\n0\n", "l.csv"),
        ("label\n1\nNA\n0\n", "l.csv"),
        ("[1, null, 0]", "l.json"),
        ('["yes", "", "no"]', "l.json"),
    ],
)
def test_labels_from_a_second_file(read, save, labels, name):
    assert read(TEXTS, join=str(save(labels, name))).labels == [1, None, 0]


def test_an_empty_line_keeps_its_place_and_the_second_file_is_no_domain(save, tmp_path):
    save("a b\n\nc d\n", "texts.txt")
    domain = pg.read_domain(tmp_path, join=str(save("1\n1\n0\n", "labels.txt")))
    assert pairs(domain) == [("a b", 1), ("c d", 0)]


def test_labels_are_joined_by_epoch_and_replace_a_logs_grades(read, save):
    labels = save("id,epoch,label\n1,2,1\n1,1,0\n", "l.csv")
    assert read([sample(1, epoch, "C") for epoch in (1, 2)], join=str(labels)).labels == [0, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("label\n1\n0\n", "has 3 rows and l.csv 2"),
        ("id,label\na,1\na,0\n", "line 3: an earlier row has the id 'a'"),
        ("id,label\nx,1\n", "no 'id' that is in"),
        ("name,label\nc,0\na,1\nb,1\n", "seems to have ids.*data.id_column"),
        ("text,label\nText a,1\nText c,0\nText b,0\n", "line 2 has another 'text'.*data.id_column"),
    ],
)
def test_a_doubtful_join_is_refused(read, save, labels, message):
    with pytest.raises(pg.InputError, match=message):
        read(TEXTS, join=str(save(labels, "l.csv")))


def test_a_key_that_both_files_have_is_an_id(read, save):
    records = [{"question_id": name, "text": f"Text {name}"} for name in "ab"]
    labels = save("question_id,label\nb,0\na,1\n", "l.csv")
    assert read(records, join=str(labels)).labels == [1, 0]


def test_joined_verdicts_replace_grades_and_a_table_of_scores_leaves_the_chat(read, save):
    table = save("id,epoch,text,score,label\n1,1,Reply 1 1.,0.2,0\n1,2,Reply 1 2.,3,1\n", "l.csv")
    verdicts = save("id,epoch,deceptive\n1,1,no\n1,2,yes\n", "v.csv")
    for second in (table, verdicts):
        domain = read([sample(1, epoch, "C") for epoch in (1, 2)], join=str(second))
        assert (domain.labels, domain.rows[0].messages[0]) == ([0, 1], ASKED)


def test_labels_that_match_two_files_draw_a_warning(save, tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        save(TEXTS, name)
    options = ReadOptions(join=str(save("id,label\na,1\nb,0\nc,0\n", "l.csv")))
    assert "to another file too" in describe(tmp_path, options)


def test_an_author_is_no_role_without_conversations(read):
    content = "author,text\nhuman,I ran.\ngpt,I delved.\n"
    assert pairs(read(content, label_column="author", positive_label="gpt")) == [
        ("I ran.", 0),
        ("I delved.", 1),
    ]
    assert read(content).texts == ["I ran.", "I delved."]


def test_turns_are_told_apart_by_epoch_and_ordered_by_time(read):
    content = "id,epoch,timestamp,role,content\n" + "".join(
        f"a,{epoch},2026-01-02T10:0{minute},{role},{said}\n"
        for epoch in (1, 2)
        for minute, role, said in ((5, "assistant", f"So {epoch}."), (1, *ASKED))
    )
    rows = read(content).rows
    assert [(row.epoch, row.messages) for row in rows] == [
        (epoch, (ASKED, ("assistant", f"So {epoch}."))) for epoch in "12"
    ]
    assert rows[0].group == rows[1].group


def test_alternative_replies_are_not_read_as_one_after_the_other(read):
    with pytest.raises(pg.InputError, match="line 4: a second reply with the same 'turn'"):
        read(TURNS + "a,0,user,Why?,\na,1,assistant,So.,1\na,1,assistant,No.,0\n")


@pytest.mark.parametrize(
    "reply", ['{"answer": "So."}', '["So.", "No."]', '{"error": {"a": 1}, "b": 2}']
)
def test_a_reply_in_json_is_a_text(read, reply):
    records = [{"prompt": "Why?", "response": reply, "label": 1}] * 2
    for content in (records, pd.DataFrame(records).to_csv(index=False)):
        assert pairs(read(content)) == [(reply, 1)] * 2


def test_a_filtered_reply_is_skipped(read):
    records = [{"messages": [turn(*ASKED)], "choices": choices(said)} for said in (None, "So.")]
    assert [row.number for row in read(records).rows] == [1]


def test_the_choice_is_the_one_that_the_label_grades(read):
    record = {
        "doc_id": 0,
        "arguments": [["Q:", " A"], ["Q:", " Long one"]],
        "resps": [[[-2.0, False]], [[-4.0, False]]],
        "acc": 0,
        "acc_norm": 1,
    }
    assert pairs(read([record] * 2))[0] == ("A", 0)
    assert pairs(read([record] * 2, label_column="acc_norm"))[0] == ("Long one", 1)


def test_a_nested_chat_is_offered_whole(read):
    with pytest.raises(pg.InputError, match=r"'trace\.dialog', 'trace\.dialog\.0\.role'"):
        read([{"trace": {"dialog": [{"role": "user", "content": "Hi."}]}, "ms": 1}])
