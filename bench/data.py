"""The benchmark's inputs, all made from TPC-H lineitem and kept in bench/work."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import duckdb
import polars as pl

WORK = Path(__file__).resolve().parent / "work"
KEY = ["l_orderkey", "l_linenumber"]
SHUFFLED = "ORDER BY hash(l_orderkey, l_linenumber)"
TWO_COLUMNS = "l_quantity + 1 AS l_quantity, 'revised ' || l_comment AS l_comment"
EVERY_COLUMN = ", ".join(
    [f"{name} + 1 AS {name}" for name in ("l_partkey", "l_suppkey", "l_quantity", "l_extendedprice", "l_discount")]
    + [f"{name} + 1 AS {name}" for name in ("l_tax", "l_shipdate", "l_commitdate", "l_receiptdate")]
    + [f"'x' || {name} AS {name}" for name in ("l_returnflag", "l_linestatus", "l_shipinstruct", "l_shipmode")]
    + ["'x' || l_comment AS l_comment"]
)


def made(name: str, query: str, options: str = "") -> Path:
    """The file that holds a query's rows, written on first use."""
    path = WORK / name
    if not path.exists():
        draft = WORK / f"draft-{path.name}"
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "temp_directory": str(WORK / "spill"),
            "memory_limit": "8GB",
        }
        with duckdb.connect(config=settings) as db:
            db.execute(f"COPY ({query}) TO '{draft}' {options}")
        draft.rename(path)
    return path


def generate(table: str, scale: int) -> None:
    generator, folder = Path(sys.executable).with_name("tpchgen-cli"), WORK / f"tpch-{scale}"
    command = [str(generator), "parquet", "-s", str(scale), "--tables", table, "--output-dir", str(folder)]
    subprocess.run(command, check=True, capture_output=True)


@cache
def in_key_order(scale: int = 1) -> Path:
    path = WORK / f"tpch-{scale}" / "lineitem.parquet"
    if not path.exists():
        generate("lineitem", scale)
    return path


def lineitem(ending: str = "parquet", scale: int = 1) -> Path:
    name = f"lineitem-{scale}.{ending}"
    return WORK / name if (WORK / name).exists() else made(name, f"FROM '{in_key_order(scale)}' {SHUFFLED}")


def variant(name: str, columns: str, rows: int = 10**9, options: str = "") -> Path:
    return made(name, f"SELECT {columns} FROM '{lineitem()}' LIMIT {rows}", options)


def batch(rows: int, changes: str = TWO_COLUMNS, base: Path | None = None, seed: int = 0, extra: str = "") -> Path:
    """Scattered rows of `base`: half changed, and half under new keys."""
    base = base or lineitem()
    scattered = f"FROM '{base}' ORDER BY hash(l_orderkey, l_linenumber, {seed}) LIMIT {rows}"
    key = f"l_orderkey + (row_number() OVER () % 2) * {100_000_000 * (seed + 1)} AS l_orderkey"
    query = f"SELECT * REPLACE ({key}, {changes}) {extra} FROM ({scattered})"
    return made(f"batch-{base.stem}-{rows}-{seed}-{len(changes + extra)}.parquet", query)


def orders(ending: str) -> Path:
    folder = WORK / "tpch-1"
    if not (folder / "orders.parquet").exists():
        generate("orders", 1)
    return made(f"orders.{ending}", f"FROM '{folder}/orders.parquet' ORDER BY hash(o_orderkey)")


def quoted_million() -> Path:
    """Desbordante drops the spaces that end a line, so the last column is quoted, as TPC-H's generator writes it."""
    return variant("quoted-million.csv", "*", 1_000_000, "(FORCE_QUOTE (l_comment))")


def repeated_orders() -> Path:
    """A tenth of the orders come again in a later version."""
    later = f"SELECT * REPLACE ('F' AS o_orderstatus), 2 FROM '{orders('parquet')}' WHERE hash(o_orderkey, 1) % 10 = 0"
    both = f"SELECT *, 1 AS version FROM '{orders('parquet')}' UNION ALL {later}"
    return made("repeated-orders.parquet", f"FROM ({both}) ORDER BY hash(o_orderkey, version)")


def wide() -> Path:
    columns = ", ".join(f"(hash(range, {at}) % 1000)::BIGINT AS c{at}" for at in range(1999))
    return made("wide.csv", f"SELECT range AS n, {columns} FROM range(20000)")


def small_files() -> Path:
    folder = WORK / "small-files"
    if not folder.exists():
        header, *lines = variant("million.csv", "*", 1_000_000).read_text().splitlines(keepends=True)
        draft = WORK / "draft-small-files"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for number in range(5000):
            (draft / f"{number:04}.csv").write_text(header + "".join(lines[number * 200 : (number + 1) * 200]))
        draft.rename(folder)
    return folder


def workbook() -> Path:
    path = WORK / "orders.xlsx"
    if not path.exists():
        pl.read_parquet(orders("parquet"), n_rows=200_000).write_excel(path, float_precision=2)
    return path
