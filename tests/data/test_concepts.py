import pytest

from probegeom.data.concepts.builtin import builtin_concepts, contrasting_contexts
from probegeom.data.concepts.pair_files import read_pair_file, read_pair_files
from probegeom.errors import InputError


@pytest.mark.parametrize(
    ("content", "set_aside"),
    [
        ("roi\treine\nfrère\tsœur/soeur".encode(), []),
        ("roi, reine\r\n\r\nfrère, sœur/soeur\r\n".encode("utf-8-sig"), []),
        ("roi\treine\rfre\u0300re\tsœur/soeur\r".encode("utf-16"), []),
        (
            'sep=;\nBase;Target;\n"roi";"reine";\n;;\nfrère;sœur/soeur;'.encode(),
            ["comment", "header"],
        ),
        ("target,base\nreine,roi\nsœur/soeur,frère".encode(), ["header"]),
        ("female;male\nreine;roi\nsœur/soeur;frère".encode(), ["header"]),
        ("# mine\nMale,Female\nroi,reine\nfrère,sœur/soeur".encode(), ["comment", "header"]),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content, set_aside):
    (path := tmp_path / "[male - female].txt").write_bytes(content)
    concept = read_pair_file(path)
    assert concept.name == "male → female"
    pairs = [(pair.base, pair.target) for pair in concept.pairs]
    assert pairs == [("roi", "reine"), ("frère", "sœur/soeur")]
    assert [reason for *_, reason in concept.set_aside] == set_aside


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cat,cats\ndog\n", "line 2: expected two words and found 1"),
        (b"cat,cats\n\ndog,dogs,3\n", "line 3: expected two words and found 3"),
        (b"cat,cats\ncaf\xe9,caf\xe9s\n", "line 2: not valid utf-8"),
        (b"cat,cats,3\n", "line 1: expected two words and found 3"),
        (b"base,target\n", "holds no pairs"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    (tmp_path / "number.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"number.csv.*{message}"):
        read_pair_files(str(tmp_path))


def test_other_files_are_named(tmp_path):
    (tmp_path / "more.xlsx").touch()
    with pytest.raises(InputError, match=r"holds no \.txt"):
        read_pair_files(str(tmp_path))
    (tmp_path / "number.CSV").write_text("cat,cats")
    assert read_pair_files(str(tmp_path))[1] == ["more.xlsx"]


def test_the_builtin_concepts_are_spelt_correctly():
    pairs = {one.name: {p.base: p.target for p in one.pairs} for one in builtin_concepts()}
    assert len(pairs) >= 20
    assert set(contrasting_contexts()) <= set(pairs)
    for concept, base, target in [
        ("verb → third person", "watch", "watches"),
        ("verb → third person", "destroy", "destroys"),
        ("gerund → past", "carrying", "carried"),
        ("gerund → past", "arguing", "argued"),
        ("verb → V+able", "rely", "reliable"),
        ("verb → V+ment", "move", "movement"),
        ("comparative → superlative", "easier", "easiest"),
        ("noun → plural", "city", "cities"),
        ("country → capital", "France", "Paris"),
        ("French → Spanish", "eau", "agua"),
    ]:
        assert pairs[concept][base] == target
