"""How samekey's own cost grows: with loads behind it, and with ten times the rows."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import data
from data import KEY
from jobs import VECTORS, our_table, their_table
from measure import Cost, best, check_same, fresh, megabytes_in, peer, samekey


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    limit: float | None = None


def later_loads() -> Iterator[Figure]:
    for name, flags in (("plain", ()), ("deletion vectors", (VECTORS,))):
        runs = []
        for _ in range(3):
            table = fresh("later", our_table(data.lineitem(), *flags))
            runs.append([samekey("load", data.batch(100, seed=seed), "--into", table).seconds for seed in range(9)])
        yield Figure(f"second load over tenth, {name}", min(run[0] for run in runs) / min(run[-1] for run in runs), "x")


def many_loads() -> Iterator[Figure]:
    table, batch = fresh("many"), fresh("ten.csv")

    def load(number: int) -> float:
        keys = [*range(number * 8, number * 8 + 8), number * 7919 % (number * 8 + 1) - 1, -2]
        batch.write_text("id,amount,note\n" + "".join(f"{key},{number}.25,load {number}\n" for key in keys))
        return samekey("load", batch, "--into", table, "--key", "id").seconds * 1000

    times = [load(number) for number in range(2100)]
    yield Figure("a 10-row load, mean of the first 100", statistics.mean(times[:100]), "ms", 30)
    yield Figure("a 10-row load, mean of 100 after 2,000 others", statistics.mean(times[2000:]), "ms", 30)
    copy = fresh("many-fresh")
    samekey("load", table, "--into", copy, "--key", "id")
    check_same(table, copy)
    worn, new = (best(reader(path), 7).seconds for path in (table, copy))
    yield Figure("Polars reading that table, over reading a fresh copy", worn / new, "x", 1.5)


def reader(table: Path) -> Callable[[], Cost]:
    return lambda: peer("polars_read", table)


def sizes() -> Iterator[Figure]:
    for source in (data.lineitem(), data.lineitem("csv")):
        ours, theirs = our_table(source), their_table(source, "deltalake_load")
        ratio = megabytes_in(ours, "*.parquet") / megabytes_in(theirs, "*.parquet")
        yield Figure(f"table size over deltalake's, from {source.suffix[1:]}", ratio, "x", 1.3)
    yield Figure("index size, for 6M rows", megabytes_in(our_table(data.lineitem()), "_samekey/index/*"), "MB")


def scale_ten() -> Iterator[Figure]:
    loads, upserts = [], []
    for scale in (1, 10):
        source, table = data.lineitem("csv", scale), fresh("scaled")
        flags = ["--key", ",".join(KEY), "--memory", "1GiB", VECTORS]
        loads.append(samekey("load", source, "--into", table, *flags))
        batch = data.batch(100, base=data.in_key_order(scale), seed=scale + 100)
        upserts.append(min(samekey("load", batch, "--into", fresh("scaled-copy", table)) for _ in range(5)))
    yield Figure("60M rows from CSV with --memory 1GiB: time", loads[1].seconds, "s")
    yield Figure("the same, over 6M rows", loads[1].seconds / loads[0].seconds, "x", 12)
    yield Figure("the same, peak resident memory", loads[1].megabytes * 1e6 / 2**30, "GiB", 1.25)
    yield Figure("100 rows into 60M over into 6M, deletion vectors", upserts[1].seconds / upserts[0].seconds, "x", 2)


def recommendations() -> Iterator[Figure]:
    names = ["l_partkey", "l_suppkey", "l_shipdate", "l_shipmode", "l_quantity", "l_returnflag"]
    others = ", ".join(f"lag({names[at % 6]}, {at}, {names[at % 6]}) OVER () AS extra_{at}" for at in range(184))
    wide = data.made("two-hundred.csv", f"SELECT *, {others} FROM (FROM '{data.in_key_order()}' LIMIT 100000)")
    yield Figure("discover, one table of 200 columns and 100,000 rows", samekey("discover", wide).seconds, "s")
    (data.WORK / "fifty").mkdir(exist_ok=True)
    for at in range(50):
        data.made(f"fifty/{at}.csv", f"FROM '{data.in_key_order()}' LIMIT 20000 OFFSET {at * 20000}")
    yield Figure("discover, 50 tables of 20,000 rows", samekey("discover", data.WORK / "fifty").seconds, "s")
    for verb, flags in (("check", ["--json"]), ("dedupe", ["--out", fresh("clean.parquet")])):
        cost = samekey(verb, data.lineitem("csv"), "--key", ",".join(KEY), "--memory", "512MiB", *flags)
        yield Figure(f"{verb} of 6M rows with --memory 512MiB, peak", cost.megabytes * 1e6 / 2**20, "MiB", 640)


GROWTH: dict[str, Callable[[], Iterator[Figure]]] = {
    "later loads": later_loads,
    "many loads": many_loads,
    "sizes": sizes,
    "recommendations": recommendations,
    "scale 10": scale_ten,
}
