import numpy as np

from probegeom.data.domain import (
    Domain,
    Row,
    count_shared_texts,
    in_fit_half,
    join_copies,
    limit_rows,
)


def domain(name, texts, groups):
    rows = zip(texts, groups, strict=True)
    return Domain(name, name, tuple(Row(t, i % 2, g) for i, (t, g) in enumerate(rows)), "")


def test_a_side_depends_on_seed_split_and_group_alone():
    groups = [f"g{number}" for number in range(2000)]
    sides = np.array(in_fit_half(groups, seed=0, split=0))
    assert 0.46 < sides.mean() < 0.54
    assert in_fit_half(groups[::-7] * 2, seed=0, split=0) == list(sides[::-7]) * 2
    for other in ({"seed": 1, "split": 0}, {"seed": 0, "split": 1}):
        assert 0.46 < np.mean(sides == in_fit_half(groups, **other)) < 0.54


def test_a_limit_keeps_the_same_whole_groups_in_twins():
    groups = [f"g{number // 4}" for number in range(200)]
    first = limit_rows(domain("a", [f"a{number}" for number in range(200)], groups), 42)
    second = limit_rows(domain("b", [f"b{number}" for number in range(200)], groups[::-1]), 42)
    assert len(first.rows) == 40
    assert len({row.group for row in first.rows}) == 10
    assert {row.group for row in first.rows} == {row.group for row in second.rows}


def test_copies_of_a_text_join_their_groups_across_domains():
    domains = [
        domain("a", ["x", "y", "own"], ["3", "3", "9"]),
        domain("b", ["y", "z", "z"], ["2", "2", "1"]),
        domain("c", ["apart"], ["7"]),
    ]
    joined = [[row.group for row in one.rows] for one in join_copies(domains)]
    assert joined == [["1", "1", "9"], ["1", "1", "1"], ["7"]]
    assert count_shared_texts(domains) == {"a": 1, "b": 1, "c": 0}
