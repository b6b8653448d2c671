"""The jobs that samekey and its peers both run."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import data
from data import KEY
from measure import REPEATS, SAMEKEY, Cost, best, check_same, fresh, peer, peer_answer, process, samekey

VECTORS = "--deletion-vectors"


@dataclass(frozen=True)
class Race:
    ours: Cost
    peer: str
    theirs: Cost

    @property
    def ratio(self) -> float:
        return self.theirs.seconds / self.ours.seconds


@dataclass(frozen=True)
class Job:
    name: str
    target: float
    run: Callable[[], Race]
    is_headline: bool = False


@cache
def our_table(source: Path, *flags: str) -> Path:
    table = fresh(f"base-ours-{source.name}-{len(''.join(flags))}")
    samekey("load", source, "--into", table, "--key", ",".join(KEY), *flags)
    return table


@cache
def their_table(source: Path, job: str = "polars_load") -> Path:
    table = fresh(f"base-{job}-{source.stem}" + (".duckdb" if job == "duckdb_load" else ""))
    peer(job, table, source)
    return table


def race(
    ours: Callable[[Path], Cost],
    base: Path | None,
    rivals: dict[str, tuple[Path | None, Callable[[Path], Cost]]],
    ending: str = "",
) -> Race:
    """Runs each side on a copy of its table, checks the results against ours, and keeps the fastest peer."""
    result = fresh(f"ours{ending}")
    our_cost = best(lambda: ours(fresh(result.name, base)))
    theirs = "theirs" + (".duckdb" if "DuckDB DELETE, INSERT" in rivals else ending)

    def once(name: str) -> Cost:
        their_base, run = rivals[name]
        return run(fresh(theirs, their_base))

    first, fastest = min((once(name), name) for name in rivals)
    their_cost = min(first, best(lambda: once(fastest), REPEATS - 1))
    check_same(result, result.with_name(theirs))
    return Race(our_cost, fastest, their_cost)


def first_load(source: Path, key: list[str] = KEY, *flags: str) -> Race:
    return race(
        lambda table: samekey("load", source, "--into", table, "--key", ",".join(key), *flags),
        None,
        {
            "Polars sink_delta": (None, lambda table: peer("polars_load", table, source)),
            "deltalake write": (None, lambda table: peer("deltalake_load", table, source)),
        },
    )


def merge(
    batch: Path, source: Path | None = None, mode: str = "upsert", rules: tuple[str, ...] = (), *flags: str
) -> Race:
    source = source or data.lineitem()
    rivals: dict[str, tuple[Path | None, Callable[[Path], Cost]]] = {
        "deltalake merge": (their_table(source), lambda table: peer("deltalake_merge", table, batch, KEY, mode))
    }
    if mode == "snapshot":
        rivals["Polars overwrite"] = (their_table(source), lambda table: peer("deltalake_overwrite", table, batch))
    return race(lambda table: samekey("load", batch, "--into", table, *flags), our_table(source, *rules), rivals)


def against_duckdb(batch: Path) -> Race:
    database = their_table(data.lineitem(), "duckdb_load")
    rival = (database, lambda table: peer("duckdb_upsert", table, batch, KEY))
    table = our_table(data.lineitem(), VECTORS)
    return race(lambda table: samekey("load", batch, "--into", table), table, {"DuckDB DELETE, INSERT": rival})


def again(*flags: str) -> Race:
    batch = data.batch(60_000)
    ours, theirs = fresh("again-ours", our_table(data.lineitem(), *flags)), fresh("again", their_table(data.lineitem()))
    samekey("load", batch, "--into", ours)
    peer("deltalake_merge", theirs, batch, KEY)
    rival = (theirs, lambda table: peer("deltalake_merge", table, batch, KEY))
    return race(lambda table: samekey("load", batch, "--into", table), ours, {"deltalake merge": rival})


def export(ending: str, *flags: str) -> Race:
    table = our_table(data.lineitem(), *flags)
    if flags:
        table = fresh("exported", table)
        samekey("load", data.batch(60_000), "--into", table)
    rival = (None, lambda out: peer("polars_export", out, table))
    return race(lambda out: samekey("export", table, "--out", out), None, {"Polars": rival}, ending)


def with_deletes() -> Race:
    batch = data.batch(60_000, extra=", CASE WHEN hash(l_comment) % 10 = 0 THEN 'D' ELSE 'U' END AS op")
    source = data.variant("with-op.parquet", "*, 'U' AS op")
    rival = (their_table(data.lineitem()), lambda table: peer("deltalake_merge", table, batch, KEY, "deletes"))
    table = our_table(source, "--delete-when", "op=D")
    return race(lambda table: samekey("load", batch, "--into", table), table, {"deltalake merge": rival})


def with_versions() -> Race:
    source = data.variant("versioned.parquet", "*, 5 AS version")
    batch = data.batch(60_000, f"{data.TWO_COLUMNS}, CASE WHEN l_partkey % 10 = 0 THEN 4 ELSE 6 END AS version", source)
    return merge(batch, source, "versions", ("--version-by", "version"))


def snapshot() -> Race:
    changed = (
        "CASE WHEN hash(l_comment) % 100 = 0 THEN l_quantity + 1 ELSE l_quantity END::DECIMAL(15, 2) AS l_quantity"
    )
    rows = f"SELECT * REPLACE ({changed}) FROM '{data.lineitem()}' WHERE hash(l_comment) % 1000 != 1"
    return merge(data.made("snapshot.parquet", rows), None, "snapshot", (), "--snapshot")


def uuid_keys() -> Race:
    columns = "md5(l_orderkey || '-' || l_linenumber)::UUID::VARCHAR AS id, *"
    return first_load(data.variant("uuid.parquet", columns), ["id"])


def line_breaks() -> Race:
    comment = "* REPLACE (replace(l_comment, ' the ', chr(10)) || ', \"sic\"' AS l_comment)"
    return first_load(data.variant("breaks.csv", comment, 2_000_000))


def check(source: Path) -> Race:
    ours = [process([str(SAMEKEY), "check", str(source), "--key", ",".join(KEY)]) for _ in range(REPEATS)]
    theirs = [peer_answer("polars_check", source, KEY) for _ in range(REPEATS)]
    if not ours[0][0].strip().endswith(f" {int(theirs[0][0]):,} keys"):
        raise RuntimeError(f"samekey and Polars count different keys in {source}")
    return Race(min(cost for _, cost in ours), "Polars group_by", min(cost for _, cost in theirs))


def dedupe() -> Race:
    source, rules = data.repeated_orders(), ("--key", "o_orderkey", "--version-by", "version")
    rival = (None, lambda out: peer("duckdb_dedupe", out, source))
    return race(
        lambda out: samekey("dedupe", source, *rules, "--out", out), None, {"DuckDB QUALIFY": rival}, ".parquet"
    )


def workbook() -> Race:
    source = data.workbook()
    rival = (None, lambda table: peer("polars_workbook", table, source))
    return race(
        lambda table: samekey("load", source, "--into", table, "--key", "o_orderkey"),
        None,
        {"Polars read_excel, write_delta": rival},
    )


def all_keys(source: Path) -> Race:
    ours = [process([str(SAMEKEY), "discover", str(source), "--all", "--json"]) for _ in range(REPEATS)]
    answer, their_cost = peer_answer("desbordante_keys", source)
    with source.open() as lines:
        header = next(csv.reader(lines))
    found = json.loads(ours[0][0])["tables"][0]["candidates"]
    if sorted(sorted(map(header.index, key["columns"])) for key in found) != json.loads(answer.splitlines()[-1]):
        raise RuntimeError(f"samekey and Desbordante find different keys in {source}")
    return Race(min(cost for _, cost in ours), "Desbordante HPIValid", their_cost)


JOBS = [
    Job("first load from Parquet", 2, lambda: first_load(data.lineitem()), True),
    Job("first load from CSV", 1.5, lambda: first_load(data.lineitem("csv")), True),
    Job("upsert 60,000 rows", 3, lambda: merge(data.batch(60_000)), True),
    Job("upsert 100 rows", 10, lambda: merge(data.batch(100)), True),
    Job("the same batch again", 20, again, True),
    Job("export to Parquet", 1, lambda: export(".parquet"), True),
    Job("export to CSV", 1, lambda: export(".csv"), True),
    Job("upsert 60,000 rows, deletion vectors", 2, lambda: against_duckdb(data.batch(60_000)), True),
    Job("upsert 100 rows, deletion vectors", 2, lambda: against_duckdb(data.batch(100)), True),
    Job("the same batch again, deletion vectors", 20, lambda: again(VECTORS)),
    Job("export to Parquet, deletion vectors", 1, lambda: export(".parquet", VECTORS)),
    Job("export to CSV, deletion vectors", 1, lambda: export(".csv", VECTORS)),
    Job("first load, UUID text keys", 1, uuid_keys),
    Job("first load, sorted keys", 1, lambda: first_load(data.in_key_order())),
    Job("first load, 2,000 columns by 20,000 rows", 1, lambda: first_load(data.wide(), ["n"])),
    Job("first load, 2M rows with quoted line breaks", 1, line_breaks),
    Job(
        "first load, 1M rows of JSON Lines",
        1,
        lambda: first_load(data.variant("million.jsonl", "*", 1_000_000, "(FORMAT json)")),
    ),
    Job("first load, 2M rows of gzip CSV", 1, lambda: first_load(data.variant("two.csv.gz", "*", 2_000_000))),
    Job("first load, 1M rows in 5,000 files", 1, lambda: first_load(data.small_files())),
    Job("first load, a workbook of 200,000 rows", 1, workbook),
    Job("upsert 60,000 rows, every column changed", 1, lambda: merge(data.batch(60_000, data.EVERY_COLUMN))),
    Job("upsert 60,000 rows, 10% deletes", 1, with_deletes),
    Job("upsert 60,000 rows, --version-by", 1, with_versions),
    Job("--snapshot, 1% changed", 1, snapshot),
    Job("check a key, Parquet", 2, lambda: check(data.lineitem())),
    Job("check a key, CSV", 2, lambda: check(data.lineitem("csv"))),
    Job("dedupe 1.5M orders, 10% repeats", 2, dedupe),
    Job("discover --all, 1.5M orders", 10, lambda: all_keys(data.orders("csv"))),
    Job("discover --all, 1M line items", 10, lambda: all_keys(data.quoted_million())),
]
