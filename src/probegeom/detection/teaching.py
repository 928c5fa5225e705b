"""Two models' passes over the same rows, one after the other, and the probe that they give."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from probegeom.activations.readouts import EachToken, PooledState, Readings, Readout
from probegeom.activations.settings import state_pooling
from probegeom.activations.token_row import TokenRow
from probegeom.activations.tokens import token_ends
from probegeom.data.domain import Row
from probegeom.detection.detector_file import Combining, DetectorFile
from probegeom.detection.text_reading import TextReader
from probegeom.errors import InputError
from probegeom.geometry.arrays import Flags, Floats, Integers, as_numbers
from probegeom.geometry.probes.carrying import MIN_ROWS, Carried, carry_probe
from probegeom.geometry.probes.linear import Probe
from probegeom.geometry.probes.scorer import Scorer
from probegeom.pipeline.progress import progress_bar

# A probe that reads tokens is carried on this many of them, and checked on whole rows of this many
# groups, which the new model reads a second time.
MAX_TOKENS, MAX_CHECKED_GROUPS = 20_000, 200
# Parts the places of tokens that end at one character, as a word and the spaces after it do.
ORDINAL_STEP = 1e-4


@dataclass(frozen=True)
class Taught:
    """`states` are those of the `rows` that both models could read, at the new probe's `layer`.
    `old` and `new` are scores of rows, where the new one comes from a fit without that row."""

    probe: Probe
    layer: int
    rows: list[Row]
    states: Floats
    old: Floats
    new: Floats


def teach(
    file: DetectorFile,
    old: TextReader,
    new: TextReader,
    rows: Mapping[int, Row],
    combining: Combining,
    problems: dict[int, str],
) -> Taught:
    """A row that either model cannot read is entered in `problems`."""
    if combining.is_maximum or file.about.reads_tokens:
        window = (combining if combining.is_maximum else file.about.as_trained).window or 1
        return _teach_tokens(file, old, new, rows, window, problems)
    pooling = state_pooling(str(combining.aggregate))
    readout = PooledState(file.about.layer, pooling)
    scores = {
        number: file.probe.score(reading[readout][None])[0]
        for number, _, reading in _each_row(old, rows, [readout], problems)
    }
    old.extractor.unload()
    readouts = new.extractor.states(pooling)
    read = _in_order({n: own for n, _, own in _each_row(new, rows, readouts, problems)})
    states = {one.layer: np.array([own[one] for own in read.values()]) for one in readouts}
    used = [rows[number] for number in read]
    targets = np.array([scores[number] for number in read])
    groups = as_numbers([row.group for row in used])
    found = carry_probe(states, targets, groups, file.probe.directions[0])
    return Taught(found.probe, found.layer, used, states[found.layer], found.old, found.new)


def _teach_tokens(
    file: DetectorFile,
    old: TextReader,
    new: TextReader,
    rows: Mapping[int, Row],
    window: int,
    problems: dict[int, str],
) -> Taught:
    """Each new token learns the score, and any attention, of the old one at its place."""
    probe, readout = file.probe, EachToken(file.about.layer, file.probe.directions)
    taught = {
        number: (_places(old, tokens), reading[readout])
        for number, tokens, reading in _each_row(old, rows, [readout], problems)
    }
    old.extractor.unload()
    means, each = new.extractor.states("mean"), [EachToken(k) for k in new.extractor.layers]
    read: Readings = {}
    targets, quota = {}, MAX_TOKENS // len(rows)
    for number, tokens, reading in _each_row(new, rows, [*means, *each], problems):
        places, products = taught[number]
        products = products[np.searchsorted(places[:-1], _places(new, tokens))]
        some = _some_tokens(products[:, 0], window, quota, number)
        read[number] = reading | {one: reading[one][some] for one in each}
        targets[number] = products[some]
    read = _in_order(read)
    numbers, used = np.array(list(read)), [rows[number] for number in read]
    groups = as_numbers([row.group for row in used])
    sample = _Tokens(
        {one.layer: np.concatenate([own.pop(one) for own in read.values()]) for one in each},
        np.concatenate([targets[number] for number in read]),
        np.repeat(groups, [len(targets[number]) for number in read]),
    )
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    held = order[: min(len(order) // 2, MAX_CHECKED_GROUPS)]
    trial = sample.carry(probe, ~np.isin(sample.groups, held), list(sample.states))
    checked = {number: rows[number] for number in numbers[np.isin(groups, held)].tolist()}
    again = EachToken(trial.layer, trial.probe.directions)
    pairs = [
        (
            probe.score_best_window(taught[number][1], window),
            trial.probe.score_best_window(reading[again], window),
            len(reading[again]),
        )
        for number, _, reading in _each_row(new, checked, [again], problems)
    ]
    final = sample.carry(probe, np.ones(len(sample.groups), dtype=bool), [trial.layer])
    states = np.array([own[PooledState(final.layer, "mean")] for own in read.values()])
    return Taught(final.probe, final.layer, used, states, *_at_equal_length(*np.transpose(pairs)))


@dataclass(frozen=True)
class _Tokens:
    """Their `states` at each new layer, and the `products` of the old ones with the old probe."""

    states: dict[int, Floats]
    products: Floats
    groups: Integers

    def carry(self, probe: Scorer, among: Flags, layers: list[int]) -> Carried:
        states = {layer: self.states[layer][among] for layer in layers}
        products, groups = self.products[among].astype(np.float64), self.groups[among]
        weights, *query = probe.directions
        found = carry_probe(states, probe.score_tokens(products), groups, weights)
        if not query:
            return found
        attention = carry_probe({0: states[found.layer]}, products[:, 1], groups, *query)
        return replace(found, probe=replace(found.probe, query=attention.probe.weights))


def _each_row(
    reader: TextReader,
    rows: Mapping[int, Row],
    readouts: Collection[Readout],
    problems: dict[int, str],
) -> Iterator[tuple[int, TokenRow, dict[Readout, Floats]]]:
    usable = [one for one in rows.items() if one[0] not in problems]
    name = reader.identity.name.rpartition("/")[2]
    with progress_bar(f"Reading with {name}", len(usable), "row") as progress:
        for tokens, found in reader.read(usable, readouts, problems):
            for at, (number, row) in enumerate(tokens.items()):
                yield number, row, {one: found[one][at] for one in readouts}
            progress.update(len(tokens))
    if (n_read := sum(number not in problems for number, _ in usable)) < min(MIN_ROWS, len(usable)):
        unread = next(number for number, _ in usable if number in problems)
        raise InputError(
            f"Carrying needs {MIN_ROWS} rows or more, and {name} can read {n_read}. One of the "
            f"others {problems[unread]}"
        )


def _in_order(read: Readings) -> Readings:
    return dict(sorted(read.items()))


def _places(reader: TextReader, row: TokenRow) -> Floats:
    """Where each pooled token ends, in characters before the end of the last. Templates and
    tokenisers differ in what they put first."""
    positions = np.array(row.pooled["mean"])
    start = max(positions[0] - 1, 0)
    ends = token_ends(reader.tokenizer, row.ids[start : positions[-1] + 1])[positions - start]
    places: Floats = (
        ends - ends[-1] + ORDINAL_STEP * (np.arange(len(ends)) - ends.searchsorted(ends))
    )
    return places


def _some_tokens(scores: Floats, window: int, count: int, seed: int) -> Integers:
    """Half are those that score highest, which decide a row and are rare in a long one."""
    smoothed = np.convolve(scores, np.ones(min(window, len(scores))), "same")
    highest, others = np.split(np.argsort(-smoothed), [count // 2])
    return np.concatenate([highest, np.random.default_rng(seed).permutation(others)])[:count]


def _at_equal_length(old: Floats, new: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    """A longer row has a higher best window under any probe, which would pass for agreement."""
    logs = np.log(lengths) - np.log(lengths).mean()
    first, second = (one - logs * (one @ logs) / (logs @ logs or 1) for one in (old, new))
    return first, second
