"""Each peer's best form of each job. Run as a process of its own, it prints the seconds that the job took."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import desbordante
import duckdb
import polars as pl
import psycopg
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


def polars_workbook(target: str, source: str) -> None:
    pl.read_excel(source).write_delta(target)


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


def duckdb_history(target: str, source: str, at: str) -> None:
    with duckdb.connect(target, config={"autoinstall_known_extensions": False}) as db:
        rows, now = f"read_parquet('{source}')", f"'{at} 00:00:00Z'::TIMESTAMPTZ"
        opened = f"SELECT s.*, {now} AS _valid_from, NULL::TIMESTAMPTZ AS _valid_to"
        if not db.sql("SHOW TABLES").fetchall():
            db.execute(f"CREATE TABLE t AS {opened} FROM {rows} s")
            return
        differs = " OR ".join(f"t.{name} IS DISTINCT FROM s.{name}" for name in db.sql(f"FROM {rows}").columns)
        db.execute(f"""
            BEGIN;
            CREATE TEMP TABLE changed AS SELECT t.o_orderkey AS old_key, s.*
                FROM (FROM t WHERE _valid_to IS NULL) t FULL JOIN {rows} s ON t.o_orderkey = s.o_orderkey
                WHERE {differs};
            UPDATE t SET _valid_to = {now} FROM changed WHERE t.o_orderkey = old_key AND _valid_to IS NULL;
            INSERT INTO t {opened} FROM (SELECT * EXCLUDE old_key FROM changed WHERE o_orderkey IS NOT NULL) s;
            COMMIT
        """)


def dbt_snapshot(target: str, source: str, at: str) -> float:
    """dbt's own time for the snapshot, without its start-up and parsing."""
    os.environ.update(DO_NOT_TRACK="1", DBT_SEND_ANONYMOUS_USAGE_STATS="false")
    from dbt.cli.main import dbtRunner

    database = {"type": "duckdb", "path": target, "config_options": {"autoinstall_known_extensions": False}}
    rules = "unique_key='o_orderkey', strategy='check', check_cols='all', hard_deletes='invalidate'"
    files = {
        "dbt_project.yml": json.dumps({"name": "bench", "profile": "bench"}),
        "profiles.yml": json.dumps({"bench": {"target": "only", "outputs": {"only": database}}}),
        "macros/time.sql": f"{{% macro duckdb__snapshot_get_time() %}} '{at}'::TIMESTAMP {{% endmacro %}}",
        "snapshots/t.sql": f"{{% snapshot t %}} {{{{ config({rules}) }}}} SELECT * FROM '{source}' {{% endsnapshot %}}",
    }
    with tempfile.TemporaryDirectory() as project:
        for name, text in files.items():
            Path(project, name).parent.mkdir(exist_ok=True)
            Path(project, name).write_text(text)
        ran: Any = dbtRunner().invoke(["snapshot", "--quiet", "--project-dir", project, "--profiles-dir", project])
    if not ran.success:
        raise RuntimeError(ran.exception or ran.result.results[0].message)
    return float(ran.result.results[0].execution_time)


def duckdb_periods(target: str, source: str, is_dbt: bool) -> None:
    """A peer's history as Parquet, under samekey's names."""
    times = "timezone('UTC', dbt_valid_from) AS _valid_from, timezone('UTC', dbt_valid_to) AS _valid_to"
    with duckdb.connect(source, config={"autoinstall_known_extensions": False}) as db:
        db.execute(f"COPY (SELECT {f'COLUMNS($$^o_$$), {times}' if is_dbt else '*'} FROM t) TO '{target}'")


def duckdb_asof(target: str, source: str, members: str) -> None:
    on = "l_orderkey = o_orderkey AND l_shipdate::TIMESTAMP >= start"
    periods = f"SELECT o_orderkey, _key, _durable_key, make_timestamp(epoch_us(_valid_from)) AS start FROM '{members}'"
    columns = "f.*, _key AS order_key, _durable_key AS order_durable_key"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.execute(f"COPY (SELECT {columns} FROM '{source}' f ASOF LEFT JOIN ({periods}) ON {on}) TO '{target}'")


def dlt_postgres(url: str, source: str, form: Any, is_upsert: bool, folder: str) -> float:
    """From Arrow. A first load only appends, so it neither checks the key nor declares it."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    import dlt

    started = time.perf_counter()
    pipeline = dlt.pipeline("orders", folder, destination=dlt.destinations.postgres(url), dataset_name="shop")
    rows = dlt.resource(pq.ParquetFile(source).iter_batches(), name="orders", primary_key="o_orderkey")
    pipeline.run(rows, write_disposition="merge" if is_upsert else "append", loader_file_format=form)
    return time.perf_counter() - started


def dlt_to_delta(folder: str, rows: Any) -> None:
    """It only appends, so it checks no key."""
    import dlt

    lake = dlt.destinations.filesystem(folder)
    dlt.pipeline("orders", f"{folder}/work", destination=lake, dataset_name="shop").run(rows, table_format="delta")


def dlt_rest(folder: str, url: str, regions: list[str]) -> float:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    from dlt.sources.rest_api import rest_api_source

    started = time.perf_counter()
    resources: Any = [
        {"name": region, "table_name": "orders", "parallelized": True, "endpoint": {"path": region}}
        for region in regions
    ]
    config: Any = {"client": {"base_url": url, "paginator": "header_link"}, "resources": resources}
    dlt_to_delta(folder, rest_api_source(config))
    return time.perf_counter() - started


def dlt_table(folder: str, url: str, backend: Any) -> float:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    from dlt.sources.sql_database import sql_table

    started = time.perf_counter()
    dlt_to_delta(folder, sql_table(url, "orders", "shop", backend=backend, chunk_size=100_000))
    return time.perf_counter() - started


def bare_postgres(url: str, source: str) -> None:
    """From CSV that is ready for the server, so the client has no work of its own."""
    columns = """o_orderkey bigint PRIMARY KEY, o_custkey bigint, o_orderstatus text, o_totalprice numeric(15, 2),
        o_orderdate date, o_orderpriority text, o_clerk text, o_shippriority integer, o_comment text"""
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns.split()[1:] if name.startswith("o_"))
    with psycopg.connect(url) as connection, open(source, "rb") as file:
        connection.execute(f"CREATE TABLE IF NOT EXISTS shop.orders ({columns})".encode())
        connection.execute("CREATE TEMPORARY TABLE staged (LIKE shop.orders)")
        with connection.cursor().copy("COPY staged FROM STDIN (FORMAT csv, HEADER)") as copy:
            while piece := file.read(1 << 20):
                copy.write(piece)
        upsert = f"INSERT INTO shop.orders SELECT * FROM staged ON CONFLICT (o_orderkey) DO UPDATE SET {changes}"
        connection.execute(upsert.encode())


def splink_resolve(out: str, source: str, shape: str, thresholds: list[float], pairs_drawn: float = 1e6) -> float:
    """Configured by hand for each shape, and trained as its tutorial does. It writes the clusters at each threshold."""
    import splink.comparison_library as by
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    def exact(column: str) -> Any:
        return by.ExactMatch(column).configure(term_frequency_adjustments=True)

    def edits(column: str) -> Any:
        return by.DamerauLevenshteinAtThresholds(column, [1, 2]).configure(term_frequency_adjustments=True)

    def alike(column: str) -> Any:
        return by.JaroWinklerAtThresholds(column, [0.95, 0.88, 0.8]).configure(term_frequency_adjustments=True)

    started = time.perf_counter()
    rows = pl.read_csv(source, infer_schema=False).with_columns(pl.exclude("id").str.to_lowercase())
    names, name = [by.NameComparison("first_name"), by.NameComparison("surname")], pl.col("name")
    if shape == "names":
        rows = rows.with_columns(first_name=name.str.extract(r"^(.*) "), surname=name.str.extract(r"(\S+)$"))
    elif shape == "firms":
        rows = rows.with_columns(name.str.replace_all(r"\b(the|and|inc|llc|ltd|co)\b|[^\w]", ""))
        rows = rows.with_columns(start=name.str.head(4), door=pl.col("address").str.head(7))
    elif shape == "inventors":
        rows = rows.with_columns(start=pl.col("first_name").str.head(3))
    comparisons, blocks, training, sure = {
        "households": (
            [*names, edits("dob"), edits("email"), edits("phone"), alike("street"), exact("postcode")],
            [
                "first_name surname",
                "surname dob",
                "first_name dob",
                "email",
                "first_name phone",
                "street first_name",
                "dob postcode",
            ],
            ["first_name surname", "dob postcode"],
            ["email", "first_name surname dob"],
        ),
        "names": (
            [*names, edits("dob")],
            ["first_name surname", "dob"],
            ["first_name surname", "dob"],
            ["first_name surname dob", "surname dob"],
        ),
        "inventors": (
            [*names, alike("assignee"), exact("city"), exact("patent_class")],
            ["start surname", "first_name assignee", "surname assignee"],
            ["first_name surname", "assignee city"],
            ["start surname assignee"],
        ),
        "firms": (
            [alike("name"), alike("address"), edits("postcode"), edits("phone")],
            ["name", "start postcode", "door", "phone"],
            ["name", "phone", "postcode"],
            ["name postcode", "phone"],
        ),
    }[shape]

    def rules(each: list[str]) -> list[Any]:
        return [block_on(*columns.split()) for columns in each]

    settings = SettingsCreator(
        "dedupe_only", comparisons, blocking_rules_to_generate_predictions=rules(blocks), unique_id_column_name="id"
    )
    linker = Linker(DuckDBAPI().register(rows.to_arrow()), settings, log_level="ERROR")
    linker.training.estimate_probability_two_random_records_match(rules(sure), recall=0.7)
    linker.training.estimate_u_using_random_sampling(max_pairs=pairs_drawn, seed=1)
    for rule in rules(training):
        linker.training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict(threshold_match_probability=min(thresholds))
    for threshold in thresholds:
        clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, threshold)
        clusters.to_parquet(f"{out}-{threshold}.parquet", overwrite=True)
    return time.perf_counter() - started


def desbordante_keys(source: str) -> None:
    search = desbordante.ucc.algorithms.HPIValid()
    search.load_data(table=(source, ",", True))
    search.execute()
    print(json.dumps(sorted(sorted(key.indices) for key in search.get_uccs())))


if __name__ == "__main__":
    job: Callable[..., float | None] = globals()[sys.argv[1]]
    started = time.perf_counter()
    own_time = job(*json.loads(sys.argv[2]))
    print(own_time or time.perf_counter() - started)
