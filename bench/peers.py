"""Each peer's best form of each job. Run as a process of its own, it prints the seconds that the job took."""

import json
import sys
import time
from collections.abc import Callable

import desbordante
import duckdb
import polars as pl
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake


def scan(source: str) -> pl.LazyFrame:
    if source.endswith(".parquet"):
        return pl.scan_parquet(source)
    if source.endswith(".jsonl"):
        return pl.scan_ndjson(source)
    return pl.scan_csv(source if ".csv" in source else f"{source}/*.csv", try_parse_dates=True)


def polars_load(target: str, source: str) -> None:
    scan(source).sink_delta(target)


def deltalake_load(target: str, source: str) -> None:
    write_deltalake(target, pq.read_table(source) if source.endswith(".parquet") else scan(source).collect())


def deltalake_merge(target: str, source: str, key: list[str], mode: str = "upsert") -> None:
    rows = pq.read_table(source)
    on = " AND ".join(f"t.{part} = s.{part}" for part in key)
    merge = DeltaTable(target).merge(rows, on, source_alias="s", target_alias="t")
    if mode == "deletes":
        merge = merge.when_matched_delete("s.op = 'D'").when_matched_update_all(except_cols=["op"])
        merge = merge.when_not_matched_insert_all("s.op != 'D'", except_cols=["op"])
    else:
        merge = merge.when_matched_update_all("s.version > t.version" if mode == "versions" else None)
        merge = merge.when_not_matched_insert_all()
    (merge.when_not_matched_by_source_delete() if mode == "snapshot" else merge).execute()


def deltalake_overwrite(target: str, source: str) -> None:
    scan(source).sink_delta(target, mode="overwrite")


def duckdb_load(target: str, source: str) -> None:
    with duckdb.connect(target, config={"autoinstall_known_extensions": False}) as db:
        db.execute("CREATE TABLE t AS FROM read_parquet(?)", [source])


def duckdb_upsert(target: str, source: str, key: list[str]) -> None:
    on = " AND ".join(f"t.{part} = s.{part}" for part in key)
    with duckdb.connect(target, config={"autoinstall_known_extensions": False}) as db:
        db.execute("BEGIN")
        db.execute(f"DELETE FROM t USING read_parquet('{source}') s WHERE {on}")
        db.execute(f"INSERT INTO t FROM read_parquet('{source}')")
        db.execute("COMMIT")


def polars_export(target: str, source: str) -> None:
    rows = pl.scan_delta(source)
    if target.endswith(".csv"):
        rows.sink_csv(target)
    else:
        rows.sink_parquet(target, compression="snappy")


def polars_read(target: str) -> None:
    pl.scan_delta(target).collect()


def polars_check(source: str, key: list[str]) -> None:
    rows = pl.scan_parquet(source) if source.endswith(".parquet") else pl.scan_csv(source)
    print(rows.group_by(key).len().select(pl.len()).collect(engine="streaming").item())


def duckdb_dedupe(target: str, source: str) -> None:
    newest = "QUALIFY row_number() OVER (PARTITION BY o_orderkey ORDER BY version DESC) = 1"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute(f"COPY (FROM '{source}' {newest}) TO '{target}'")


def desbordante_keys(source: str) -> None:
    search = desbordante.ucc.algorithms.HPIValid()
    search.load_data(table=(source, ",", True))
    search.execute()
    print(json.dumps(sorted(sorted(key.indices) for key in search.get_uccs())))


if __name__ == "__main__":
    job: Callable[..., None] = globals()[sys.argv[1]]
    started = time.perf_counter()
    job(*json.loads(sys.argv[2]))
    print(time.perf_counter() - started)
