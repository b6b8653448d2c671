"""Discovery on public databases, judged by their declared keys, and its documents read by other tools."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from playwright.sync_api import sync_playwright

from conftest import ROOT, samekey

DATABASES = ["chinook", "northwind", "sakila", "ourairports", "flights/nycflights13"]


def files(folder):
    return sorted(folder.glob("*.csv*"))


def without_names(folder):
    """A copy whose columns are c0, c1 and so on, and the old name of each."""
    copy, names = Path(folder.name), {}
    copy.mkdir()
    for path in files(folder):
        table, content = path.name.split(".")[0], path.read_bytes()
        header, _, rows = (gzip.decompress(content) if path.suffix == ".gz" else content).partition(b"\n")
        names[table] = {f"c{at}": name.strip('"') for at, name in enumerate(header.decode().strip().split(","))}
        (copy / f"{table}.csv").write_bytes(",".join(names[table]).encode() + b"\n" + rows)
    return copy, names


@pytest.mark.parametrize(("is_named", "least_keys", "least_f1"), [(True, 0.95, 0.95), (False, 0.9, 0.8)])
def test_declared_keys_and_references_are_found(data, is_named, least_keys, least_f1):
    right, found, declared = [], set(), set()
    for database in DATABASES:
        folder, names = (data / database, {}) if is_named else without_names(data / database)
        report, truth = samekey("discover", *files(folder)), json.loads((data / database / "keys.json").read_text())

        def columns(table, given, names=names):
            return frozenset(names.get(table, {}).get(name, name) for name in given or [])

        def link(item, database=database):
            ends = columns(item["from"], item["columns"]), columns(item["to"], item["to_columns"])
            return database, item["from"], item["to"], ends

        for table in (table for table in report["tables"] if table["rows"]):
            key, expected = columns(table["name"], table["key"]), set(truth["primary"][table["name"]])
            # A part of the declared key is right too, if it is unique by itself.
            right.append(key == expected or (bool(key) and key < expected and not any(table["repeats"].values())))
        found |= set(map(link, report["references"]))
        declared |= set(map(link, truth["foreign"]))
    assert sum(right) / len(right) >= least_keys
    assert 2 * len(found & declared) / (len(found) + len(declared)) >= least_f1


def test_tpch_has_its_declared_keys_and_references():
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "csv", "-s", "0.02", "--output-dir", "tpch"], check=True, capture_output=True)
    report = samekey("discover", "tpch")
    keys = (
        "c_custkey l_orderkey,l_linenumber n_nationkey o_orderkey p_partkey ps_partkey,ps_suppkey r_regionkey s_suppkey"
    )
    assert [",".join(table["key"]) for table in report["tables"]] == keys.split()
    links = "c_nationkey l_orderkey l_partkey l_suppkey l_partkey,l_suppkey n_regionkey o_custkey ps_partkey ps_suppkey"
    assert [",".join(link["columns"]) for link in report["references"]] == [*links.split(), "s_nationkey"]


def test_an_older_copy_shows_which_codes_change(data):
    report = samekey("discover", data / "ourairports", "--older", data / "ourairports-older")
    airports = next(table for table in report["tables"] if table["name"] == "airports")
    assert airports["key"] == ["id"]
    assert [(key["columns"], key["changed"]) for key in airports["candidates"]] == [(["id"], 0), (["ident"], 6431)]
    joins = {link["columns"][0]: link.get("join_on") for link in report["references"] if link["from"] == "runways"}
    assert joins == {"airport_ref": None, "airport_ident": ["airport_ref"]}


def test_flights_are_keyed_by_what_is_known_beforehand(data):
    *flight, fourth = samekey("discover", data / "flights/bts/ontime-2008-01-phx.csv")["tables"][0]["key"]
    assert flight == ["FlightDate", "Reporting_Airline", "Flight_Number_Reporting_Airline"]
    assert fourth in ("Origin", "Dest", "CRSDepTime")


@pytest.mark.parametrize("database", [*DATABASES, "flights/bts"])
def test_a_discovered_contract_follows_the_schema_and_loads_unedited(data, database):
    report = samekey("discover", data / database, "--contract", "out/samekey.yml", "--dbt", "schema.yml")
    schema = json.loads((ROOT / "docs/samekey.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(Path("out/samekey.yml").read_text()), schema)
    assert len(yaml.safe_load(Path("schema.yml").read_text())["models"]) == len(report["tables"])
    loaded = samekey("run", "out/samekey.yml")["tables"]
    for table in (table for table in report["tables"] if table["rows"]):
        assert loaded[table["name"]]["rows"] + loaded[table["name"]]["rejected"] == table["rows"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_stands_alone_and_shows_names_as_text():
    odd = "<img src=x onerror=alert(1)>"
    Path("shops.csv").write_text(f"shop_id,{odd}\n" + "".join(f"{n},s{n}\n" for n in range(30)))
    Path("sales.csv").write_text("sale_id,shop_id\n" + "".join(f"{n},{n % 31}\n" for n in range(90)))
    samekey("discover", "shops.csv", "sales.csv", "--html", "keys.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("keys.html").resolve().as_uri())
        assert len(requests) == 1 and page.locator("img").count() == 0 and odd in page.inner_text("body")
        parent, child = (box.bounding_box() for box in page.locator("svg rect").all())
        assert parent["x"] + parent["width"] < child["x"] and page.locator("path.orphans").count() == 1
        page.locator("svg a").last.click()
        assert "What makes a row unique?" in page.inner_text(":target") and "sale_id" in page.inner_text(":target")
        browser.close()
