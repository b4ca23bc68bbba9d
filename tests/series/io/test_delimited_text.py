import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.reading import read_series

HEADER = "date,a,b\n"
ROWS = "2024-01-13,1234.5,-2\n2024-01-14,0.25,3\n2024-01-15,7,4\n"
CLEAN = HEADER + ROWS
VALUES = [[1234.5, -2], [0.25, 3], [7, 4]]

VARIANTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "space after comma": CLEAN.replace(",", ", "),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaced thousands": CLEAN.replace("1234.5", "1\u202f234.5").replace(",-2", ",−2"),
    "accounting": CLEAN.replace("1234.5", '"$1,234.50"').replace(",-2", ",($2.00)"),
    "title": "Sales, by day, 2024, draft\nExported,2024-02-01\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "units": HEADER + ",kW,kW\n" + ROWS,
    "totals": CLEAN + ",,\nTotal,1241.75,5\nSource: the till\n",
    "empty rows": CLEAN.replace("3\n", "3\n\n,,\n# checked\n"),
    "header repeated": CLEAN.replace("3\n", "3\n" + HEADER),
    "trailing delimiters": HEADER + ROWS.replace("\n", ",\n"),
    "pandas index": "," + HEADER + "".join(f"{n * 3},{row}\n" for n, row in enumerate(ROWS.split())),
    "R row names": HEADER + "".join(f'"{n + 1}",{row}\n' for n, row in enumerate(ROWS.split())),
    "unnamed dates": CLEAN.replace("date", ""),
    "newest first": HEADER + "\n".join(ROWS.split()[::-1]),
    "dates across": "item,2024-01-13,2024-01-14,2024-01-15\na,1234.5,0.25,7\nb,-2,3,4\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_formatting_variants_give_the_same_result(read, variant):
    series = read(VARIANTS[variant])
    assert series.dims == ("time", "channel")
    assert_array_equal(series.values, np.array(VALUES), strict=True)
    assert list(series.channel) == ["a", "b"]
    assert_array_equal(series.time, pd.date_range("2024-01-13", periods=3))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1.5,2\n3,4\n", [[1.5, 2], [3, 4]]),
        ("1.5 2\n3 4\n", [[1.5, 2], [3, 4]]),
        ("# a b\n1.5 2\n3 4\n", [[1.5, 2], [3, 4]]),
        ("a,b\n１．５,2\n3,4\n", [[1.5, 2], [3, 4]]),
        ("a, b\n1.5, 2\n3, 4\n", [[1.5, 2], [3, 4]]),
        ("a,b\n1.5,2\n  \n3,4\nTotal,6\n", [[1.5, 2], [3, 4]]),
        ("a,b\n1.5,2\n,\n3,4\n", [[1.5, 2], [np.nan, np.nan], [3, 4]]),
        (",0,1\n0,1.5,2\n1,3,4\n", [[1.5, 2], [3, 4]]),
        ("0,1\n1.5,2\n3.0,4\n", [[1.5, 2], [3, 4]]),
        ("load,101\n1.5,2\n3,4\n", [[1.5, 2], [3, 4]]),
        ("y\n1,5\n2\n3,25\n", [[1.5], [2], [3.25]]),
        ("y\nNA\n1\n\n3\n\n", [[np.nan], [1], [np.nan], [3]]),
        ("T,rh\n21.5,60\n19,70\n20,65\n", [[21.5, 60], [19, 70], [20, 65]]),
        ('a,b\n987,1\n"1,230",2\n', [[987, 1], [1230, 2]]),
    ],
)
def test_files_with_no_time_column(read, text, values):
    series = read(text)
    assert_array_equal(series.values, values)
    assert_array_equal(series.time, range(len(values)))


def test_floats_round_trip_exactly(read):
    values = np.random.default_rng(0).normal(size=(200, 2))
    assert_array_equal(read(pd.DataFrame(values, columns=["a", "b"]).to_csv()).values, values)


def test_missing_values_are_counted_and_text_columns_named(read):
    text = "date,a,site\n2024-01-01,,x\n2024-01-02,#N/A,x\n2024-01-03,-9999.0,x\n2024-01-04,ERR,x\n"
    series = read(text + "2024-01-05,inf,x\n2024-01-06,1,x\n", missing=["-9999", "ERR"])
    assert_array_equal(series.values[:, 0], [*[np.nan] * 5, 1])
    assert (series.missing_values, series.left_out) == (5, "site")
    assert '"site"' in series.notes
    assert "5 missing values" in series.notes


def test_special_characters_in_names_are_preserved(read):
    names = ["<script>", "=1+1", "../x", "$x_1$", "a", "a"]
    series = read(",".join(names) + "\n1,2,3,4,5,6\n2,3,4,5,6,7\n")
    assert list(series.channel) == [*names[:5], "a (2)"]


@pytest.mark.parametrize(
    ("text", "message", "option", "first"),
    [
        ("a;b\n1,234;1\n5,678;2\n", 'line 2, holds "1,234".*"decimal"', {"decimal": ","}, 1.234),
        ("a;b\n1.234;1\n5.678;2\n", '"decimal"', {"decimal": ","}, 1234),
        ("a,b\n1,1\n\n<0.1,2\n3,3\n", 'line 4, holds "<0.1".*"missing"', {"missing": ["<0.1"]}, 1),
        ("a,b\nabout 3,1\n2,2\n3,3\n", 'line 2, holds "about 3".*"columns"', {"columns": "b"}, 1),
        ("a:b\n1:2\n3:4\n", 'no column of numbers.*"delimiter"', {"delimiter": ":"}, 1),
    ],
)
def test_ambiguous_file_names_the_resolving_option(read, text, message, option, first):
    with pytest.raises(DynaprobeError, match=f"^sales.csv: .*{message}"):
        read(text)
    assert read(text, **option).values[0, 0] == first


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_named_not_guessed(read, encoding):
    text = CLEAN.replace(",a", ",°C")
    with pytest.raises(DynaprobeError, match='"encoding"'):
        read(text, file_encoding=encoding)
    assert read(text, file_encoding=encoding, encoding=encoding).channel[0] == "°C"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_that_passes_for_utf_8_is_refused(read, encoding):
    with pytest.raises(DynaprobeError, match='UTF-16 text needs "encoding"'):
        read(CLEAN, file_encoding=encoding)


def test_header_row_overrides_the_guess(read):
    assert list(read("101,102\n1,2\n3,4\n", header_row=1).channel) == ["101", "102"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER, {}, "no rows"),
        ("a,b\nx,y\nz,w\n", {}, 'no column of numbers.*"a", "b"'),
        (CLEAN.replace("1234.5", "1,234.5"), {}, "Line 2 has more cells"),
        ("a,b\n" + "1,2\n" * 300 + "1,2,3,4\n", {}, "do not form one table"),
        (CLEAN + '2024-01-16,"5,6\n', {}, "do not form one table"),
        (CLEAN, {"time_column": "data"}, 'Did you mean "date"'),
        (CLEAN, {"decimal": ";"}, '"decimal" is ";"'),
        (CLEAN, {"encoding": "klingon"}, '"encoding" is "klingon"'),
        (CLEAN, {"header_row": 9}, '"header_row" is 9'),
    ],
)
def test_unreadable_files(read, text, options, message):
    with pytest.raises(DynaprobeError, match=message):
        read(text, **options)


def test_compressed_text(tmp_path):
    (tmp_path / "sales.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_array_equal(read_series(tmp_path / "sales.csv.gz").values, VALUES)


def test_the_limit_is_exact_and_is_checked_before_parsing(read, monkeypatch):
    monkeypatch.setattr("dynaprobe.series.io.options.MAX_VALUE_COUNT", 600)
    text = "t,a,b\n" + "".join(f"{step},1,2\n" for step in range(300))
    assert read(text).size == 600
    with pytest.raises(DynaprobeError, match="limit"):
        read(text + "a,row,that,cannot,be,parsed\n")
