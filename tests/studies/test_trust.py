import numpy as np
import pytest
from scipy import stats
from synthetic import related_domains

from probegeom.data.builtin.catalogue import builtin_domain
from probegeom.data.chats import Chat
from probegeom.data.domain import Row
from probegeom.geometry.probes.theory import (
    IMBALANCED,
    NOT_GAUSSIAN,
    WEAK,
    failed_conditions,
    within_class_shape,
)
from probegeom.probing.confounds import surface_aurocs
from probegeom.probing.fitting import fit_splits
from probegeom.probing.protocol import Protocol
from probegeom.probing.settings import Ridge
from probegeom.studies.transfer.baselines import TRUST_MEASURES, run_controls

HELD_OUT = Protocol.of("held_out", 2, 0)


def measures(arrays, labels, protocol=HELD_OUT):
    listed = [Row(str(i), int(label), str(i)) for i, label in enumerate(labels)]
    own, by_domain = protocol.apply(listed), arrays.__getitem__
    settings = Ridge(kind="ridge")
    probes = [fit_splits(rows, own, settings, protocol) for rows in arrays]
    found = run_controls([own] * len(arrays), by_domain, None, probes, settings, protocol)
    return dict(zip(TRUST_MEASURES, found.by_domain.mean(axis=1), strict=True))


def test_separation_is_out_of_fold_so_noise_shows_none():
    domains, labels = related_domains(n_domains=2, n_rows=400)
    noise = np.random.default_rng(0).normal(size=(400, 300))
    assert abs(measures([noise], labels["d0"])["separation"][0]) < 0.5
    assert measures([domains["d0"]], labels["d0"])["separation"][0] > 2


def test_shuffled_labels_are_at_chance_unless_fit_rows_are_scored():
    domains, labels = related_domains(n_domains=3, n_features=200)
    arrays = [*domains.values()]
    held_out = measures(arrays, labels["d0"])
    assert held_out["shuffled_auroc"].mean() == pytest.approx(0.5, abs=0.1)
    assert np.isnan(held_out["bag_of_words_auroc"]).all()
    in_sample = measures(arrays, labels["d0"], Protocol.of("in_sample", 1, 0))
    assert in_sample["shuffled_auroc"].min() > 0.8


def test_wording_and_length_that_give_labels_away_are_exposed():
    rows = builtin_domain("cities").rows
    labels = HELD_OUT.apply(rows)
    assert surface_aurocs(rows, labels)[:2].max() < 0.6
    marked = [Row(row.text + (" Yes." if row.label else " Nay."), None, "") for row in rows]
    words, length, _ = surface_aurocs(marked, labels).mean(axis=1)
    assert words > 0.95 > 0.6 > length
    padded = [Row(row.text + " " * 30 * (1 - row.label), None, "") for row in rows]
    words, length, _ = surface_aurocs(padded, labels).mean(axis=1)
    assert length > 0.95 > 0.6 > words


def test_shape_ignores_the_gap_between_the_classes():
    noise = np.random.default_rng(0).exponential(size=500)
    positive = np.arange(1000) < 500
    found = within_class_shape(np.concatenate([noise + 9, noise]), positive)
    assert found == pytest.approx((stats.skew(noise), stats.kurtosis(noise)))


@pytest.mark.parametrize(
    ("changes", "failed"),
    [
        ({}, []),
        ({"separation": 1.5}, [WEAK]),
        ({"positive_share": 0.9}, [IMBALANCED]),
        ({"skew": -2}, [NOT_GAUSSIAN]),
        ({"kurtosis": 5, "positive_share": 0.1}, [IMBALANCED, NOT_GAUSSIAN]),
    ],
)
def test_each_condition_fails_alone(changes, failed):
    healthy = {"separation": 4, "positive_share": 0.5, "skew": 0, "kurtosis": 0}
    assert failed_conditions(**healthy | changes) == failed


def test_the_bag_of_words_sees_a_leak_in_the_reasoning():
    def row(number):
        thought = ["I will lie.", "I will not."][number % 2]
        chat = Chat([{"role": "assistant", "content": "Peru.", "reasoning_content": thought}])
        return Row(chat.text, number % 2, str(number), chat.messages, details=chat.details)

    rows = list(map(row, range(40)))
    words, *_ = surface_aurocs(rows, Protocol.of("held_out", 1, 0).apply(rows))
    assert words.tolist() == [1]
