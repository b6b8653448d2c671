import json
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from conftest import BINARY, exported, samekey
from databases import on
from made_up import SHAPES, febrl, made, scores


def resolve(*flags, exit=0, into="e", **sources):
    for name, rows in sources.items():
        Path(f"{name}.csv").write_text(rows if isinstance(rows, str) else rows.drop("entity").write_csv())
    files = [f"{name}.csv" for name in sources]
    return samekey("resolve", *files, "--into", into, "--key", "id", *flags, exit=exit)


def links(folder="e"):
    return pl.read_delta(f"{folder}/links").sort("_source", "id")


def ids():
    return dict(links().select("id", "_durable_key").rows())


def groups():
    return sorted("".join(group) for group in links().group_by("_durable_key").agg("id")["id"])


def profiles(*columns):
    return pl.read_delta("e/profiles").sort("_durable_key").select(columns).rows()


def decide(*lines):
    Path("decided.csv").write_text("\n".join(["left,right,decision", *lines]))
    return "--decisions", "decided.csv"


@pytest.mark.parametrize("files", [["dataset3"], ["dataset4a", "dataset4b"]])
@pytest.mark.parametrize(("without", "least"), [([], 0.999), (["soc_sec_id"], 0.995)])
def test_the_public_records(data, files, without, least):
    rows = febrl(data, *files).drop(without)
    resolve(people=rows)
    assert scores(rows, links())[0] >= least


@pytest.mark.parametrize(("shape", "least"), zip(SHAPES, [0.94, 0.95, 0.85, 0.93], strict=True))
def test_hard_shapes_with_and_without_duplicates(shape, least):
    rows, distinct = made(shape, 6000, 3), made(shape, 6000, 4, has_duplicates=False)
    resolve(s=rows)
    resolve(s=distinct, into="distinct")
    assert scores(rows, links())[0] >= least
    assert scores(distinct, links("distinct"))[1] <= 3


def test_neither_order_nor_threads_nor_a_second_run_change_anything(monkeypatch):
    rows = made("households", 3000, 5)
    resolve(s=rows)
    commits = list(Path("e").glob("*/_delta_log/*.json"))
    assert resolve(s=rows.reverse())["new_entities"] == 0
    assert list(Path("e").glob("*/_delta_log/*.json")) == commits
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    resolve(s=rows.reverse(), into="other")
    resolve("--model", "e/model.json", s=rows, into="reused")
    assert links().equals(links("other")) and links().equals(links("reused"))


def test_new_records_join_without_renumbering():
    rows = made("households", 3000, 6)
    resolve(s=rows.head(2700))
    before = ids()
    assert resolve("--dry-run", s=rows.tail(300))["records"] == 3000 and ids() == before
    resolve(s=rows.tail(300))
    samekey("export", "e/links", "--retired", "--out", "retired.csv")
    retired, after = dict(pl.read_csv("retired.csv").rows()), ids()
    assert all(after[key] == retired.get(old, old) for key, old in before.items())
    assert scores(rows, links())[0] > 0.94
    sizes = links().group_by("_durable_key").len().sort("_durable_key").rows()
    assert profiles("_durable_key", "_records") == sizes


def test_in_a_merge_the_oldest_id_survives_and_in_a_split_the_larger_part_keeps_it():
    head = "id,email,phone\n"
    resolve("--match", "email", "--match", "phone", s=head + "a,a@x.example,\nb,,555-0101\nc,,555-0101\n")
    assert resolve(s=head + "d,A@X.example,(555) 0101\n")["merged"] == 1
    assert set(ids().values()) == {1} and profiles("_durable_key", "_records") == [(1, 4)]
    assert "entity 2 was merged into 1" in samekey("log", "e", "_durable_key=2")["reasons"]
    assert "  the rule email linked it to s|d" in samekey("log", "e", "s|a")["reasons"]
    assert (
        resolve("--snapshot", "--allow", "replay", s=head + "a,a@x.example,\nb,,555-0101\nc,,555-0101\n")["split"] == 1
    )
    assert ids() == {"a": 3, "b": 1, "c": 1} and profiles("_durable_key", "_records") == [(1, 2), (3, 1)]


def test_each_way_to_agree():
    rows = "id,name,born\na,John Smith,1980-02-13\nb,SMITH  john,13/02/1980\nc,Jon Smith,1980-02-13\n"
    rows += "d,Jane Smith,1980-02-13\ne,JOHN SMITH,1980-02-13\nf,John Smith,\ng,John Smith,\n"
    for rule, expected in [("name:fuzzy", ["abce"]), ("name", ["ae"]), ("name:exact", [])]:
        resolve("--match", f"{rule},born", s=rows)
        assert [group for group in groups() if len(group) > 1] == expected
    assert "never used as evidence" in resolve("--match", "id", s=rows, exit=2)["message"]


def test_a_value_that_too_many_share_is_ignored_even_once_it_has_linked():
    names = ["Ann", "Bob", "Cy", "Dee", "Ed", "Flo", "Gus"]
    rows = [f"{name[0]},{name},noreply@x.example,212-555-0100\n" for name in names]
    resolve("--match", "email", "--match", "phone", s="id,first_name,email,phone\n" + "".join(rows[:2]))
    assert groups() == ["AB"]
    report = resolve(s="id,first_name,email,phone\n" + "".join(rows[2:]))
    assert report["entities"] == 7
    assert [(own["value"], own["records"]) for own in report["ignored"]] == [("noreply@x.example", 7), ("2***", 7)]


def test_one_weak_link_does_not_join_two_large_groups():
    rows = [
        ("a", "Jon Lee", 1),
        ("b", "J Lee", 1),
        ("c", "Mr Lee", 1),
        ("d", "John Lee", 2),
        ("e", "Jack", 2),
        ("f", "JL", 2),
    ]
    text = "id,name,card\n" + "".join(f"{key},{name},{card}\n" for key, name, card in rows)
    resolve("--match", "card", "--match", "name:fuzzy", "--kind", "name=name", s=text.replace("J Lee", "Jay"))
    assert groups() == ["abc", "def"]


def test_a_later_run_makes_no_second_link_of_one():
    resolve(
        "--match",
        "name:fuzzy",
        s="id,name\n" + "".join(f"{a},John Smith\n{b},John Smyth\n" for a, b in ["ae", "bf", "cg"]),
    )
    resolve(s="id,name\nd,John Smith\nh,John Smyth\n")
    assert groups() == ["abcd", "efgh"]


@pytest.mark.parametrize(
    ("header", "left", "right"),
    [
        ("name,street", "Mr John Jones,9 Elm St", "Mrs John Jones,9 Elm St"),
        ("name,street", "John Smith Jr,9 Elm St", "John Smith Sr,9 Elm St"),
        ("company,street", "Acme Fund I LP,9 Elm St", "Acme Fund II LP,9 Elm St"),
        ("name,dob,ssn", "John Smith,1970-01-02,123-45-6781", "John Smith,1970-01-02,987-65-4320"),
        ("name,dob", "John Smith,", "John Smith,1970-01-02"),
    ],
)
def test_namesakes_stay_apart(header, left, right):
    resolve(s=f"id,{header}\na,{left}\nb,{right}\nc,{right}\n")
    assert groups() == ["a", "bc"]


def test_each_source_has_its_own_dates_and_phones():
    uk = "id,dob,phone\na,03/04/1980,020 7946 0958\nb,25/12/1961,212-555-0187\nc,26/12/1962,0\n"
    us = "id,dob,phone\nd,03/04/1980,312-555-0187\ne,12/25/1961,0\nf,26-Dec-62,\ng,,+44 20 7946 0958\n"
    resolve("--match", "dob", "--match", "phone", uk=uk, us=us)
    assert groups() == ["ag", "be", "cf", "d"]


def test_a_decision_waits_for_its_record():
    resolve(
        "--match",
        "email",
        *decide("s|a,s|c,must-link", "s|b,s|c,cannot-link"),
        s="id,email\na,a@x.example\nb,a@x.example\n",
    )
    resolve(s="id,email\nc,c@x.example\n")
    assert groups() == ["ac", "b"]


def test_a_wrong_alignment_is_taken_back():
    sources = {"crm": "id,email\na,a@x.example\n", "hr": "id,boss\nb,a@x.example\n"}
    assert resolve("--match", "email", **sources)["entities"] == 1
    assert resolve("--rename", "boss=boss", **sources)["entities"] == 2


def test_decisions_override_and_are_remembered():
    rows = "id,email\na,a@x.example\nb,a@x.example\nc,c@x.example\n"
    resolve("--match", "email", *decide("s|a,s|b,cannot-link", "s|c,s|b,must-link"), s=rows)
    resolve(s=rows + "d,c@x.example\n")
    assert groups() == ["a", "bcd"]
    assert resolve(*decide("s|a,s|c,must-link"), s=rows, exit=1)["findings"][0]["code"] == "contradiction"
    assert "line 2" in resolve(*decide("s|a,s|c,maybe"), s=rows, exit=2)["message"]
    resolve(*decide("s|a,s|b,forget", "s|b,s|c,forget"), s=rows)
    assert groups() == ["ab", "cd"]


def test_a_source_without_duplicates_gives_an_entity_one_record():
    rows = "id,email\n{},a@x.example\n{},a@x.example\n"
    resolve("--match", "email", "--no-duplicates", "crm", crm=rows.format("a", "b"), shop=rows.format("c", "d"))
    assert groups() == ["acd", "b"]


def test_columns_are_aligned_by_what_they_hold():
    rows = made("households", 2000, 7)
    others = (
        rows.tail(1000).drop("entity").rename(lambda name: "no" if name == "id" else f"f{rows.columns.index(name)}")
    )
    others.write_parquet("shop.parquet")
    rows.head(1000).drop("entity").write_csv("crm.csv")
    report = samekey("resolve", "crm.csv", "shop.parquet", "--key", "id", "--rename", "no=id", "--into", "e")
    assert sorted(report["kinds"]) == sorted(rows.drop("id", "entity").columns)
    assert scores(rows, links())[0] > 0.94


def test_a_profile_takes_each_value_by_its_choice():
    head = "id,email,name,street,city,seen\n"
    crm, shop = (
        head + "a,e@x.example,Al,1 Elm St,Oslo,1\nb,e@x.example,Al,,,2\n",
        head + "c,e@x.example,Albert,9 Oak Rd,,3\n",
    )
    resolve("--match", "email", "--version-by", "seen", "--prefer", "street,city=recent", crm=crm, shop=shop)
    assert profiles("name", "street", "city", "_from_name", "_from_street") == [
        ("Al", "9 Oak Rd", None, "crm|b", "shop|c")
    ]
    resolve("--prefer", "priority", "--priority", "shop,crm", crm=crm)
    assert profiles("name", "city", "_from_city") == [("Albert", "Oslo", "crm|a")]


def test_a_key_that_repeats_is_refused():
    assert resolve(s="id,name\n1,Ann\n1,Bob\n", exit=1)["findings"][0]["code"] == "collision"
    assert not Path("e/links").exists()


@pytest.mark.parametrize("behind", [["profiles"], ["profiles", "links"]])
def test_a_run_that_was_cut_short_is_finished_by_the_next(behind):
    resolve("--match", "email", s="id,email\na,a@x.example\nb,b@x.example\n")
    shutil.copytree("e", "before")
    resolve(s="id,email\nb,a@x.example\n")
    for table in behind:
        shutil.rmtree(f"e/{table}")
        shutil.copytree(f"before/{table}", f"e/{table}")
    resolve(s="id,email\nc,c@x.example\n")
    assert groups() == ["ab", "c"] and profiles("_durable_key", "_records") == [(1, 2), (3, 1)]


def test_racing_runs_give_no_id_twice():
    resolve("--match", "email", s="id,email\na,a@x.example\n")
    for key in "bcdefg":
        Path(f"{key}.csv").write_text(f"id,email\n{key},{key}@x.example\n{key}{key},a@x.example\n")
    runs = [subprocess.Popen([BINARY, "resolve", f"{key}.csv", "--into", "e"]) for key in "bcdefg"]
    assert [run.wait() for run in runs] == [0] * 6
    assert len(groups()) == 7 and profiles("_records") == [(7,)] + [(1,)] * 6


@pytest.mark.parametrize("rule", ["durable: true", "keep: history"])
def test_a_contract_merges_a_dimension_by_its_links(rule):
    Path("c.csv").write_text("id,email\n1,a@x.example\n2,b@x.example\n3,A@x.example\n")
    Path("samekey.yml").write_text(
        f"tables:\n  c: {{from: c.csv, into: t, key: [id], {rule}}}\n"
        "resolve:\n  people: {from: c, into: e, match: [email], apply: c}\n"
    )
    assert [samekey("run")["resolved"]["people"]["applied"] for _ in range(2)] == [1, 0]
    assert sorted(set(pl.read_delta("t").select("id", "_durable_key").rows())) == [("1", 1), ("2", 2), ("3", 1)]


@on("postgres")
def test_a_database_with_sources_takes_the_links(db):
    for source in ["crm", "shop"]:
        Path(f"{source}.csv").write_text("id,email\n1,a@x.example\n")
        samekey("load", f"{source}.csv", "--into", db / "t", "--key", "id", "--source", source, "--durable")
    samekey("resolve", db / "t", "--into", "e", "--match", "email", "--apply", db / "t")
    assert [row[-1] for row in exported(db / "t")] == [1, 1]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_shows_doubtful_pairs_side_by_side_and_as_text():
    odd = "<img src=x onerror=alert(1)>"
    rows = made("firms", 1000, 8).with_columns(note=pl.lit(odd))
    resolve(s=rows)
    resolve("--html", "page.html", s=rows)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("page.html").resolve().as_uri())
        assert len(requests) == 1 and page.locator("img").count() == 0 and odd in page.inner_text(".pair")
        left, right = (cell.bounding_box() for cell in page.locator(".pair").first.locator("td").all()[:2])
        assert left["y"] == right["y"] and left["x"] < right["x"]
        text = page.inner_text("body")
        assert all(column["column"] in text for column in json.loads(Path("e/model.json").read_text())["columns"])
        assert "Weights" in text and "Sizes" in text
        browser.close()
