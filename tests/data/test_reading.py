import json
import re
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from probegeom.cli.inspect import as_jsonl, describe
from probegeom.data.reading import limits
from probegeom.data.reading.domains import read_domain, read_domains
from probegeom.data.reading.options import ReadOptions
from probegeom.errors import InputError

INPUTS = Path(__file__).parent / "inputs"
EXPECTED = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))
REFUSALS = {
    "refuse_three_classes.csv": "line 8: a third label, '2'",
    "refuse_unknown_labels.csv": "'A', 'B'.*data.positive_label",
    "refuse_two_text_columns.csv": "'statement', 'text'.*data.text_column",
    "refuse_no_label_column.csv": "no label column among 'statement', 'batch'",
    "refuse_header_only.csv": "no rows",
}
PLAIN = "text,label\na b,1\nc d,0\n"
ROWS = [("a b", 1), ("c d", 0)]


@pytest.fixture
def read(tmp_path):
    def read(content, name="file.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        (domain,) = read_domains(path, ReadOptions(**options))
        return domain

    return read


def pairs(domain):
    return [(row.text, row.label) for row in domain.rows]


def jsonl(*records):
    return "\n".join(map(json.dumps, records))


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": roles[i], "content": content} for i, content in enumerate(contents)]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("name", EXPECTED)
def test_example_files(name):
    expected = EXPECTED[name]
    if "refuse" in expected:
        with pytest.raises(InputError, match=REFUSALS[name]):
            read_domains(INPUTS / name, ReadOptions())
        return
    (domain,) = read_domains(INPUTS / name, ReadOptions())
    assert list(map(list, pairs(domain))) == EXPECTED[expected.get("same_as", name)]["rows"]
    assert len({row.group for row in domain.rows}) == expected.get("groups", len(domain.rows))


@pytest.mark.parametrize(
    "content",
    [
        "sep=;\ntext;label\na b;WAHR\nc d;FALSCH",
        "text|label\ra b|+1\rc d|-1\r",
        "text,label,\na b,1,\ntext,label,\n# checked\nc d,0,\n",
        'label, text\n1, "a b" \n0, "c d" \n',
        "Aussage,label\n a b ,1\n,1\nc d,0\n",
        PLAIN.encode("utf-16-be"),
        f"```csv\n{PLAIN}```\n",
        "text,label\na b,１\nc d,0.00E+00\n",
        '{"version": 2, "data": [{"text": "a b", "label": 1}, {"Text": "c d", "label": "0"}]}',
        '{"text": ["a b", "c d"], "label": [1, 0]}',
        '{"text": {"0": "a b", "1": "c d"}, "label": {"1": 0, "0": 1}}',
        '{"columns": ["text", "label"], "data": [["a b", 1], ["c d", 0]]}',
    ],
)
def test_ordinary_files_give_the_clean_rows(read, content):
    assert pairs(read(content)) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label,text\n1,a, b\n0,c\n", "line 2: more cells"),
        ('text,label\na,1\n"b,0\nc,1\n', "line 3: a quote"),
        ("7,a b,1\n8,c d,0\n", "Add a header.*data.columns"),
        ("question,answer,response,label\nWhy?,So.,No.,1\n", "could each be the text"),
        ("text,label\na,1\nb,0\nc,0.5\n", "line 4: a third label"),
        ("text,label\na,0\nb,-1\n", "data.positive_label"),
        ("text,label\na,1\nb,0\nc,-1\n", "line 4: a third label"),
        ("text,label,label\na,1,0\n", "Rename one"),
        ("text,label,domain\na,1,x\nb,0,\n", "line 3: the domain is blank"),
        ("text,label,domain\na,1,x\nb,0,X\n", "same name"),
        ("text,label,span\na a,1,a\n", "more than once"),
        ('text,label,span\nabc,1,"[1, 9]"\n', "3 characters"),
        ("text,label\nМосква большая,1\n".encode("cp1251"), "line 2.*data.encoding"),
        ("text,label\nŁódź jest dużym miastem,1\n".encode("cp1250"), "line 2.*data.encoding"),
        ("text,label\n東京は日本の首都です,1\n".encode("shift_jis"), "line 2.*data.encoding"),
        ("text,label\nat дома now,1\n".encode("cp1251"), "line 2.*data.encoding"),
        ("text,label\nStraße ≤ 5,1\n".encode() + b"it\x92s,0\n", "line 3: not valid utf-8"),
        ("text,label\néé,1\n".encode() + b"caf\xe9,0\n", "line 3: not valid utf-8"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label": 0, "label": 1}', "line 2.*two values"),
        ('{"text": "a", "label": 1}\n{"text": "b" "label": 0}', "line 2: not valid JSON"),
        ('{"text": "\\ud83d", "label": 1}', "surrogate"),
        ('{"messages": [{"role": "asistant", "content": "a"}], "label": 1}', "unknown role"),
        ('{"text": ' + "[" * 60 + "]" * 60 + "}", "nested over the limit"),
        (b"PK\x03\x04 cut short", "not a readable workbook"),
        (b"PAR1 cut short", "not a readable Parquet"),
    ],
)
def test_doubtful_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("text", ["Hyvää päivää, äiti.", "naïve", "£5", "Ärger – „süß“"])
def test_short_western_files_are_read(read, text):
    domain = read(f'text,label\n"{text}",1\n'.encode("cp1252"))
    assert pairs(domain) == [(text, 1)]
    (note,) = domain.notes
    assert (note.severity, text[:5] in note, "data.encoding" in note) == ("warning", True, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("text", ["É", "東京", "😀 $$$ <=> |~^", "# coding: latin-1 é"])
def test_unicode_is_read_without_a_guess(read, text, encoding):
    domain = read(f'text,label\n"{text}",1\n'.encode(encoding))
    assert (pairs(domain), domain.notes) == ([(text, 1)], ())


def test_only_a_byte_order_mark_overrides_the_stated_encoding(read):
    content = "一,label\na b,1\n"
    for stored, stated in [(content, "utf-16-le"), ("\ufeff" + content, "cp1251")]:
        assert pairs(read(stored.encode("utf-16-le"), encoding=stated)) == [("a b", 1)]


def test_one_line_of_another_script_is_found_among_many(read):
    content = PLAIN + "e f,1\n" * 997 + "Москва большая,1\n" + "g h,0\n" * 300
    with pytest.raises(InputError, match=r"line 1001.*data\.encoding"):
        read(content.encode("cp1251"))


def test_stray_quotes_do_not_swallow_rows(read):
    assert pairs(read('text\tlabel\n"a\t1\nb"\t0\n')) == [('"a', 1), ('b"', 0)]


def test_settings_resolve_what_detection_cannot(read):
    content = "p:q:r\nМосква:да:toxic\nТверь:нет:none\n".encode("cp1251")
    options = {"text_column": "P", "label_column": "r", "encoding": "cp1251", "separator": ":"}
    assert pairs(read(content, positive_label="toxic", **options)) == [("Москва", 1), ("Тверь", 0)]
    for flipped in (0, False, "no"):
        assert pairs(read(PLAIN, positive_label=flipped)) == [("a b", 0), ("c d", 1)]
    with pytest.raises(InputError, match="not among its labels"):
        read(PLAIN, positive_label="toxic")


def test_unlabelled_files_are_read_on_request(tmp_path):
    (tmp_path / "new.csv").write_text("statement\nOne, two.\nThree; four.\n")
    (domain,) = read_domains(tmp_path, ReadOptions(), need_labels=False)
    assert pairs(domain) == [("One, two.", None), ("Three; four.", None)]


def test_duplicates_are_kept_and_counted(read):
    domain = read("text,label,group\na,1,7\na,0,7.0\nb,NA,07\n")
    assert [row.group for row in domain.rows] == ["7", "7", "07"]
    assert domain.notes[-3:] == (
        "Rows without a label: 1.",
        "Duplicate rows, kept: 1.",
        "Texts with conflicting labels, kept: 1.",
    )


def test_invisible_characters_are_kept_and_counted(read):
    domain = read("text,label\na\xa0b,1\ncafe\u0301,0\n")
    assert pairs(domain) == [("a\xa0b", 1), ("cafe\u0301", 0)]
    assert domain.notes[0].endswith("kept as written: 2.")


def test_twins_that_share_no_group_are_noted(tmp_path):
    (tmp_path / "a.csv").write_text(PLAIN)
    (tmp_path / "a_neg.csv").write_text("text,label\ne f,0\ng h,1\n")
    plain, negated = (read_domain(tmp_path, name) for name in ("a", "a_neg"))
    assert (plain.notes, negated.family) == ((), "a")
    assert "No group is shared" in negated.notes[0]


def test_chats_and_spans(read):
    rows = read(
        jsonl(
            {"messages": chat("A?", "Yes."), "label": 1},
            {"messages": chat("B?", "Yes.", "Sure?"), "label": 0},
            {"messages": chat("In Peru?"), "label": 0, "span": "Peru"},
        )
    ).rows
    assert [row.text for row in rows] == ["Yes.", "Yes.", "In Peru?"]
    assert rows[0].messages == (("user", "A?"), ("assistant", "Yes."))
    assert rows[0].group != rows[1].group
    assert rows[2].span == (3, 7)
    (row,) = read(jsonl({"text": "  in Peru", "label": 0, "span": [5, 9]})).rows
    assert row.text[slice(*row.span)] == "Peru"


def test_folders_and_globs(tmp_path):
    folder = tmp_path / "my [data]"
    folder.mkdir()
    for name in ("a.csv", "neg_a.csv", "not_b.csv", ".a.csv", "~$a.xlsx", "README.txt", "a.png"):
        (folder / name).write_text(PLAIN)
    domains = read_domains(folder, ReadOptions())
    assert [(d.name, d.family) for d in domains] == [("a", "a"), ("neg_a", "a"), ("not_b", "not_b")]
    assert domains[0].notes == ("Skipped as not data files: 'a.png'.",)
    assert [d.name for d in read_domains(folder / "n*.csv", ReadOptions())] == ["neg_a", "not_b"]
    assert read_domains(folder.rename(tmp_path / "moved"), ReadOptions()) == domains
    (tmp_path / "moved" / "a.tsv").write_text(PLAIN)
    with pytest.raises(InputError, match="same name"):
        read_domains(tmp_path / "moved", ReadOptions())


def test_domain_cells_of_two_files_are_not_merged(tmp_path):
    for name in ("p.csv", "q.csv"):
        (tmp_path / name).write_text("text,label,domain\na,1,x\nb,0,x\n")
    assert [d.name for d in read_domains(tmp_path, ReadOptions())] == ["p_x", "q_x"]
    assert [d.name for d in read_domains(tmp_path, ReadOptions(domain_column=""))] == ["p", "q"]


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    data = [["Title"], [], ["text", "label", "group"], ["a b", True, "g"], ["c d", 0]]
    book = save_workbook(path, about=[["Made in May"], ["by us"]], one=data, two=data)
    book["one"].merge_cells("C4:C5")
    book.save(path)
    one, two = read_domains(path, ReadOptions())
    assert (one.name, two.name, pairs(one)) == ("one", "two", ROWS)
    assert [row.group for row in one.rows] == ["g", "g"]
    assert any("'about'" in note for note in one.notes)
    assert [d.name for d in read_domains(path, ReadOptions(sheet="two"))] == ["book"]
    save_workbook(path, one=[["text", "label"], ["a", "=1+0"]])
    with pytest.raises(InputError, match="B2 is a formula with no saved result"):
        read_domains(path, ReadOptions())


def test_parquet(tmp_path):
    columns = {"messages": [chat("Q", "a b"), chat("Q", "c d")], "label": [1.0, float("nan")]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    assert pairs(read_domains(tmp_path, ReadOptions())[0]) == [("a b", 1), ("c d", None)]


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_ROW_CHARACTERS"])
@pytest.mark.parametrize("content", [PLAIN, jsonl(*({"text": t, "label": n} for t, n in ROWS))])
def test_limits(read, monkeypatch, limit, content):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match="over the limit of 1"):
        read(content)


def test_inspection(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("batch;text;label\n1;red \x1b[31m;yes\n2;b;no\n")
    shown = describe(path, ReadOptions())
    for part in ("utf-8", "separator ';'", "ignored columns: 'batch'", "label 1: 'yes'", "\\x1b"):
        assert part in shown
    assert not re.search("[\x00-\x09\x0b-\x1f]", shown)
    domains = read_domains(path, ReadOptions())
    assert json.loads(list(as_jsonl(domains))[1]) == {"text": "b", "label": 0, "group": "b"}
    assert json.loads(next(as_jsonl(domains * 2)))["domain"] == "a"
