"""Runs one side of a job in a process of its own, and tells whether two results hold the same rows."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import polars as pl

from data import WORK

SAMEKEY = WORK.parents[1] / "target" / "release" / "samekey"
REPEATS = 3


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float


def process(command: list[str]) -> tuple[str, Cost]:
    """A command's output, wall time and peak resident memory."""
    # A child's peak starts from its parent's size, so a small parent starts it and reports on it.
    done = subprocess.run(
        [sys.executable, "-S", str(WORK.parent / "spawn.py"), *command], capture_output=True, text=True
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed: {done.stderr}")
    output, _, cost = done.stdout.rstrip().rpartition("\n")
    return output, Cost(*json.loads(cost))


def samekey(*words: object) -> Cost:
    return process([str(SAMEKEY), *map(str, words)])[1]


def peer_answer(job: str, *arguments: object) -> tuple[str, Cost]:
    """What a peer printed. Its time leaves out Python's start and imports."""
    output, cost = process([sys.executable, str(WORK.parent / "peers.py"), job, json.dumps(arguments, default=str)])
    answer, _, seconds = output.strip().rpartition("\n")
    return answer, Cost(float(seconds), cost.megabytes)


def peer(job: str, *arguments: object) -> Cost:
    return peer_answer(job, *arguments)[1]


def fresh(name: str, copy_of: Path | None = None) -> Path:
    """A place for one run's result: empty, or a copy of a table. Nothing is left for the disk to catch up on."""
    path = WORK / "runs" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    if copy_of and copy_of.is_dir():
        shutil.copytree(copy_of, path, copy_function=os.link)
    elif copy_of:
        shutil.copy(copy_of, path)
    os.sync()
    time.sleep(0.2)
    return path


def best(run: Callable[[], Cost], repeats: int = REPEATS) -> Cost:
    return min(run() for _ in range(repeats))


def rows_of(result: Path) -> pl.LazyFrame:
    if result.suffix == ".duckdb":
        with duckdb.connect(result) as db:
            return pl.LazyFrame(db.sql("FROM t").pl())
    if result.suffix == ".csv":
        return pl.scan_csv(result, try_parse_dates=True)
    return pl.scan_parquet(result) if result.suffix == ".parquet" else pl.scan_delta(str(result))


def check_same(ours: Path, theirs: Path) -> None:
    """Compares a digest of all rows, in the peer's types."""
    reference = rows_of(theirs)
    types = reference.collect_schema()

    def digest(rows: pl.LazyFrame) -> tuple[object, ...]:
        # Text is the way from a decimal to the double that a peer parsed from the same text.
        columns = [
            (pl.col(name).cast(pl.String) if kind.is_float() else pl.col(name)).cast(kind)
            for name, kind in types.items()
        ]
        return rows.select(pl.len(), (pl.struct(columns).hash() % 2**32).sum()).collect(engine="streaming").row(0)

    if digest(rows_of(ours)) != digest(reference):
        raise RuntimeError(f"{ours} and {theirs} hold different rows")


def megabytes_in(folder: Path, pattern: str) -> float:
    return sum(file.stat().st_size for file in folder.glob(pattern)) / 1e6
