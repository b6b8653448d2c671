import base64
import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from pathlib import Path

import polars as pl
import pytest

from conftest import counts, samekey
from databases import on

START = datetime(2026, 1, 1, tzinfo=UTC)
UNCHANGED = "__debezium_unavailable_value"


def position(system, step):
    """Each crosses a point at which its text would sort wrongly."""
    return {
        "postgres": {"lsn": 91 + step, "sequence": json.dumps([str(90 + step), str(91 + step)])},
        "mysql": {"file": f"binlog.{999998 + step // 9}", "pos": 4 + 60 * (step % 9 // 3), "row": step % 3},
        "sqlserver": {"commit_lsn": f"00000027:{step // 2:08x}:0005", "change_lsn": f"00000027:0000:{step:04x}"},
    }[system]


def event(op, step, row=None, system="postgres", seconds=None):
    time = START + timedelta(seconds=step if seconds is None else seconds)
    source = {**position(system, step), "ts_ms": int(time.timestamp() * 1000), "table": "orders"}
    return {"op": op, "before": row if op == "d" else None, "after": None if op == "d" else row, "source": source}


def load(events, *flags, exit=0, into="t"):
    Path("events").write_text("".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in events))
    return samekey("load", "events", "--format", "debezium", "--into", into, "--key", "id", *flags, exit=exit)


def rows(*columns, table="t"):
    samekey("export", table, "--out", "exported.parquet")
    return sorted(pl.read_parquet("exported.parquet", columns=list(columns)).rows(), key=str)


def story(chance, system):
    """Events, the table that they leave, and its periods."""
    events, table, periods = [], {}, []

    def close(key, step):
        value, since = table.pop(key)
        periods.append((key, value, START + timedelta(seconds=since), START + timedelta(seconds=step)))

    for step in range(1, 60):
        key, roll = chance.randrange(8), chance.random()
        if roll < 0.05:
            events.append(event("t", step, system=system))
            for key in list(table):
                close(key, step)
        elif key in table and roll < 0.3:
            events += [event("d", step, {"id": key, "value": ""}, system), "null"]
            close(key, step)
        else:
            events.append(event("u" if key in table else "c", step, {"id": key, "value": f"v{step}"}, system))
            if key in table:
                close(key, step)
            table[key] = (f"v{step}", step)
    periods += [(key, value, START + timedelta(seconds=since), None) for key, (value, since) in table.items()]
    return events, sorted(((key, value) for key, (value, _) in table.items()), key=str), sorted(periods, key=str)


def shuffled_batches(chance, events):
    mixed = chance.sample(events, len(events))
    batches = [mixed[start : start + 12] for start in range(0, len(mixed), 12)]
    return batches + chance.sample(batches, 2)


@pytest.mark.parametrize("system", ["postgres", "mysql", "sqlserver"])
@pytest.mark.parametrize("seed", range(4))
def test_events_in_any_order_give_the_table_and_its_history(system, seed):
    chance = random.Random(f"{system}{seed}")
    events, table, periods = story(chance, system)
    for batch in shuffled_batches(chance, events):
        load(batch)
        load(batch, "--keep", "history", into="h")
    assert rows("id", "value") == table
    assert [row for row in rows("id", "value", "_valid_from", "_valid_to", table="h") if row[2] != row[3]] == periods
    assert counts(load(events)).keys().isdisjoint({"inserted", "updated", "removed"})
    samekey("check", "h")


@on("postgres", "sqlite")
def test_events_load_into_a_database(db):
    chance = random.Random(7)
    events, table, _ = story(chance, "sqlserver")
    for batch in shuffled_batches(chance, events):
        load(batch, into=db / "t")
    assert rows("id", "value", table=db / "t") == table


def test_a_truncate_is_remembered():
    first = event("c", 1, {"id": 1})
    load([first])
    assert load([event("t", 2)])["removed"] == 1
    load([event("c", 3, {"id": 2}), event("c", 0, {"id": 9})])
    samekey("vacuum", "t", "--retain", "0")
    load([first])
    assert rows("id") == [(2,)]


def test_the_log_orders_a_history_whose_clock_ran_backwards():
    events = [
        event("u", step, {"id": 1, "value": step}, seconds=seconds) for step, seconds in [(1, 50), (2, 10), (3, 20)]
    ]
    for into, batches in [("t", [events]), ("u", [[one] for one in events]), ("v", [[one] for one in events[::-1]])]:
        for batch in batches * 2:
            load(batch, "--keep", "history", into=into)
        assert rows("value", "_is_current", table=into) == [(1, False), (2, False), (3, True)]


def test_a_placeholder_is_filled_in_each_cell():
    encoded = base64.b64encode(UNCHANGED.encode()).decode()
    load([{**event("r", 1, {"id": 1, "a": "a1", "b": "Yg==", "list": [1]}), "source": {"lsn": 90, "snapshot": "last"}}])
    changes = [
        event("u", 3, {"id": 1, "a": UNCHANGED, "b": encoded, "list": [3]}),
        event("u", 2, {"id": 1, "a": "a2", "b": encoded, "list": list(UNCHANGED.encode())}),
    ]
    load(changes)
    assert rows("a", "b", "list") == [("a2", "Yg==", [3])]


def test_a_schema_decodes_decimals_and_times():
    def named(field, kind, name, **more):
        return {"field": field, "type": kind, "name": name, **more}

    fields = [
        named("price", "bytes", "org.apache.kafka.connect.data.Decimal", parameters={"scale": "2"}),
        named("free", "struct", "io.debezium.data.VariableScaleDecimal"),
        named("day", "int32", "io.debezium.time.Date"),
        named("ms", "int64", "io.debezium.time.Timestamp"),
        named("us", "int64", "io.debezium.time.MicroTimestamp"),
        named("clock", "int64", "io.debezium.time.MicroTime"),
    ]
    row = {
        "id": 1,
        "price": "+y4=",
        "free": {"scale": 3, "value": "BNI="},
        "day": -1,
        "ms": 1500,
        "us": 1500,
        "clock": 3600 * 10**6,
    }
    load([{"schema": {"fields": [{"field": "after", "fields": fields}]}, "payload": event("c", 1, row)}])
    epoch = datetime(1970, 1, 1)
    times = (epoch + timedelta(seconds=1.5), epoch + timedelta(microseconds=1500), "01:00:00")
    assert rows("price", "free", "day", "ms", "us", "clock") == [
        (Decimal("-12.34"), Decimal("1.234"), date(1969, 12, 31), *times)
    ]
    bare = [event("u", 2, {"id": 1, "price": "BNI=", "day": 1})]
    assert load(bare, exit=1)["findings"][0]["code"] == "type"
    load(bare, "--type", "price=decimal(18,2)")
    assert rows("price", "day") == [(Decimal("12.34"), date(1970, 1, 2))]


def as_kcat(value, key, header, other):
    return {"headers": [header, json.dumps(other)], "key": json.dumps(key), "payload": json.dumps(value)}


def as_console(value, key, header, other):
    return f"{header}:{json.dumps(other)}\t{json.dumps(key)}\t{json.dumps(value)}"


@pytest.mark.parametrize("printed", [as_kcat, as_console])
@pytest.mark.parametrize("rule", [["--durable"], ["--keep", "history"]])
def test_a_key_change_keeps_its_durable_key(printed, rule):
    load([event("c", 1, {"id": 1, "big": "text"})], *rule)
    change = [
        printed(event("d", 2, {"id": 1}), {"id": 1}, "__debezium.newkey", {"id": 2}),
        "null",
        printed(event("c", 2, {"id": 2, "big": UNCHANGED}), {"id": 2}, "__debezium.oldkey", {"id": 1}),
    ]
    for _ in range(2):
        load(change)
        assert rows("id", "big", "_durable_key")[-1] == (2, "text", 1)
        assert [key for key, _ in groupby(rows("id"))] == [(1,), (2,)][-len(rule) :]


def test_what_is_no_event_of_this_table_is_named():
    other = event("c", 2, {"id": 1})
    other["source"]["table"] = "users"
    assert "the events of orders and users" in load([event("c", 1, {"id": 7}), other], exit=2)["message"]
    load([event("c", 1, {"id": 7}), other, {"ts_ms": 5}], "--events-of", "orders")
    assert rows("id") == [(7,)]
    assert (
        "line 2: has no position in its log"
        in load([other, {"op": "c", "after": {"id": 1}}], exit=2, into="u")["message"]
    )
    assert "the events of users and orders" in load([other], exit=2)["message"]


def test_the_first_change_after_a_snapshot_outranks_it():
    read = {**event("r", 0, {"id": 1, "a": "old"}), "source": {"lsn": 1000}}
    change = {**event("u", 0, {"id": 1, "a": "new"}), "source": {"lsn": 1100, "sequence": '["950","1100"]'}}
    load([change, read])
    assert rows("a") == [("new",)]


def test_a_key_change_in_a_first_load_keeps_its_large_value():
    moved = event("c", 2, {"id": 2, "big": UNCHANGED})
    events = [
        event("c", 1, {"id": 1, "big": "text"}),
        as_kcat(event("d", 2, {"id": 1}), {"id": 1}, "__debezium.newkey", {"id": 2}),
    ]
    assert "with their headers" in load([*events, moved], exit=2)["message"]
    load([*events, as_kcat(moved, {"id": 2}, "__debezium.oldkey", {"id": 1})])
    assert rows("id", "big") == [(2, "text")]
