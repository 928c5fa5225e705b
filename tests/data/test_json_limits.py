import json
import tracemalloc

import pytest

import probegeom as pg
from probegeom.data.reading import limits

N_ROWS = 30_000


@pytest.mark.parametrize(
    ("before", "item", "after"),
    [
        ("[", "{},", "{}]"),
        ("[", "[],", "[]]"),
        ("[", '"a",', '"a"]'),
        ('// a lone " in a comment\n{"data": [', '{"text": "a"},', "{}]}"),
        ('{"text": [', "1,", "1]}"),
        ("", '{"text": "a"}\n', ""),
        ("[[[[", "{},", "{}]]]]"),
    ],
)
def test_too_much_json_is_refused_before_it_is_parsed(before, item, after, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", N_ROWS)
    monkeypatch.setattr(limits, "MAX_CELLS", 4 * N_ROWS)
    monkeypatch.setattr(json.JSONDecoder, "raw_decode", None)
    size = (tmp_path / "a.json").write_text(before + item * 2_000_000 + after)
    read = pg.read_domain
    tracemalloc.start()
    try:
        with pytest.raises(pg.InputError, match=r"over the limit of [\d,]+ (rows|cells)"):
            read(tmp_path / "a.json")
        assert tracemalloc.get_traced_memory()[1] < 3 * size + 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["list", "lines", "under a key", "columns"])
def test_json_at_the_limit_is_read_whatever_its_texts_hold(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 6000)
    monkeypatch.setattr(limits, "MAX_CELLS", 12_002)
    texts = [f'{number} ", [{{a: #\\' for number in range(6000)]
    records = [{"text": text, "label": 1} for text in texts]
    content = {
        "list": json.dumps(records),
        "lines": "\n".join(map(json.dumps, records)),
        "under a key": json.dumps({"data": records}),
        "columns": json.dumps({"text": texts, "label": [1] * 6000}),
    }
    (tmp_path / "a.json").write_text(content[layout])
    assert pg.read_domain(tmp_path / "a.json", find_groups=False).texts == texts
