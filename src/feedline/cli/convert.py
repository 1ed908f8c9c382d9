"""`feedline convert`."""

import os
import time
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from feedline.cli.inputs import Kind, Reading, kind_by_name, with_reading_flags
from feedline.engine.progress import progress
from feedline.errors import printable
from feedline.formats.tfrecord.examples import Examples
from feedline.plan.node import Node, plan_of
from feedline.sources.files import ReadFiles
from feedline.storage.names import COMPRESSIONS
from feedline.writing.csv import CsvEncoder
from feedline.writing.encoder import Encoder
from feedline.writing.json import JsonLinesEncoder
from feedline.writing.parquet import ParquetEncoder
from feedline.writing.shards import Writer
from feedline.writing.tfrecord import ExampleEncoder


class Target(StrEnum):
    tfrecord = "tfrecord"
    parquet = "parquet"
    csv = "csv"
    jsonl = "jsonl"


@with_reading_flags
def convert(
    inputs: Annotated[list[str], Argument(help="Files, folders, globs or URLs.")],
    prefix: Annotated[
        str, Argument(help="Where to write, such as out/train or out/train.parquet.")
    ],
    reading: Reading,
    to: Annotated[
        Target | None, Option(help="By default from the extension, else tfrecord.")
    ] = None,
    shards: Annotated[int, Option(min=1, help="Row i goes to shard i % shards.")] = 1,
    compression: Annotated[
        str | None, Option(help="gzip, zstd, zlib (TFRecord) or snappy (Parquet).")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing output.")] = False,
    nested: Annotated[
        bool, Option("--nested", help="Keep objects whole in Parquet and JSON Lines.")
    ] = False,
    escape_formulas: Annotated[
        bool | None, Option(help="Whether to put ' before CSV text that is like a formula.")
    ] = None,
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="Convert on a Ray cluster, such as auto. Each shard is one task's work, and "
            "holds consecutive rows.",
        ),
    ] = None,
) -> None:
    """Convert between CSV, JSON Lines, Parquet and TFRecord, or pack images into shards."""
    began, rows = time.perf_counter(), 0
    plan = plan_of(reading.dataset(inputs))
    named = kind_by_name(prefix)
    if not to and named in (Kind.webdataset, Kind.arrow):
        files = "tar shards" if named is Kind.webdataset else "Arrow files"
        raise ValueError(f"Feedline writes no {files}; end the name in .parquet or .tfrecord")
    target = to or Target.__members__.get(named or "", Target.tfrecord)
    compression = compression or COMPRESSIONS.get(os.path.splitext(prefix)[1][1:])
    if nested and target not in (Target.parquet, Target.jsonl):
        raise ValueError(f"--nested does not apply to {target} files")
    encoder: Encoder
    if target is Target.tfrecord:
        examples = plan.format if isinstance(plan, ReadFiles) else None
        features = examples.schema.features if isinstance(examples, Examples) else {}
        encoder = ExampleEncoder([name for name, feature in features.items() if feature.sequence])
    elif target is Target.parquet:
        encoder, compression = ParquetEncoder(), compression or "snappy"
    else:
        encoder = CsvEncoder(escape_formulas) if target is Target.csv else JsonLinesEncoder()

    with progress("Converting") as bar:

        def count(more: int) -> None:
            nonlocal rows
            rows += more
            bar.advance(more)

        writer = Writer(
            encoder, prefix, shards, compression, overwrite, progress=count, nested=nested
        )
        paths = _write_on(ray, writer, plan) if ray else writer.write(plan)
    where = paths[0] if len(paths) == 1 else f"{len(paths)} shards, {paths[0]} and so on"
    print(f"Wrote {rows:,} rows in {time.perf_counter() - began:.1f} s to {printable(where)}")


def _write_on(address: str, writer: Writer, plan: Node) -> list[str]:
    from feedline.integrations.ray.shards import write_on_ray
    from feedline.integrations.ray.tasks import connected  # Ray is an extra.

    with connected(address):
        return write_on_ray(writer, plan)
