"""resolve against Splink, on made-up records whose duplicates are known."""

import runpy
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from data import WORK
from growth import Figure
from jobs import Job, Race
from measure import Cost, best, fresh, peer, samekey

MADE_UP = runpy.run_path(str(WORK.parents[1] / "tests" / "readers" / "made_up.py"))
SEED = 2027
THRESHOLDS = [0.5, 0.9, 0.99, 0.999]


def made(shape: str, size: int) -> tuple[Path, pl.DataFrame]:
    """A file of records, and the entity of each."""
    file, truth = (WORK / f"{shape}-{size}.{ending}" for ending in ("csv", "parquet"))
    if not truth.exists():
        rows = MADE_UP["made"](shape, size, SEED)
        rows.drop("entity").write_csv(file)
        rows.select("id", "entity").write_parquet(truth)
    return file, pl.read_parquet(truth)


def resolve(file: Path, folder: Path) -> Cost:
    return samekey("resolve", file, "--into", folder, "--key", "id", "--source", "made")


def our_f1(truth: pl.DataFrame) -> float:
    return float(MADE_UP["scores"](truth, pl.read_delta(str(WORK / "runs" / "entities" / "links")))[0])


def their_f1(truth: pl.DataFrame, threshold: float) -> float:
    clusters = pl.read_parquet(WORK / "runs" / f"clusters-{threshold}.parquet").select("id", _durable_key="cluster_id")
    return float(MADE_UP["scores"](truth, clusters)[0])


def race(size: int, repeats: int) -> Race:
    file, truth = made("households", size)
    ours = best(lambda: resolve(file, fresh("entities")), repeats)
    theirs = best(lambda: peer("splink_resolve", fresh("clusters"), file, "households", [0.99]), repeats)
    if our_f1(truth) < their_f1(truth, 0.99):
        raise RuntimeError(f"samekey's F1 is {our_f1(truth)}, and Splink's {their_f1(truth, 0.99)}")
    return Race(ours, "Splink", theirs)


def accuracy() -> Iterator[Figure]:
    for shape in MADE_UP["SHAPES"]:
        file, truth = made(shape, 20_000)
        resolve(file, fresh("entities"))
        peer("splink_resolve", fresh("clusters"), file, shape, THRESHOLDS, 1e7)
        theirs = max(their_f1(truth, threshold) for threshold in THRESHOLDS)
        yield Figure(f"F1 of resolve on {shape}, where Splink's is {theirs:.4f}", our_f1(truth), "")


def resolve_growth() -> Iterator[Figure]:
    file, truth = made("households", 1_000_000)
    rows, old, new = pl.read_csv(file, infer_schema=False), fresh("old.csv"), fresh("new.csv")
    rows.head(990_000).write_csv(old)
    rows.tail(10_000).write_csv(new)
    whole = resolve(old, folder := fresh("entities"))
    yield Figure(
        "resolve of 1% more records, over the 990,000 before", resolve(new, folder).seconds / whole.seconds, "x", 0.25
    )
    yield Figure("F1 of that million", our_f1(truth), "")


IDENTITIES = [
    Job("resolve 10,000 records", 5, lambda: race(10_000, 3)),
    Job("resolve 1M records", 5, lambda: race(1_000_000, 1)),
]
