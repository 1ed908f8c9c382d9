"""Servers on loopback for the storage tests."""

import os
import secrets
import select
import socket
import socketserver
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def new_bucket():
    """The URL of an empty bucket on the test server, and the options that reach it."""
    if not (endpoint := os.environ.get("FEEDLINE_TEST_S3")):
        pytest.skip("no S3 server; `.ci/s3-server pytest` installs SeaweedFS and runs it")
    import s3fs

    options = {"key": "dummy-writer", "secret": "dummy-secret", "endpoint_url": endpoint}
    name = f"test-{secrets.token_hex(4)}"
    s3fs.S3FileSystem(**options).mkdir(name)
    return f"s3://{name}", options


@contextmanager
def serving(server):
    server.url = f"http://127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class Proxy(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, and drops each once it has carried `limit` bytes."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.port = int(url.rpartition(":")[2])
        self.limit, self.most_drops = None, None
        self.drops, self.received, self.requests = 0, 0, []

    def finish_request(self, client, address):
        carried = 0
        with socket.create_connection(("127.0.0.1", self.port)) as server, suppress(OSError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if source is client and data.startswith((b"GET ", b"HEAD ", b"PUT ")):
                    self.requests.append(data.partition(b" HTTP/")[0].decode())
                faulty = self.limit is not None and self.drops != self.most_drops
                kept = data[: max(self.limit - carried, 0)] if faulty else data
                carried += len(kept)
                self.received += len(kept) * (source is server)
                (server if source is client else client).sendall(kept)
                if kept != data:
                    self.drops += 1
                    return


class Web(ThreadingHTTPServer):
    """Serves `files`, by path with or without the query. It knows no method but GET."""

    request_queue_size = 256

    def __init__(self, page=None):
        super().__init__(("127.0.0.1", 0), page or Page)
        self.files, self.requests = {}, []
        self.ranges, self.redirects, self.sent = True, {}, 0
        self.statuses = []  # answers to give first
        self.allows = lambda request: True
        self.refusal_headers = {}
        self.latency, self.open, self.most_open = 0, 0, 0  # seconds, and the requests that wait
        self.lock, self._tags = threading.Lock(), {}

    def publish(self, folder):
        """Serves a folder's files, and counts from nothing."""
        self.files |= {f"/{path.name}": path.read_bytes() for path in folder.iterdir()}
        self.count_anew()

    def count_anew(self):
        self.requests, self.sent, self.most_open = [], 0, 0

    def tag(self, content):
        if content not in self._tags:
            self._tags[content] = f'"{zlib.crc32(content)}"'
        return self._tags[content]

    def delay(self):
        with self.lock:
            self.open += 1
            self.most_open = max(self.most_open, self.open)
        time.sleep(self.latency)
        with self.lock:
            self.open -= 1

    def handle_error(self, request, address):
        pass  # Clients hang up on purpose.


class Page(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        web = self.server
        web.requests.append(self.path)
        web.delay()
        if target := web.redirects.get(self.path):
            return self.answer(302, b"", {"Location": target})
        content = web.files.get(self.path, web.files.get(self.path.partition("?")[0]))
        if web.statuses or not web.allows(self) or content is None:
            status = web.statuses.pop() if web.statuses else 404 if web.allows(self) else 403
            return self.answer(status, b"<html>no</html>", web.refusal_headers)
        headers = {"ETag": web.tag(content)}
        if not web.ranges:
            return self.answer(200, content, headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        span = f"{first}-{first + len(part) - 1}" if part else "*"
        headers["Content-Range"] = f"bytes {span}/{len(content)}"
        return self.answer(206 if part else 416, part, headers)

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        for start in range(0, max(len(body), 1), 1 << 16):
            piece = body[start : start + (1 << 16)]
            with self.server.lock:
                self.server.sent += len(piece)
            if not start:  # only now, since a client may go on as soon as it has the headers
                self.end_headers()
            self.wfile.write(piece)

    def log_message(self, *_):
        pass
