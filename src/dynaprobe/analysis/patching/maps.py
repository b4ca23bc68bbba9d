"""Arranges the cells of all sites as one map, although sites may differ in their tokens or heads."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array


@dataclass(frozen=True)
class MapLayout:
    """The columns of a map.

    Attributes:
        columns: By site, the column of each of its cells.
        labels: By coordinate name, the label of each column.
    """

    columns: dict[str, list[int]]
    labels: dict[str, list[object]]

    @classmethod
    def from_labels(cls, labels_by_site: Mapping[str, Mapping[str, Array]]) -> Self:
        """Give cells with equal labels the same column. Repeated labels within a site are matched in order."""
        column_by_key: dict[tuple[str, int], int] = {}
        columns: dict[str, list[int]] = {site: [] for site in labels_by_site}
        labels: dict[str, list[object]] = {}
        for site, site_labels in labels_by_site.items():
            occurrences: Counter[str] = Counter()
            for values in zip(*site_labels.values(), strict=True):
                # As text, a NaN label equals itself.
                text = repr(values)
                occurrences[text] += 1
                if (key := (text, occurrences[text])) not in column_by_key:
                    column_by_key[key] = len(column_by_key)
                    for name, value in zip(site_labels, values, strict=True):
                        labels.setdefault(name, []).append(value)
                columns[site].append(column_by_key[key])
        return cls(columns, labels)

    def build_map(self, values_by_site: Mapping[str, Array], dimension: str) -> xr.DataArray:
        """Return the (layer, `dimension`) map, with NaN where a site has no such column."""
        column_count = len(next(iter(self.labels.values())))
        values = np.full((len(self.columns), column_count), np.nan)
        for row, (site, columns) in zip(values, self.columns.items(), strict=True):
            row[columns] = values_by_site[site]
        coordinates = {"layer": list(self.columns), dimension: np.arange(column_count)} | {
            name: (dimension, np.array(labels)) for name, labels in self.labels.items()
        }
        return xr.DataArray(values, coordinates, ("layer", dimension))
