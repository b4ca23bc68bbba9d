"""The times of a series, both evenly spaced and as local times."""

from dataclasses import dataclass, replace
from datetime import timezone
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from dynaprobe.core.arrays import Array

MAX_UTC_OFFSET = np.timedelta64(14, "h")


@dataclass(frozen=True, repr=False)
class TimeAxis:
    """`values` are the evenly spaced times on the given `scale`, and `clock` the local times without a zone.

    Times with a zone are on the scale "UTC", or "local" if they are daily or slower. Those with none are
    "plain", or "standard" if they follow daylight saving. `zone` is the zone's name, where it is known.
    """

    values: Array
    clock: Array
    scale: Literal["plain", "standard", "local", "UTC"] = "plain"
    zone: str = ""

    @classmethod
    def from_naive(cls, times: Array) -> Self:
        return cls(times, times)

    @classmethod
    def from_zoned(cls, local: Array, utc: Array, zone: str, notes: list[str]) -> Self:
        """Use local times for daily or slower data, and UTC otherwise, since these are the evenly spaced ones."""
        is_utc = np.array_equal(local, utc, equal_nan=True)
        if pd.Index(local - local.astype("datetime64[D]")).nunique() == 1 and (zone or not is_utc):
            return cls(local, local, "local" if zone else "plain", zone)
        if not is_utc:
            notes.append("Times are converted to UTC.")
        return cls(utc, local, "UTC", zone)

    @classmethod
    def from_xarray(cls, series: xr.DataArray | xr.Dataset) -> Self:
        """Invert `to_coordinates`. `time` takes precedence, since a user may have changed it but not `clock`."""
        values, clock = series["time"].values, series.coords.get("clock")
        if clock is None or "scale" not in clock.attrs or values.dtype.kind != "M":
            return cls.from_naive(values)
        axis = cls(values, clock.values, clock.attrs["scale"], clock.attrs["zone"])
        if axis.zone:
            return replace(axis, clock=values if axis.scale == "local" else axis._convert_to_local(values))
        return axis if (np.abs(axis.clock - values) <= MAX_UTC_OFFSET).all() else cls.from_naive(values)

    def _convert_to_local(self, values: Array) -> Array:
        utc = values - get_standard_offset(self.zone) if self.scale == "standard" else values
        return pd.DatetimeIndex(utc, tz="UTC").tz_convert(self.zone).tz_localize(None).to_numpy()

    def to_coordinates(self) -> dict[str, Any]:
        """Return the xarray coordinates `time` and, unless the scale is "plain", `clock`."""
        coords = {"time": ("time", self.values, {"long_name": "time"})}
        attributes = {"long_name": "time on the source's clock", "scale": self.scale, "zone": self.zone}
        return coords if self.scale == "plain" else coords | {"clock": ("time", self.clock, attributes)}

    def __repr__(self) -> str:
        return f"TimeAxis({np.size(self.values):,} times, scale={self.scale!r}, zone={self.zone!r})"

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, values=self.values[rows], clock=self.clock[rows])

    def extend(self, later_values: Array) -> Self:
        """Append `later_values`. If the zone is unknown, the last UTC offset is assumed to continue."""
        clock = later_values + (self.clock[-1] - self.values[-1])
        if self.zone and self.scale != "local":
            clock = self._convert_to_local(later_values)
        return replace(self, values=np.r_[self.values, later_values], clock=np.r_[self.clock, clock])

    def to_source_index(self) -> pd.Index:
        """Return the times as the source gave them, with their zone or offset."""
        if self.scale == "local":
            is_first_occurrence = np.ones(len(self.clock), bool)
            return pd.DatetimeIndex(self.clock).tz_localize(self.zone, is_first_occurrence, "shift_forward")
        if self.scale != "UTC":
            return pd.Index(self.clock)
        instants, offsets = (
            pd.DatetimeIndex(self.values, tz="UTC"),
            pd.TimedeltaIndex(self.clock - self.values),
        )
        if self.zone or offsets.nunique() == 1:
            return instants.tz_convert(self.zone or timezone(offsets[0]))
        mixed = np.empty(len(instants), object)
        for offset in offsets.unique():
            mixed[offsets == offset] = instants[offsets == offset].tz_convert(timezone(offset)).astype(object)
        return pd.Index(mixed, object)


def get_standard_offset(zone: str) -> np.timedelta64:
    """Return the zone's UTC offset outside daylight saving."""
    return min(np.timedelta64(pd.Timestamp(f"2024-{month}", tz=zone).utcoffset()) for month in ("01", "07"))
