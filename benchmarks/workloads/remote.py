"""A shuffled loader of JPEGs behind a web server with 50 ms of latency, beside the same on disk."""

import io
import multiprocessing
import os
import tarfile
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from benchmarks.harness import Round, Workload, consume
from benchmarks.workloads.images import BATCH, SIZE, photograph

IMAGES, PHOTOS, SHARDS, ROW_GROUP, LATENCY = 4096, 16, 8, 32, 0.05
READERS = {"tfrecord": fl.read_tfrecord, "parquet": fl.read_parquet, "tar": fl.read_webdataset}
LOCAL = "from the local disk"


def shards(kind: str, folder: Path) -> list[Path]:
    return sorted(folder.glob(f"remote-{kind}/part-*"))


def prepare(kind: str, folder: Path) -> float:
    labels, place = np.arange(IMAGES), folder / f"remote-{kind}"
    if len(shards(kind, folder)) != SHARDS:
        photos = [photograph(500, seed) for seed in range(PHOTOS)]
        images = [photos[label % PHOTOS] for label in labels]
        place.mkdir(exist_ok=True)
        if kind == "tfrecord":
            rows = fl.from_tensor_slices({"jpg": images, "cls": labels})
            rows.write_tfrecord(place / "part", SHARDS, overwrite=True)
        else:
            write = write_tar if kind == "tar" else write_parquet
            for number, own in enumerate(labels.reshape(SHARDS, -1)):
                write(place / f"part-{number}.{kind}", [images[label] for label in own], own)
    return float(labels.sum())


def write_parquet(path: Path, images: list[bytes], labels: Any) -> None:
    table = pa.table({"jpg": images, "cls": labels})
    pq.write_table(table, path, ROW_GROUP, use_dictionary=False, compression="none")


def write_tar(path: Path, images: list[bytes], labels: Any) -> None:
    with tarfile.open(path, "w") as archive:
        for image, label in zip(images, labels):
            for extension, content in ("jpg", image), ("cls", b"%d" % label):
                member = tarfile.TarInfo(f"{label}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client hangs up on its idle connections when it ends."""


class Ranges(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    folder: Path

    def do_GET(self) -> None:
        time.sleep(LATENCY)
        path = self.folder / Path(self.path).name
        if not path.is_file():
            self.send_error(404)
            return
        status = path.stat()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        count = min(last + 1, status.st_size) - first
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + count - 1}/{status.st_size}")
        self.send_header("Content-Length", str(count))
        self.send_header("ETag", f'"{status.st_mtime_ns}"')
        self.end_headers()
        with path.open("rb") as file:
            self.connection.sendfile(file, first, count)

    def log_message(self, *_: Any) -> None:
        pass


def serve(folder: Path, pipe: Any) -> None:
    """In a process of its own, since it would compete for the GIL. It ends with its parent."""
    Ranges.folder = folder
    server = Server(("127.0.0.1", 0), Ranges)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    pipe.send(server.server_port)
    pipe.poll(None)


def loader(kind: str, remote: bool, folder: Path) -> Any:
    os.environ["XDG_CACHE_HOME"] = str(folder / "remote-indexes")
    files: list[Any] = shards(kind, folder)
    pipe, theirs = multiprocessing.Pipe()
    if remote:
        context = multiprocessing.get_context("spawn")
        context.Process(target=serve, args=(files[0].parent, theirs), daemon=True).start()
        port = pipe.recv()
        files = [f"http://127.0.0.1:{port}/{path.name}" for path in files]
    images = READERS[kind](files).shuffle().decode_image("jpg", SIZE, crop="random", flip=True)
    batches = fl.Loader(images.batch(BATCH))

    def run(check: bool, server: Any = pipe) -> Round:
        return consume(batches, check, "cls", lambda batch: float(batch["cls"].sum()))

    return run


WORKLOADS = [
    Workload(
        f"remote-{kind}",
        partial(prepare, kind),
        {"Feedline": partial(loader, kind, True), LOCAL: partial(loader, kind, False)},
        {LOCAL: 0.7},
        "images",
        rounds=2,
    )
    for kind in READERS
]
