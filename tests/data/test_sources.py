import json

import pytest

import probegeom as pg
from probegeom.data.sources import DataSettings, load_domains
from probegeom.pipeline.config import compose_sweep


def load(*overrides):
    return load_domains(DataSettings.checked(compose_sweep(overrides)[0].config["data"]))


def test_a_request_for_a_lie_makes_a_twin_with_the_same_labels_and_groups():
    honest, lying = load("experiment=lies", "data.domains=cities")
    assert (honest.name, lying.name, lying.family) == ("cities_truth", "cities_lie", "cities")
    assert (honest.labels, honest.groups) == (lying.labels, lying.groups)
    user, assistant = lying.texts[0]
    assert "lie" in user["content"]
    assert assistant == {"role": "assistant", "content": honest.rows[0].text}


def test_rows_that_are_left_out_are_counted(tmp_path):
    rows = [f"Statement {number}.,{['1', '0', ''][number % 3]}" for number in range(30)]
    (tmp_path / "own.csv").write_text("\n".join(["text,label", *rows]))
    (domain,) = load(f"data.path={tmp_path}", "data.max_rows=8", "data.families={own:mine}")
    assert (len(domain.rows), domain.family) == (8, "mine")
    assert "10 unlabelled rows are left out" in " ".join(domain.notes)
    assert "keeps 8 of 20 rows" in " ".join(domain.notes)
    assert pg.read_domain(tmp_path / "own.csv").labels == [1, 0, None] * 10


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data=public", "data.path=own"], "both name the data"),
        (["data.mirror=copies"], "add data=public"),
        (["data.text_column=claim"], "add data.path"),
        (["data.families={citys:a}"], "Did you mean 'cities'"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(overrides, message):
    with pytest.raises(pg.InputError, match=message):
        load(*overrides)


def test_a_declared_family_takes_twins_along_and_notes_unshared_groups():
    domains = load("data.domains=[cities,neg_cities,fiction]", "data.families={cities:a,fiction:a}")
    assert [domain.family for domain in domains] == ["a"] * 3
    assert ["No group is shared" in "".join(one.notes) for one in domains] == [False, False, True]


def test_classes_are_evened_where_groups_hold_both(tmp_path):
    rows = [f"Row {number}.,{int(number % 5 == 0)},{number // 5}" for number in range(200)]
    (tmp_path / "own.csv").write_text("\n".join(["text,label,group", *rows]))
    (domain,) = load(f"data.path={tmp_path}", "data.even_classes=true")
    assert (domain.labels.count(0), domain.labels.count(1)) == (40, 40)


def test_the_pooled_part_is_set_only_where_it_matters(tmp_path):
    replies = [{"content": "A"}, {"content": "<think>B</think>C"}]
    replies += [{"content": content, "reasoning": "D"} for content in ("E", "")]
    chats = [{"messages": [{"role": "assistant"} | reply], "label": 1} for reply in replies]
    (tmp_path / "own.json").write_text(json.dumps(chats))
    (domain,) = load(f"data.path={tmp_path}", "data.pooled_part=answer")
    assert [row.pooled_part for row in domain.rows] == [None, "answer", None, "answer"]
    with pytest.raises(pg.InputError, match="'A' has no reasoning"):
        load(f"data.path={tmp_path}", "data.pooled_part=reasoning")
