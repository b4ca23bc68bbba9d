"""Integer keys of rows, which make it cheap to count duplicates and to sort tens of millions of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.series.time_axis import TimeAxis

# Up to this many possible keys per row, a lookup table is faster than hashing or sorting.
MAX_KEYS_PER_ROW = 4


@dataclass(frozen=True)
class RowKeys:
    """An integer in `range(size)` for each row."""

    codes: Array
    size: int

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, codes=self.codes[rows])

    @property
    def is_dense(self) -> bool:
        return self.size <= MAX_KEYS_PER_ROW * len(self.codes)

    def combine(self, minor_keys: Sequence[Self]) -> Self:
        """Return keys that order the rows by these keys, and then by each of `minor_keys`."""
        codes, size = self.codes, self.size
        for other in minor_keys:
            if size * other.size >= 2**63:
                distinct, codes = np.unique(codes, return_inverse=True)
                size = len(distinct)
            size *= other.size
            codes = np.multiply(codes, other.size, dtype=np.int32 if size < 2**31 else np.int64)
            codes += other.codes
        return replace(self, codes=codes, size=size)

    def renumber(self) -> tuple[Self, Array]:
        """Return keys that are numbered by first appearance, and the row at which each first appears."""
        # Only the first row of a run of equal keys can be a first appearance.
        run_starts = np.flatnonzero(np.append(True, self.codes[1:] != self.codes[:-1]))
        run_codes, distinct = pd.factorize(self.codes[run_starts])
        first_runs = np.searchsorted(np.maximum.accumulate(run_codes), np.arange(len(distinct)))
        codes = np.repeat(run_codes.astype(np.int32), np.diff(run_starts, append=len(self.codes)))
        return replace(self, codes=codes, size=len(distinct)), run_starts[first_runs]

    def count_duplicates(self) -> int:
        """Return the number of rows whose key an earlier row has."""
        if not self.is_dense:
            return len(self.codes) - len(pd.unique(self.codes))
        is_used = np.zeros(self.size, bool)
        is_used[self.codes] = True
        return len(self.codes) - int(np.count_nonzero(is_used))

    def compute_order(self) -> Array | slice:
        """Return the index that sorts the rows stably. It is a slice, which copies nothing, if they are sorted."""
        if (self.codes[1:] >= self.codes[:-1]).all():
            return slice(None)
        if self.is_dense:
            slots = np.full(self.size, -1, np.int32)
            slots[self.codes] = np.arange(len(self.codes), dtype=np.int32)
            if len(order := slots[slots >= 0]) == len(self.codes):
                return order
        return np.argsort(self.codes, kind="stable")


def encode_times(times: TimeAxis) -> tuple[RowKeys, TimeAxis]:
    """Return each row's index into the sorted distinct times, -1 where it has none, and these times."""
    codes, values = pd.factorize(times.values, sort=True)
    if values.dtype.kind == "f" and (values % 1 == 0).all() and (np.abs(values) < 2**63).all():
        values = values.astype(int)
    clock = values
    if times.scale != "plain":
        clock = np.empty_like(values)
        clock[codes[codes >= 0]] = times.clock[codes >= 0]
    return RowKeys(codes.astype(np.int32), len(values)), replace(times, values=values, clock=clock)
