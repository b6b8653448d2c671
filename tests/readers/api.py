"""A shop's API on loopback, which pages in every usual way and misbehaves on request."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

SIZE = 10


class Shop(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.orders = [
            {"id": n, "region": ["eu", "us"][n % 2], "tags": ["new", "gift"][: 1 + (n < 3)], "v": 1} for n in range(50)
        ]
        self.log = []
        # Called with each request's query. It may change the orders, or give a status, headers and a body.
        self.before = lambda query: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def page(self, way, query):
        rows = [
            order
            for order in self.orders
            if query.get("region", order["region"]) == order["region"]
            and query.get("tag", "new") in order["tags"]
            and order["v"] >= int(query.get("since", 0))
        ]
        if way == "all":
            body = json.dumps({"data": rows}, indent=1)
            return {"ETag": f'"{hashlib.sha1(body.encode()).hexdigest()}"'}, body
        start = int(query.get("offset", 0)) + SIZE * (int(query.get("page", 1)) - 1)
        rest = [row for row in rows if row["id"] > int(query.get("after", -1))][start:]
        rows, more = rest[:SIZE], len(rest) > SIZE
        onward = f"/{way}?{urlencode({**query, 'after': rows[-1]['id']})}" if more else None
        link = {"Link": f'<{onward}>; rel="next"'} if more else {}
        if way == "csv":
            return link, "id,region,v\n" + "".join(f"{row['id']},{row['region']},{row['v']}\n" for row in rows)
        if way == "lines":
            return link, "".join(json.dumps(row) + "\n" for row in rows)
        beside = {"next": {"links": {"next": onward}}, "cursor": {"meta": {"next_cursor": more and rows[-1]["id"]}}}
        return link if way == "link" else {}, json.dumps({"data": rows, **beside.get(way, {})})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        self.server.log.append({"at": time.monotonic(), "path": self.path, "headers": self.headers, **query})
        status, headers, body = self.server.before(query) or (200, *self.server.page(address.path[1:], query))
        if "ETag" in headers and self.headers["If-None-Match"] == headers["ETag"]:
            status, body = 304, ""
        self.server.log[-1]["status"] = status
        self.send_response(status)
        for name, value in {"Content-Length": len(body.encode()), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())
