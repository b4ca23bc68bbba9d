"""The file formats and table types of forecasting libraries, and the size limit."""

import fcntl
import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dynaprobe import DynaprobeError, read_panel, read_series

DAYS = pd.date_range("2024-01-01", periods=12)
VALUES = np.random.default_rng(0).normal(50, size=(12, 2)).round(2)
WIDE = pd.DataFrame(VALUES, DAYS.rename("date"), ["a", "b"])
LONG = WIDE.melt(ignore_index=False, var_name="unique_id", value_name="y").reset_index()
LISTS = pd.DataFrame({"id": ["a", "b"], "timestamp": [list(DAYS)] * 2, "target": VALUES.T.tolist()})
RECORDS = [{"item_id": name, "start": "2024-01-01", "target": WIDE[name].tolist()} for name in WIDE]


def write_json_lines(path, records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def assert_equals_wide(series, times=DAYS):
    assert_array_equal(series.values, VALUES)
    assert_array_equal(series.time, times)
    assert list(series.channel) == ["a", "b"]


@pytest.mark.parametrize("table", [LONG, WIDE.reset_index(), LISTS], ids=["long", "wide", "lists"])
@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pa.record_batch])
def test_polars_and_arrow_tables(table, convert, tmp_path):
    assert_equals_wide(read_series(convert(table)))
    pl.DataFrame(convert(table)).write_parquet(tmp_path / "a.parquet")
    assert_equals_wide(read_series(tmp_path / "a.parquet"))


def test_unsupported_table_is_not_converted_as_an_array():
    with pytest.raises(DynaprobeError, match="LazyFrame is not a supported table"):
        read_series(pl.from_pandas(LONG).lazy())
    with pytest.raises(DynaprobeError, match="real numbers"):
        read_series(DAYS.to_numpy())


def test_tensor_that_requires_grad():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(VALUES, requires_grad=True)
    assert_array_equal(read_series(tensor).values, VALUES)
    assert_array_equal(read_series(list(tensor)).values, VALUES)
    assert_array_equal(read_series(torch.ones(3, dtype=torch.bfloat16)).values, np.ones((3, 1)))


def test_locked_netcdf_file(tmp_path):
    WIDE.to_xarray().to_netcdf(path := tmp_path / "a.nc")
    # dynaprobe's result files switch HDF5's locking off for the process, so only a new process shows the fault.
    code = f"import dynaprobe; print(dynaprobe.read_series({str(path)!r}).shape)"
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        environment = os.environ | {"HDF5_USE_FILE_LOCKING": "TRUE"}
        assert (
            subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "(12, 2)\n"
        )


def test_workbook_with_a_title_and_two_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as writer:
        WIDE.to_excel(writer, sheet_name="sales", startrow=2)
        writer.sheets["sales"]["A1"] = "Sales by day"
        WIDE.assign(b=[*VALUES[:5, 1], "x", *VALUES[6:, 1]]).to_excel(writer, sheet_name="draft", startrow=2)
    with pytest.raises(DynaprobeError, match=r'"sales", "draft".*"sheet"'):
        read_series(path)
    assert_equals_wide(read_series(path, sheet="sales"))
    with pd.ExcelWriter(documented := tmp_path / "b.xlsx") as writer:
        pd.DataFrame({"Read me": ["Sales by day"]}).to_excel(writer, sheet_name="notes", index=False)
        WIDE.to_excel(writer, sheet_name="sales")
    assert_equals_wide(read_series(documented))
    with pytest.raises(DynaprobeError, match='Column "b", row 9, holds "x"'):
        read_series(path, sheet="draft")


def test_two_header_rows(read):
    columns = pd.MultiIndex.from_product([["Close", "Open"], ["A", "B"]], names=["Price", "Ticker"])
    series = read(pd.DataFrame(np.tile(VALUES, 2), WIDE.index, columns).to_csv(), time_column="date")
    assert list(series.channel) == ["Close/A", "Close/B", "Open/A", "Open/B"]
    assert_array_equal(series.values, np.tile(VALUES, 2))


def test_gluonts_frequency_is_never_guessed(tmp_path):
    path = write_json_lines(tmp_path / "a.jsonl", RECORDS)
    assert_equals_wide(series := read_series(path), range(12))
    assert "starts at 2024-01-01" in series.notes
    assert_equals_wide(read_series(path, frequency="D"))
    assert_equals_wide(read_series(path, frequency="B"), pd.bdate_range("2024-01-01", periods=12))
    assert_equals_wide(read_series(pd.DataFrame(RECORDS).assign(freq="1D")))
    assert_equals_wide(read_series(pd.DataFrame(RECORDS).assign(start=pd.Period("2024-01-01", "D"))))


def test_gluonts_covariates_and_missing_values(tmp_path):
    record = {"start": "2020-01-31", "freq": "M", "target": [1, "NaN", 3], "feat_static_cat": [4]}
    record |= {"feat_dynamic_real": [[1, 2, 3, 4, 5]], "past_feat_dynamic_real": [[7, 8, 9]]}
    series = read_panel(write_json_lines(tmp_path / "a.json", [record, record]))["1"]
    assert_array_equal(series.targets, [[1, np.nan, 3]])
    assert_array_equal(series.known_covariates, [[1, 2, 3, 4, 5]])
    assert_array_equal(series.past_covariates, [[7, 8, 9]])
    assert_array_equal(series.times.values, pd.date_range("2020-01-31", periods=5, freq="ME"))


def test_json_record_per_time(tmp_path):
    records = [
        {"date": str(day), "a": a, "b": b, "tags": ["x"], "meta": {"k": 1}} for day, a, b in WIDE.itertuples()
    ]
    assert_equals_wide(read_series(write_json_lines(tmp_path / "a.jsonl", records)))


def test_monash_file(tmp_path):
    header = "# Caf\xe9\n@attribute series_name string\n@attribute start_timestamp date\n@frequency quarterly\n@data\n"
    rows = "T1:1990-01-01 00-00-00:1,?,3\nT2:1990-04-01 00-00-00:4,5,6\n"
    (path := tmp_path / "a.tsf").write_text(header + rows, "cp1252")
    series = read_series(path)
    assert_array_equal(series.values.T, [[1, np.nan, 3, np.nan], [np.nan, 4, 5, 6]])
    assert_array_equal(series.time, pd.date_range("1990", periods=4, freq="QS"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"target": [1]}\n\n{"target": [1,', "Line 3, column 15"),
        ("a.jsonl", '{"target": [1, 2]}\n{"target": [1, "x"]}', '"target", line 2, holds "x"'),
        (
            "a.jsonl",
            '{"timestamp": ["2024-01-01"], "target": [1, 2]}',
            'holds 2 values, but "timestamp" holds 1',
        ),
        ("a.tsf", "@attribute series_name string\n@data\nT1:1,x\n", "Line 3"),
        ("a.tsf", "a,b\n1,2\n", 'no line "@data"'),
    ],
)
def test_malformed_records(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DynaprobeError, match=message):
        read_series(tmp_path / name)


def test_m4_rows_of_unequal_length(read):
    series = read('"V1","V2","V3","V4","V5"\n"Y1","1","2",,\n"Y2","3","4","5","6"\n')
    assert_array_equal(series.values.T, [[1, 2, np.nan, np.nan], [3, 4, 5, 6]])
    assert (list(series.channel), series.missing_values) == (["Y1", "Y2"], 0)


def test_m5_rows_and_their_melted_form(read):
    steps = pd.DataFrame(VALUES.T, columns=[f"d_{day}" for day in range(1, 13)])
    table = pd.concat([pd.DataFrame({"id": ["a", "b"], "store_id": "CA_1"}), steps], axis="columns")
    assert_equals_wide(read(table.to_csv(index=False)), range(12))
    assert_equals_wide(read_series(table.melt(["id", "store_id"], var_name="d")), range(1, 13))
    assert_array_equal(read_series(table, columns="b").values, VALUES[:, 1:])
    assert read_panel(table, frequency="D").frequency.season == 7


@pytest.mark.parametrize("name", ["strings.parquet", "lists.parquet", "na.csv.gz", "a.jsonl"])
def test_oversized_file_is_refused_before_it_is_parsed(tmp_path, monkeypatch, name):
    monkeypatch.setattr("dynaprobe.series.io.options.MAX_VALUE_COUNT", 2000)
    for parser in ("pyarrow.parquet.ParquetFile.read", "pandas.read_csv", "json.loads"):
        monkeypatch.setattr(parser, lambda *args, **kwargs: pytest.fail("The file was parsed."))
    table = pd.DataFrame({"a": "1.5", "b": ["NA"] * 300 + ["1.5"] * 700}).assign(c=lambda table: table.b)
    path = tmp_path / name
    match name:
        case "strings.parquet":
            table.to_parquet(path)
        case "lists.parquet":
            pl.DataFrame({"target": [[1.5] * 3000]}).write_parquet(path)
        case "na.csv.gz":
            path.write_bytes(gzip.compress(table.to_csv(index=False).encode()))
        case _:
            write_json_lines(path, [{"target": [1.5] * 3000}])
    with pytest.raises(DynaprobeError, match="limit"):
        read_series(path)


@pytest.mark.parametrize("variant", ["export details", "reversed columns", "trailing column", "empty row"])
def test_m4_variants(read, variant):
    table = pd.DataFrame(VALUES.T, pd.Index(["a", "b"], name="V1"), [f"V{step}" for step in range(2, 14)])
    text = {
        "export details": "Rows,2\nVersion,3\n" + table.to_csv(),
        "reversed columns": table.reset_index().iloc[:, ::-1].to_csv(index=False),
        "trailing column": table.assign(source="M4").to_csv(),
        "empty row": table.reindex(["a", "unit", "b"]).to_csv(),
    }
    assert_equals_wide(read(text[variant]), range(12))
