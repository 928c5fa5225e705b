"""Running rows of tokens through the copies of a model, as quickly as is exact."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice, repeat

import numpy as np

from probegeom.activations import layouts
from probegeom.activations.batching import Batch, sorted_batches
from probegeom.activations.configs import short_context
from probegeom.activations.devices import input_device, is_out_of_memory, release_memory
from probegeom.activations.hidden import pool_batch
from probegeom.activations.loading import LoadedModel
from probegeom.activations.placement import FEWEST_TOKENS
from probegeom.activations.prefix_tree import Pack, group_packs, packs_as_batch
from probegeom.activations.readouts import PooledState, Readings, Readout
from probegeom.activations.token_row import TokenRow
from probegeom.errors import InputError, RowError

# Where copies share few rows, each gets about so many passes, so that they end together.
PARTS_PER_COPY = 4


class OutOfMemoryError(InputError):
    """Of one row alone, which smaller batches cannot help."""


@dataclass
class Account:
    """How a set of rows was computed. `fallback` is why it was not by the prefix tree."""

    fallback: str | None = None
    tokens: int = 0
    computed_tokens: int = 0


class Runner:
    """`batch_tokens` is as the setting. Rows come and go under the caller's numbers."""

    def __init__(
        self,
        copies: Sequence[LoadedModel],
        batch_tokens: int | str = "auto",
        *,
        prefix_tree: bool = True,
    ) -> None:
        self.copies, self.account = copies, Account()
        self.batch_tokens = min(one.batch_tokens(batch_tokens) for one in copies)
        self._model = copies[0].model
        self._tree_fault = None if prefix_tree else "model.prefix_tree is off"
        # A row that is longer would change the rotations of shorter ones in its batch.
        config = self._model.config.get_text_config().to_dict()
        self._short_context = short_context(config) or sys.maxsize
        self._passed: list[tuple[int, int, int]] = []

    def stream(
        self, rows: Mapping[int, TokenRow], readouts: Collection[Readout]
    ) -> Iterator[Readings]:
        """Batch by batch, in any order. Afterwards `account` describes these rows."""
        self.account = Account(tokens=sum(len(row.ids) for row in rows.values()))
        waiting = dict(rows)
        while waiting:
            long = [number for number, row in waiting.items() if len(row.ids) > self._short_context]
            numbers = long or list(waiting)
            try:
                for found in self._passes([waiting[number] for number in numbers], readouts):
                    readings = {numbers[index]: reading for index, reading in found.items()}
                    if error := _not_finite(readings):
                        raise error
                    for number in readings:
                        del waiting[number]
                    yield readings
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            release_memory()
            if self.batch_tokens == 1 or len(numbers) == 1:
                raise OutOfMemoryError(
                    "Out of memory with one row at a time. Use a smaller model.dtype, shorter "
                    "rows or earlier layers, or a larger device."
                )
            self.batch_tokens //= 2

    def _passes(self, rows: list[TokenRow], readouts: Collection[Readout]) -> Iterator[Readings]:
        whole, needed = [row.ids for row in rows], [row.needed for row in rows]
        if self._tree_fault:
            layout = layouts.Layout(reason=self._tree_fault)
        elif len(whole[0]) > self._short_context:
            layout = layouts.Layout(reason="a row is past LongRoPE's short context")
        else:
            budget = self._budget(needed)
            layout = layouts.choose_layout(self._model, whole, needed, batch_tokens=budget)
        if layout.packs:
            yield from self._tree_passes(layout.packs, rows, readouts)
            return
        self.account.fallback = layout.reason
        budget = self._budget(whole)
        yield from self._run(sorted_batches(whole, batch_tokens=budget), rows, readouts)

    def _budget(self, parts: Sequence[Sized]) -> int:
        if not self.copies[1:]:
            return self.batch_tokens
        share = sum(map(len, parts)) // (PARTS_PER_COPY * len(self.copies))
        return min(self.batch_tokens, max(share, FEWEST_TOKENS))

    def _tree_passes(
        self, packs: Sequence[Pack], rows: list[TokenRow], readouts: Collection[Readout]
    ) -> Iterator[Readings]:
        """Stops at the first sign of a fault, which leaves the other rows to sorted batches."""
        longest = max(rows, key=lambda row: len(row.needed))
        extra, rows = len(rows), [*rows, longest]
        # The extra row goes in even if it is not compared, so that no domain's passes, and with
        # them its rounding, depend on the domains before it.
        groups = group_packs(packs, batch_tokens=self._budget(packs))
        groups, tried = layouts.with_trial_first(groups, extra, longest.needed)
        # The trial compares states, whose norm says how much rounding can explain.
        states = {PooledState(readout.layer, readout.pooling) for readout in readouts}
        extent = max(map(len, packs)), len(longest.needed), max(one.layer for one in states)
        batches = (
            packs_as_batch(group, self._model.dtype, input_device(copy.model))
            for group, copy in zip(groups, cycle(self.copies))
        )
        passes = self._run(batches, rows, {*readouts, *states})
        for _ in groups:
            try:
                readings = next(passes)
            except Exception as failure:  # A model may fail on a custom mask in any way.
                if is_out_of_memory(failure):
                    raise
                self._tree_fault = f"a trial pack raised {type(failure).__name__}"
                return
            if _not_finite(readings):
                # A NaN spreads through a mask, so only plain batches can name its row.
                self._tree_fault = "a pack gave NaN or infinite values"
                return
            if not any(np.less_equal(extent, passed).all() for passed in self._passed):
                singles = {row: rows[row] for row in tried}
                error = layouts.error_against_singles(self.copies[0], readings, singles, states)
                if not error <= layouts.tolerance(self._model.dtype):
                    self._tree_fault = f"a trial pack was off by {error:.2g} of a row's norm"
                    return
                self._passed.append(extent)
            readings.pop(extra, None)
            yield readings

    def _run(
        self, batches: Iterable[Batch], rows: list[TokenRow], readouts: Collection[Readout]
    ) -> Iterator[Readings]:
        """In order. The copies take a batch each at once, and all rest while results are used."""
        waiting = iter(batches)
        while some := list(islice(waiting, len(self.copies))):
            if some[1:]:  # PyTorch's operators let go of Python's lock.
                with ThreadPoolExecutor(len(some)) as threads:
                    found = list(
                        threads.map(pool_batch, self.copies, some, repeat(rows), repeat(readouts))
                    )
            else:
                found = [pool_batch(self.copies[0], some[0], rows, readouts)]
            self.account.computed_tokens += sum(one.inputs["input_ids"].numel() for one in some)
            yield from found


def _not_finite(readings: Readings) -> RowError | None:
    for number, reading in readings.items():
        if layers := [one.layer for one, found in reading.items() if not np.isfinite(found).all()]:
            return RowError(
                number,
                f"has NaN or infinite activations at layer {min(layers)}. "
                "Try model.dtype=float32; if they remain, the checkpoint is damaged.",
            )
    return None
