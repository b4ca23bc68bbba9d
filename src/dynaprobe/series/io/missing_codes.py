"""Detect numbers that stand for a missing value, such as -9999 or -200."""

import re
from itertools import product

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import ReadingOptions
from dynaprobe.series.io.patterns import format_names

SENTINELS = np.array([-99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -99999, -999999])
# Runs of nines, the limits of integer types, and the fill values of climate files.
CODE_PATTERN = re.compile(r"-9\.9+|-?(99+(\.9+)?|3276[678]|65535|2\.14748e\+09|[1-9](\.\d+)?e\+(2\d|3\d))")
MIN_DISTINCT_VALUES = 5
MAX_CODES_PER_COLUMN = 3


def mask_missing_codes(numbers: dict[str, Array], options: ReadingOptions, notes: list[str]) -> None:
    """Replace each column's missing-value codes by NaN, in place. A code is always an extreme of its column."""
    valid_values = pd.to_numeric(pd.Series(options.valid_values), errors="coerce").to_numpy(float)
    findings: dict[str, list[str]] = {}
    codes: set[float] = set()
    doubtful: list[tuple[str, float]] = []
    for name, values in numbers.items():
        for reduce in (np.fmax.reduce, np.fmin.reduce):
            for _ in range(MAX_CODES_PER_COLUMN):
                extreme = float(reduce(values))
                is_lowest = reduce == np.fmin.reduce
                if not _has_code_form(extreme, is_lowest) or np.isclose(extreme, valid_values, atol=0).any():
                    break
                is_code = _is_missing_code(values, extreme)
                if is_code is None:
                    doubtful.append((name, extreme))
                    break
                if not is_code:
                    if _is_sentinel(extreme):
                        finding = f'{extreme:g} is read as a number, unless you add it to "missing",'
                        findings.setdefault(finding, []).append(name)
                    break
                values[values == extreme] = np.nan
                findings.setdefault(f"{extreme:g} is read as a missing value", []).append(name)
                codes.add(extreme)
    # A code of one column needs no recurrence in the others.
    for code, (name, values) in product(sorted(codes), numbers.items()):
        if _is_isolated(values, code):
            values[values == code] = np.nan
            findings[f"{code:g} is read as a missing value"].append(name)
    for name, extreme in doubtful:
        if (is_extreme := numbers[name] == extreme).any():
            nearest = (np.nanmin if extreme < 0 else np.nanmax)(numbers[name][~is_extreme])
            raise DynaprobeError(
                f'Column "{name}" holds {extreme:g} in {is_extreme.sum():,} rows, and the nearest other value is '
                f'{nearest:g}, so {extreme:g} may mark missing values. Add it to "missing" if it does, or to '
                '"valid_values" if it is data.'
            )
    notes.extend(f"{finding} in {format_names(names)}." for finding, names in findings.items())
    if any(finding.endswith("missing value") for finding in findings):
        notes.append('To keep such a number as data, add it to "valid_values".')


def _has_code_form(value: float, is_lowest: bool) -> bool:
    if is_lowest != (value < 0):
        return False
    return bool(CODE_PATTERN.fullmatch(f"{value:g}")) or (is_lowest and value % 1 == 0)


def _is_isolated(values: Array, code: float) -> bool:
    """Return whether `code` occurs, and is further from the other values than they spread."""
    if not (is_code := values == code).any():
        return False
    low, high = (reduce(values[~is_code], initial=np.nan) for reduce in (np.fmin.reduce, np.fmax.reduce))
    return bool(max(low - code, code - high) > high - low)


def _is_sentinel(value: float) -> bool:
    return bool(np.abs(value - SENTINELS).min() < 1e-3)


def _is_missing_code(values: Array, extreme: float) -> bool | None:
    """Return whether `extreme` lies apart from the other values, or None if this column cannot decide that."""
    remaining_values = values[values > extreme] if extreme < 0 else values[values < extreme]
    if not len(remaining_values):
        return _is_sentinel(extreme)
    nearest = remaining_values.min() if extreme < 0 else remaining_values.max()
    distance, spread = abs(extreme - nearest), np.ptp(remaining_values)
    if _is_sentinel(extreme) and (nearest >= 0 or distance > spread):
        return True
    count, distinct = int(np.count_nonzero(values == extreme)), pd.unique(remaining_values)
    is_varied = len(distinct) >= MIN_DISTINCT_VALUES
    is_long_code = bool(CODE_PATTERN.fullmatch(f"{extreme:g}")) and abs(extreme) > 999.5
    if is_long_code and is_varied and distance > 10 * spread:
        return True
    if count < 2:
        return False
    if not is_varied:
        return bool(extreme < 0 < spread and distance > 10 * spread)
    if extreme > 0:
        # 99.99 and 999 are also common prices.
        is_code, is_doubtful = is_long_code and distance > 3 * spread, distance > 3 * spread
    elif nearest < 0:
        # Beside other negative values, a round number can be a real limit, such as a market's price floor of -500.
        is_code = distance > (spread if CODE_PATTERN.fullmatch(f"{extreme:g}") else 10 * spread)
        is_doubtful = distance > spread or (count > 2 and distance > 10 * max(1, -nearest))
    else:
        # The only negative value is a code if it is far from the lowest others, relative to their spacing.
        lowest = np.partition(distinct, MIN_DISTINCT_VALUES - 1)[:MIN_DISTINCT_VALUES]
        is_code = distance > 2 * np.ptp(lowest) or extreme <= -99
        is_doubtful = distance > np.ptp(lowest) or count > max(
            4, 2 * int(np.count_nonzero(remaining_values == nearest))
        )
    return None if is_doubtful and not is_code else bool(is_code)
