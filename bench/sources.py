"""The jobs that fetch: TPC-H orders from a paged API, and from Postgres."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl

import data
from databases import run, server
from growth import Figure
from jobs import Job, Race
from measure import Cost, best, check_same, fresh, peer, samekey

REGIONS = ["eu", "us", "asia", "rest"]
PAGE_ROWS = 1000


@contextmanager
def api(records: int) -> Iterator[str]:
    """Its pages are made beforehand, so that it takes little of the cores."""
    orders = pl.read_parquet(data.orders("parquet"), n_rows=1_000_000).cast({"o_totalprice": pl.Float64})
    pages = [
        f'{{"data":{page.write_json()}}}'.encode()
        for lap in range(records // len(orders))
        for page in orders.with_columns(pl.col("o_orderkey") + lap * 10**7).iter_slices(PAGE_ROWS)
    ]

    class Pages(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            region, _, cursor = self.path[1:].partition("?after=")
            at = int(cursor) + len(REGIONS) if cursor else REGIONS.index(region)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(pages[at])))
            if at + len(REGIONS) < len(pages):
                self.send_header("Link", f'<http://{self.headers["Host"]}/{region}?after={at}>; rel="next"')
            self.end_headers()
            self.wfile.write(pages[at])

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}"
        listener.shutdown()


@contextmanager
def database(laps: int) -> Iterator[str]:
    with server() as root:
        url = f"{root}/postgres"
        run(url, "CREATE SCHEMA shop")
        others = ", ".join(pl.read_parquet_schema(data.orders("parquet")).keys()).removeprefix("o_orderkey, ")
        samekey("load", data.orders("parquet"), "--into", f"{url}#shop.orders", "--key", "o_orderkey")
        more = f"SELECT o_orderkey + lap * 10000000, {others} FROM shop.orders, generate_series(1, {laps - 1}) AS lap"
        run(url, f"INSERT INTO shop.orders {more}", "VACUUM ANALYZE", "CHECKPOINT")
        yield url


def load(*source: str) -> Cost:
    return samekey("load", *source, "--into", fresh("ours"), "--key", "o_orderkey")


def from_api(url: str) -> Cost:
    return load(url + "/{region}", "--data-sets", f"region=[{','.join(REGIONS)}]")


def compared(ours: Cost, name: str, theirs: Cost) -> Race:
    runs: Path = data.WORK / "runs"
    rows = pl.scan_delta(str(runs / "theirs" / "shop" / "orders"))
    rows.drop("_dlt_id", "_dlt_load_id", strict=False).sink_parquet(runs / "theirs.parquet")
    check_same(runs / "ours", runs / "theirs.parquet")
    return Race(ours, name, theirs)


def race_api() -> Race:
    with api(1_000_000) as url:
        return compared(best(lambda: from_api(url)), "dlt REST source", peer("dlt_rest", fresh("theirs"), url, REGIONS))


def race_postgres() -> Race:
    with database(1) as url:

        def dlt(backend: str) -> Cost:
            return peer("dlt_table", fresh("theirs"), url, backend)

        theirs, backend = min((best(partial(dlt, backend)), backend) for backend in ("pyarrow", "connectorx"))
        return compared(best(lambda: load(f"{url}#shop.orders")), f"dlt with {backend}", theirs)


def source_memory() -> Iterator[Figure]:
    peaks = []
    for laps in (1, 10):
        with api(laps * 1_000_000) as url:
            paged = from_api(url).megabytes
        with database(laps) as url:
            peaks.append((paged, load(f"{url}#shop.orders").megabytes))
    for at, name in enumerate(["10M records from the API over 1M", "15M rows from Postgres over 1.5M"]):
        yield Figure(f"peak memory for {name}", peaks[1][at] / peaks[0][at], "x", 2)


SOURCES = [
    Job("1M records from a paged API", 5, race_api),
    Job("Postgres to Delta, 1.5M orders", 2, race_postgres),
]
