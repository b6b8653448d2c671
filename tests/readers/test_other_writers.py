"""Tables that deltalake made, or wrote to between loads."""

import os
import time
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from conftest import counts, load, read_by_all, samekey


def rows(ids, value="a"):
    return pa.table({"id": list(ids), "part": [f"p {n % 3}/%" for n in ids], "v": [value] * len(ids)})


@pytest.mark.parametrize("partition_by", [None, ["part"]])
def test_a_table_is_adopted_once_its_key_is_proved(partition_by):
    write_deltalake("t", rows(range(9000)), partition_by=partition_by)
    protocol = DeltaTable("t").protocol()
    assert load(rows([1], "b"), exit=1)["findings"][0]["code"] == "no-key"
    assert load(rows([1], "b"), "--key", "part", exit=1)["findings"][0]["code"] == "repeated-key"
    assert not Path("t/_samekey").exists()
    assert counts(load(rows([1, 9000], "b"), "--key", "id")) == {"updated": 1, "inserted": 1, "rows": 9001}
    assert counts(load({"id": [2], "at": [datetime(2024, 1, 1)]}, "--allow", "renamed-column")) == {
        "updated": 1,
        "rows": 9001,
    }
    assert "another tool" in load(rows([3], "c"), "--deletion-vectors", exit=2)["message"]
    assert DeltaTable("t").protocol() == protocol
    assert read_by_all("t", "id")["v"].to_list()[:3] == ["a", "b", "a"]


@pytest.mark.parametrize("flags", [[], ["--partition-by", "part"], ["--deletion-vectors"]])
def test_loads_stay_right_after_appends_compactions_and_vacuums(flags):
    def versioned(ids, version):
        return rows(ids, str(version)).append_column("at", pa.array([version] * len(ids)))

    load(versioned(range(9000), 5), "--key", "id", "--version-by", "at", *flags)
    Path("gone.csv").write_text("id\n7\n")
    samekey("delete", "gone.csv", "--from", "t")
    DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    write_deltalake("t", versioned([9000], 5), mode="append")
    assert counts(load(versioned([1, 9000], 6))) == {"updated": 2, "rows": 9000}
    DeltaTable("t").optimize.compact()
    DeltaTable("t").create_checkpoint()
    DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert counts(load(versioned([1, 2, 7], 5))) == {"stale": 2, "unchanged": 1, "rows": 9000}
    assert counts(load(versioned([2, 9001], 7))) == {"updated": 1, "inserted": 1, "rows": 9001}
    samekey("vacuum", "t", "--retain", "0")
    assert len(read_by_all("t", "id", "--deletion-vectors" in flags)) == 9001


def test_a_repeated_key_from_another_tool_is_noticed_and_can_be_deleted():
    load(rows(range(10)), "--key", "id")
    write_deltalake("t", rows([4], "twin"), mode="append")
    (finding,) = load(rows([20]), exit=1)["findings"]
    assert (finding["code"], finding["rows"]) == ("repeated-key", 1) and "id=4" in finding["message"]
    Path("gone.csv").write_text("id\n4\n")
    assert samekey("delete", "gone.csv", "--from", "t")["removed"] == 2
    assert load(rows([20]))["rows"] == 10


def test_typed_partition_values_pass_both_ways():
    def table(ids):
        at = [datetime(2024, 1, 1, 10, 0, n % 2, 500, UTC) for n in ids]
        return pa.table(
            {"id": ids, "day": [date(2024, 1, 1 + n % 2) for n in ids], "at": at, "ok": [n > 1 for n in ids]}
        )

    write_deltalake("t", table([1, 2]), partition_by=["day", "at", "ok"])
    assert counts(load(table([1, 2, 3, 4]), "--key", "id")) == {"unchanged": 2, "inserted": 2, "rows": 4}
    assert read_by_all("t", "id").to_dicts() == table([1, 2, 3, 4]).to_pylist()


@pytest.mark.parametrize(
    ("configuration", "phrase"),
    [({"delta.enableChangeDataFeed": "True"}, "change data feed"), ({"delta.appendOnly": "True"}, "append-only")],
)
def test_a_table_setting_that_a_load_would_break_stops_it(configuration, phrase):
    write_deltalake("t", rows([1]), configuration=configuration)
    assert phrase in load(rows([1], "b"), "--key", "id", exit=2)["message"]
    assert samekey("export", "t", "--out", "t.csv")["rows"] == 1


def test_constraints_are_never_bypassed():
    schema = pa.schema([pa.field("id", pa.int64()), pa.field("v", pa.string(), nullable=False)])
    write_deltalake("t", pa.table({"id": [1], "v": ["a"]}, schema))
    assert "no null in `v`" in load({"id": [2]}, "--key", "id", exit=2)["message"]
    assert "row 2" in load({"id": [2, 3], "v": ["b", None]}, "--key", "id", exit=1)["findings"][0]["message"]
    assert load({"id": [2], "v": ["b"]}, "--key", "id")["rows"] == 2
    DeltaTable("t").alter.add_constraint({"positive": "id > 0"})
    assert "check constraints" in load({"id": [-1], "v": ["c"]}, exit=2)["message"]


def test_promises_inside_a_struct_are_kept():
    kind = pa.struct([pa.field("a", pa.int64(), nullable=False)])
    write_deltalake("t", pa.table({"id": [1, 2], "s": pa.array([{"a": 1}, None], kind)}))
    assert "no null in `s`" in load({"id": [1], "s": [{"a": None}]}, "--key", "id", exit=2)["message"]
    assert load({"id": [1], "s": [{"a": 5}]}, "--key", "id")["updated"] == 1
    assert DeltaTable("t").to_pyarrow_table()["s"].to_pylist() == [{"a": 5}, None]


@pytest.mark.parametrize(
    ("period", "is_kept"), [("30 days", True), ("INTERVAL 1 WEEK 23 DAYS", True), ("1 day", False)]
)
def test_vacuum_follows_the_tables_own_period(period, is_kept):
    write_deltalake("t", rows([1]), configuration={"delta.deletedFileRetentionDuration": period})
    (old,) = Path("t").glob("*.parquet")
    load(rows([1], "b"), "--key", "id")
    for path in Path("t").rglob("*"):
        os.utime(path, (time.time() - 10 * 86400,) * 2)
    samekey("vacuum", "t")
    assert old.exists() == is_kept


def test_vacuum_spares_files_whose_removal_the_log_no_longer_shows():
    load(rows([1]), "--key", "id")
    (old,) = Path("t").glob("*.parquet")
    os.utime(old, (0, 0))
    load(rows([1], "b"))
    load(rows([2]))
    DeltaTable("t").create_checkpoint()
    for commit in Path("t/_delta_log").glob("*[01].json"):
        commit.unlink()
    samekey("vacuum", "t")
    assert old.exists()
