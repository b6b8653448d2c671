import json
import random
import subprocess
import threading
import time
from datetime import UTC
from pathlib import Path

import psycopg
import pytest
import yaml

from api import Shop
from conftest import BINARY, counts, exported, samekey
from databases import on


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.setenv("SAMEKEY_CACHE", str(Path("cache").absolute()))
    with Shop() as server:
        yield server
        server.shutdown()


def contract(source, others=(), **fields):
    fields = {name.replace("_", "-"): value for name, value in fields.items()}
    tables = {"orders": {"from": source, "into": "t", "key": ["id"], **fields}, **dict(others)}
    Path("samekey.yml").write_text(yaml.safe_dump({"tables": tables}))


def run(*flags, exit=0):
    return samekey("run", *flags, exit=exit)["tables"]["orders"]


def ids():
    return sorted(int(row[0]) for row in exported("t"))


def by_region(shop, way="link", **fields):
    contract(f"{shop.url}/{way}?region={{region}}", data_sets={"region": ["eu", "us"]}, **fields)


@pytest.mark.parametrize(
    ("way", "paging"),
    [
        ("link", "link"),
        ("next", "link"),
        ("next", {"next": "/links/next"}),
        ("cursor", {"cursor": "/meta/next_cursor", "param": "after"}),
        ("plain", {"cursor": "/data/-1/id", "param": "after"}),
        ("plain", {"page": "page"}),
        ("plain", {"offset": "offset"}),
        ("csv", "link"),
        ("csv", {"offset": "offset"}),
        ("lines", "link"),
    ],
)
def test_every_way_of_paging_gives_every_record(shop, way, paging):
    by_region(shop, way, paging=paging)
    assert counts(run()) == {"inserted": 50, "rows": 50}
    assert ids() == list(range(50))


def test_by_region_the_key_is_exclusive_and_by_tag_it_is_not(shop):
    by_region(shop, where="id < 10 and region in (eu, us)")
    grade = run("--dry-run")["data_sets"]
    assert [grade[name] for name in ("count", "requests", "overlapping_keys", "kept")] == [2, 6, 0, 0.2]
    assert len(shop.log) == 6 and len(grade["advice"]) == 2 and not Path("t").exists()
    contract(shop.url + "/all?tag={tag}", data_sets={"tag": ["new", "gift"]}, records="/data")
    report = run(exit=1)
    assert report["data_sets"]["overlapping_keys"] == 3
    assert "id=0 is in [tag=new] and [tag=gift]" in report["findings"][0]["message"]
    followed = subprocess.run(
        f"{BINARY.parent}/{report['findings'][0]['suggestion']} --json", shell=True, capture_output=True
    )
    assert counts(json.loads(followed.stdout)) == {"inserted": 50, "copies": 3, "rows": 50}


def test_a_key_that_only_the_reply_has_is_called_out(shop):
    contract(shop.url + "/all", data_sets={"region": ["eu"]})
    report = run()
    assert report["rows"] == 25 and report["data_sets"]["known_only_from_reply"]
    assert "can only be known by reading the reply" in report["notes"][0]


def test_a_first_page_is_never_taken_for_the_whole(shop):
    contract(shop.url + "/cursor")
    assert "has /meta/next_cursor, so this seems not to be the last page" in run(exit=2)["message"]
    shop.before = lambda query: (200, {}, '{"errors": [{"message": "busy"}], "data": []}')
    assert "reports an error" in run(exit=2)["message"]
    shop.before = lambda query: (200, {"Link": '</cursor>; rel="next"'}, '[{"id": 1}]')
    assert "would never end" in run(exit=2)["message"]
    contract(shop.url + "/all", paging={"page": "page"})
    shop.before = lambda query: None
    assert "the same records as an earlier page" in run(exit=2)["message"]


@pytest.mark.parametrize(
    ("headers", "beside", "paging"),
    [
        ({}, {"end_of_stream": False}, "link"),
        ({}, {"offset": "itrX/recY"}, "link"),
        ({}, {"isLast": False}, "link"),
        ({}, {"metadata": {"continue": "abc"}}, "link"),
        ({}, {"links": [{"rel": "next", "href": "/all"}]}, "link"),
        ({}, {"incomplete_results": True}, "link"),
        ({}, {"error_message": "denied"}, "link"),
        ({}, {"cursor": "a"}, {"cursor": "/misspelled"}),
        ({"Link": '</b>; rel="next"'}, {}, {"cursor": "/misspelled"}),
        ({"Link": '</all>; title="N\xe4chste"; rel="next"'}, {}, "link"),
        ({"X-WP-TotalPages": 2}, {}, "link"),
        ({"X-Next-Page": 2}, {}, "link"),
        ({"Content-Range": "0-0/2"}, {}, "link"),
        ({}, {"totalElements": 2, "isLast": True}, {"page": "page"}),
    ],
)
def test_a_reply_that_is_not_all_loads_nothing(shop, headers, beside, paging):
    shop.before = lambda query: (200, headers, json.dumps({"data": [{"id": 1}], **beside}))
    contract(shop.url + "/all", paging=paging)
    run(exit=2)
    assert not Path("t").exists()


def test_a_resumed_run_moves_no_mark_and_keeps_no_token(shop, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-value")
    contract(shop.url + "/link?key=${TOKEN}&since={since}", version_by=["v"], retries=0)
    shop.before = lambda query: (500, {}, "") if "after" in query else None
    run(exit=2)
    assert not any(b"s3cret" in path.read_bytes() for path in Path("cache").rglob("*") if path.is_file())
    shop.before, shop.log = lambda query: None, []
    run()
    run()
    assert "after" in shop.log[0] and {(request["key"], request.get("since")) for request in shop.log} == {
        ("s3cret-value", None)
    }


def test_a_server_that_throttles_and_fails_is_waited_for(shop):
    faults = [(429, {"Retry-After": "1"}, ""), (503, {}, ""), (200, {"Content-Length": 999}, '{"data": [')]
    shop.before = lambda query: faults.pop(0) if faults and "after" in query else None
    contract(shop.url + "/link", rate=20)
    assert counts(run()) == {"inserted": 50, "rows": 50}
    gaps = [later["at"] - earlier["at"] for earlier, later in zip(shop.log, shop.log[1:], strict=False)]
    assert gaps[1] >= 1 and sum(gaps[4:]) >= 0.1


def test_a_failed_fetch_changes_nothing_and_the_next_run_goes_on(shop):
    by_region(shop, snapshot=True, retries=0, concurrency=1)
    run()
    del shop.orders[0]
    shop.before = lambda query: (500, {}, "") if query["region"] == "us" and "after" in query else None
    assert "[region=us], page 2: the server answers 500" in run(exit=2)["message"]
    assert len(ids()) == 50
    shop.before, shop.log = lambda query: None, []
    report = run()
    assert (shop.log[0]["region"], shop.log[0]["after"]) == ("us", "19")
    assert report["removed"] == 1 and "had fetched 4 pages" in report["notes"][0]
    assert not list(Path("cache/fetched").iterdir())


def test_a_record_that_slips_between_pages_is_kept(shop):
    contract(shop.url + "/plain", paging={"offset": "offset"}, snapshot=True)

    def remove_one_behind(query):
        if query["offset"] == "20" and len(shop.log) < 5:
            del shop.orders[0]

    for gone in [0, 1]:
        shop.before, shop.log = remove_one_behind, []
        assert "a second pass found 1 record" in run()["notes"][0]
        assert ids() == list(range(gone, 50))


def test_a_record_that_moves_between_data_sets_stays_one_row(shop):
    by_region(shop, "all", snapshot=True, concurrency=1)
    run()
    shop.orders[0]["v"] = shop.orders[1]["v"] = 2
    shop.before = lambda query: shop.orders[1].update(region="eu") if query["region"] == "us" else None
    assert counts(run()) == {"updated": 2, "unchanged": 48, "rows": 50}
    assert exported("t")[1][1] == "eu"


def test_one_data_set_is_fetched_alone_and_deletes_only_its_own(shop):
    by_region(shop, snapshot=True)
    run()
    del shop.orders[:2]
    shop.log = []
    assert run("--only", "orders:region=eu")["removed"] == 1
    assert {request["region"] for request in shop.log} == {"eu"} and ids()[0] == 1
    contract(shop.url + "/link?tag={tag}", data_sets={"tag": ["new", "gift"]}, snapshot=True)
    assert "nothing is deleted" in run("--only", "orders:tag=gift")["notes"][0]
    assert len(ids()) == 49


def test_an_unchanged_reply_is_not_sent_again(shop):
    by_region(shop, "all", snapshot=True, paging="none")
    run()
    assert counts(run()) == {"rows": 50}
    assert [request["status"] for request in shop.log] == [200, 200, 304, 304]
    del shop.orders[0]
    assert counts(run()) == {"unchanged": 49, "removed": 1, "rows": 49}
    Path("gone.csv").write_text("id\n5\n")
    samekey("delete", "gone.csv", "--from", "t")
    assert run()["inserted"] == 1


def test_only_what_is_new_is_asked_for(shop):
    regions = {"region": ["eu", "us"]}
    contract(shop.url + "/link?region={region}&since={since}", data_sets=regions, version_by=["v"], overlap=1)
    shop.orders[0]["v"] = 7
    run("--only", "orders:region=eu")
    shop.orders[2]["v"], shop.log = 7, []
    assert counts(run()) == {"inserted": 25, "updated": 1, "unchanged": 1, "rows": 50}
    assert {(request["region"], request.get("since")) for request in shop.log} == {("eu", "6"), ("us", None)}


def test_a_token_goes_only_to_its_own_origin_and_into_no_report(shop, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-value")
    with Shop() as other:
        shop.before = lambda query: (302, {"Location": other.url + "/all"}, "")
        other.orders.append({**other.orders[0], "v": 9})
        contract(shop.url + "/all?key=${TOKEN}", headers={"X-Api-Key": "${TOKEN}"})
        assert "s3cret" not in json.dumps(run(exit=1))
        other.orders.pop()
        run()
        other.shutdown()
    assert shop.log[0]["headers"]["X-Api-Key"] == shop.log[0]["key"] == "s3cret-value"
    assert "s3cret" not in str(other.log[0]["headers"]) + other.log[0]["path"]
    assert not any(b"s3cret" in path.read_bytes() for path in Path("t").rglob("*") if path.is_file())


def test_another_tables_column_names_the_requests(shop):
    Path("regions.csv").write_text("name\neu\na&b=c/d #\n")
    regions = {"regions": {"from": "regions.csv", "into": "r", "key": ["name"]}}
    contract(shop.url + "/all?region={region}", regions, data_sets={"region": {"table": "regions", "column": "name"}})
    assert run()["rows"] == 25
    assert sorted(request["region"] for request in shop.log) == ["a&b=c/d #", "eu"]
    assert samekey("check", shop.url + "/link", "--key", "id")["keys"] == 50


@on("postgres", "sqlite", "duckdb", "redshift")
def test_a_value_in_a_query_stays_a_value(db):
    hostile = "x' OR 1=1 --"
    db.run(
        "CREATE TABLE $.o (id INT, region TEXT, total DECIMAL(9,2))",
        "INSERT INTO $.o VALUES (1, 'eu', 1.25), (2, 'us', 2)",
    )
    query = f"SELECT id, total * 2 AS twice FROM {db.name + '.' if db.name else ''}o WHERE region = '{{region}}';"
    contract(db.whole, query=query, data_sets={"region": ["eu", hostile]})
    run()
    assert [(key, float(twice)) for key, twice in exported("t")] == [(1, 2.5)]


@on()
def test_a_table_is_read_by_ranges_of_its_key(db):
    db.make("orders", [(-7, 1), (0, 2), (9, 3), (10, 4), (25, 5)])
    contract(db / "orders", key=["order_id"], data_sets={"order_id": {"step": 10}})
    assert run()["data_sets"]["count"] == 4
    assert ids() == [-7, 0, 9, 10, 25]


@on("postgres")
def test_partitions_and_the_tables_of_a_schema(db):
    db.run(
        "CREATE TABLE $.o (id INT, note TEXT) PARTITION BY RANGE (id)",
        'CREATE TABLE $."o.low" PARTITION OF $.o FOR VALUES FROM (0) TO (10)',
        "CREATE TABLE $.o_high PARTITION OF $.o DEFAULT",
        r"INSERT INTO $.o VALUES (1, E'a\tb\\N\n'), (20, NULL)",
        "CREATE TABLE $.p AS SELECT 30 AS id, '' AS note",
    )
    contract(db.whole, data_sets={"part": {"partitions": f"{db.name}.o"}})
    assert run()["data_sets"]["count"] == 2
    contract(db / "{name}", data_sets={"name": {"tables": db.name}})
    assert counts(run()) == {"inserted": 1, "unchanged": 2, "rows": 3}
    assert exported("t") == [(1, "a\tb\\N\n"), (20, None), (30, "")]


@on("postgres")
def test_a_table_that_is_being_written_to_is_copied_whole(db):
    db.run(
        "CREATE TABLE $.accounts (id INT PRIMARY KEY, balance INT, changed TIMESTAMPTZ)",
        "INSERT INTO $.accounts SELECT n, 100, now() - n * interval '1 hour' FROM generate_series(1, 20000) AS n",
    )
    done, table = threading.Event(), f"{db.name}.accounts"

    def move_money():
        chance = random.Random(1)
        with psycopg.connect(db.url._replace(fragment="").geturl()) as connection:
            while not done.is_set():
                for account, amount in [(chance.randint(1, 20000), 5), (chance.randint(1, 20000), -5)]:
                    change = f"balance = balance + {amount}, changed = clock_timestamp()"
                    connection.execute(f"UPDATE {table} SET {change} WHERE id = {account}")
                connection.execute(f"INSERT INTO {table} SELECT max(id) + 1, 0, clock_timestamp() FROM {table}")
                time.sleep(0.005)
                connection.commit()

    writer = threading.Thread(target=move_money)
    contract(db / "accounts", data_sets={"id": {"step": 500}}, version_by=["changed"], since="1970-01-01")
    writer.start()
    try:
        for _ in range(4):
            run()
            assert sum(row[1] for row in exported("t")) == 2_000_000
    finally:
        done.set()
        writer.join()
    assert run()["read"] < 10_000
    source = [(key, balance, changed.astimezone(UTC)) for key, balance, changed in db.run("SELECT * FROM $.accounts")]
    assert exported("t") == sorted(source)


@on("postgres")
def test_a_table_that_is_truncated_during_a_run_is_not_taken_for_empty(db):
    db.run("CREATE TABLE $.o AS SELECT 1 AS id")
    contract(db / "o", data_sets={"id": [1]})
    with psycopg.connect(db.url._replace(fragment="").geturl()) as connection:
        connection.execute(f"TRUNCATE {db.name}.o; INSERT INTO {db.name}.o VALUES (1)")
        threading.Timer(1, connection.commit).start()
        assert "truncated or rewrote" in run(exit=2)["message"]
    assert run()["rows"] == 1
