"""Every type comes back as it went in, and statistics never hide a row from a filter."""

import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder

from conftest import counts, load, read_by_all, samekey

FLAT = {
    "tiny": pa.array([-128, 127, None], pa.int8()),
    "long": [-(2**63), 2**63 - 1, 2**53 + 1],
    "money": pa.array([Decimal("-0.01"), Decimal("99999999999.99"), None], pa.decimal128(13, 2)),
    "fine": pa.array(
        [Decimal("1e-18"), Decimal("12345678901234567890.123456789012345678"), None], pa.decimal128(38, 18)
    ),
    "text": ["", "\U0010ffff" * 40, "a" * 200],
    "day": [date(1900, 1, 1), date(2200, 12, 31), None],
    "instant": [datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC), datetime(2024, 1, 1, 0, 0, 0, 1, UTC), None],
    "local": [datetime(2024, 3, 31, 2, 30, 0, 123_456), datetime(2024, 3, 31, 2, 30, 0, 123_457), None],
    "flag": [True, False, None],
}
OTHERS = {
    "bytes": [b"\x00\x7f", b"", None],
    "tags": [["a", None], [], None],
    "home": [{"city": "Oslo", "floors": [1, 2]}, {"city": None, "floors": None}, None],
    "labels": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int32())),
}


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_every_type_comes_back(ending):
    table = pa.table({"id": [1, 2, 3], **FLAT, **OTHERS})
    assert counts(load(table, "--key", "id")) == {"inserted": 3, "rows": 3}
    assert DeltaTable("t").to_pyarrow_table().to_pylist() == table.to_pylist()
    read_by_all("t", "id")
    samekey("export", "t", "--out", f"out.{ending}")
    assert (
        pq.read_table("out.parquet") if ending == "parquet" else pa.ipc.open_file("out.arrow").read_all()
    ).to_pylist() == table.to_pylist()
    assert samekey("load", f"out.{ending}", "--into", "t")["unchanged"] == 3


@pytest.mark.parametrize("column", FLAT)
def test_filters_find_the_extremes(column):
    table = pa.table({"id": [1, 2, 3], column: FLAT[column]})
    load(table, "--key", "id")
    for value in table[column].drop_null():
        assert DeltaTable("t").to_pyarrow_table(filters=pc.field(column) == value).num_rows == 1
        literal = pl.Series(pa.array([value])).first()
        assert len(pl.scan_delta("t").filter(pl.col(column) == literal).collect()) == 1


@pytest.mark.parametrize("filler", [0, 200_000])
def test_filters_find_nan(filler):
    table = pa.table({"id": range(2 + filler), "x": [float("nan")] + [1.0] * (1 + filler)})
    load(table, "--key", "id")
    assert load(table.slice(0, 2))["unchanged"] == 2
    assert len(pl.scan_delta("t").filter(pl.col("x") > 5).collect()) == 1
    assert DeltaTable("t").to_pyarrow_table(filters=pc.field("x") != 1.0).num_rows == 1
    assert (
        QueryBuilder().register("t", DeltaTable("t")).execute("SELECT id FROM t WHERE x > 5").read_all().num_rows == 1
    )


@pytest.mark.parametrize("writer", ["pyarrow", "polars"])
@pytest.mark.parametrize("flags", [[], ["--deletion-vectors"]])
def test_chunks_copied_as_bytes_read_as_rows(writer, flags):
    rows = pl.select(id=pl.int_range(300_000)).with_columns(
        text=pl.format("row {}", "id"), n=pl.col("id").cast(pl.Int32)
    )
    rows.write_parquet("large.parquet", row_group_size=100_000, use_pyarrow=writer == "pyarrow")
    samekey("load", "large.parquet", "--into", "t", "--key", "id", *flags)
    assert load({"id": [5, 250_000], "n": [-1, -2], "added": ["x", "y"]}, "--allow", "renamed-column")["updated"] == 2
    read = read_by_all("t", "id", bool(flags))
    assert read["text"].equals(rows["text"]) and read.filter(pl.col("n") < 0)["added"].to_list() == ["x", "y"]
    assert load({"id": [6], "n": [2**40]})["updated"] == 1
    assert read_by_all("t", "id", bool(flags))["n"].to_list()[4:8] == [4, -1, 2**40, 7]


def test_readers_follow_checkpoints_and_folded_files():
    for number in range(25):
        Path("in.csv").write_text(f"id,total\n{number},1.50\nall,{number}\n")
        samekey("load", "in.csv", "--into", "t", "--key", "id")
    for commit in Path("t/_delta_log").glob("0" * 18 + "[01]?.json"):
        commit.unlink()
    assert read_by_all("t", "id")["total"].sum() == Decimal("61.50")


def test_a_float_column_names_the_sort_order_that_older_readers_know():
    load({"id": [1], "x": [1.5], "xs": [[2.5]]}, "--key", "id")
    (file,) = Path("t").glob("*.parquet")
    assert file.read_bytes()[-18:-9] == b"\x1c\0\0" * 3


def test_rare_encodings_are_not_copied():
    table = pa.table({"id": range(200_000), "d": pa.array(range(200_000)).cast(pa.decimal128(25, 2))})
    pq.write_table(table, "in.parquet", use_dictionary=False, column_encoding={"d": "DELTA_BYTE_ARRAY"})
    samekey("load", "in.parquet", "--into", "t", "--key", "id")
    assert read_by_all("t", "id")["d"].max() == 199_999


def test_sparks_old_timestamps_are_instants_at_any_depth():
    at = datetime(1500, 1, 1, tzinfo=UTC)
    table = pa.table({"id": [1], "at": [at], "s": [{"n": 1, "ats": [at]}]})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True)
    samekey("load", "in.parquet", "--into", "t", "--key", "id")
    assert DeltaTable("t").to_pyarrow_table().to_pylist() == table.to_pylist()


def test_nested_values_are_updated_in_place():
    table = pa.table({"id": [1, 2, 3], **OTHERS})
    load(table, "--key", "id")
    turned = table.take([1, 2, 0]).set_column(0, "id", table["id"])
    assert load(turned.slice(1))["updated"] == 2
    assert DeltaTable("t").to_pyarrow_table().to_pylist() == table.slice(0, 1).to_pylist() + turned.slice(1).to_pylist()


def test_a_uuid_is_the_same_key_from_every_format():
    key = uuid.UUID("aaaaaaaa-bbbb-4ccc-8ddd-eeeeeeeeeeee")
    table = pa.table({"id": pa.array([key.bytes], pa.uuid()), "v": ["a"]})
    load(table, "--key", "id")
    Path("in.csv").write_text(f"id,v\n{key},a\n")
    with pa.ipc.new_file("in.arrow", table.schema) as writer:
        writer.write(table)
    assert [samekey("load", name, "--into", "t")["unchanged"] for name in ("in.csv", "in.arrow")] == [1, 1]


def test_a_duration_keeps_its_unit():
    load({"id": [1], "took": pa.array([3_600_000_000], pa.duration("us"))}, "--key", "id")
    assert load({"id": [1], "took": pa.array([3_600_000], pa.duration("ms"))})["unchanged"] == 1
    assert read_by_all("t", "id")["took"].to_list() == ["PT3600S"]


def test_what_pandas_does_to_a_file_changes_no_row():
    Path("in.csv").write_text("id,active,customer_id,price\n1,True,7,19.90\n2,False,,5.00\n")
    samekey("load", "in.csv", "--into", "t", "--key", "id")
    samekey("load", "in.csv", "--into", "u", "--key", "id,active")
    pd.read_csv("in.csv").to_parquet("in.parquet")
    assert samekey("load", "in.parquet", "--into", "t")["unchanged"] == 2
    assert samekey("load", "in.parquet", "--into", "u", exit=1)["findings"][0]["code"] == "damaged-key"
