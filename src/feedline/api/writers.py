"""The methods of `Dataset` that write shards."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from feedline.api.base import DatasetBase
from feedline.ops.batch import Rows
from feedline.storage.listing import Path
from feedline.storage.store import StorageOptions
from feedline.writing.encoder import Encoder
from feedline.writing.shards import Writer
from feedline.writing.tfrecord import ExampleEncoder

Names = Sequence[str] | str | None


class WriterMethods(DatasetBase):
    def write_tfrecord(
        self,
        prefix: Path,
        shards: int = 1,
        compression: str | None = None,
        overwrite: bool = False,
        *,
        names: Names = None,
        sequences: Collection[str] = (),
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Writes epoch 0 as an Example for each row, batched or not, and returns the shards' paths.

        Row i goes to shard `i % shards`, so `read_tfrecord(prefix, cycle_length=shards)` gives the
        original order. Shards get their names only once all are complete. After `distribute`, each
        rank needs a prefix of its own: a second rank that writes to the same one is refused.

        Args:
            prefix: `out/train` gives `out/train-00000-of-00020.tfrecord` and so on. With one shard,
                a name that already has the extension is used as it is.
            shards: The number of files.
            compression: None, "gzip", "zlib" or "zstd". TensorFlow does not read the last.
            overwrite: Whether to replace shards with this prefix, however many there are.
            names: Names for the parts of tuple elements.
            sequences: Fields to write as the feature lists of SequenceExamples.
            storage_options: Passed to fsspec for a URL.
        """
        return self._write(
            ExampleEncoder(sequences),
            prefix,
            shards,
            compression,
            overwrite,
            names,
            storage_options,
        )

    def write_parquet(
        self,
        prefix: Path,
        shards: int = 1,
        compression: str | None = "snappy",
        overwrite: bool = False,
        *,
        names: Names = None,
        nested: bool = False,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Like `write_tfrecord`, for Parquet. `compression` is "snappy", "zstd", "gzip" or None.

        A dict inside an element becomes a column `outer/inner` for each of its fields, or with
        `nested` one column of structs.
        """
        from feedline.writing.parquet import ParquetEncoder

        return self._write(
            ParquetEncoder(),
            prefix,
            shards,
            compression,
            overwrite,
            names,
            storage_options,
            nested=nested,
        )

    def write_csv(
        self,
        prefix: Path,
        shards: int = 1,
        compression: str | None = None,
        overwrite: bool = False,
        *,
        names: Names = None,
        escape_formulas: bool | None = None,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Like `write_tfrecord`, for UTF-8 CSV with a header. A vector `x` becomes `x_0`, `x_1`, ….

        `compression` is None, "gzip" or "zstd". `escape_formulas` puts `'` before text that starts
        with `=`, `+`, `-` or `@`, so that a spreadsheet shows it and does not run it. False
        writes text as it is. By default, text that is a formula is an error.
        """
        from feedline.writing.csv import CsvEncoder

        return self._write(
            CsvEncoder(escape_formulas),
            prefix,
            shards,
            compression,
            overwrite,
            names,
            storage_options,
        )

    def write_jsonl(
        self,
        prefix: Path,
        shards: int = 1,
        compression: str | None = None,
        overwrite: bool = False,
        *,
        names: Names = None,
        nested: bool = True,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Like `write_tfrecord`, with a JSON object on each line. A missing value is null.

        `compression` is None, "gzip" or "zstd". A dict inside an element becomes an object, or
        with `nested=False` a key `outer/inner` for each of its fields.
        """
        from feedline.writing.json import JsonLinesEncoder

        return self._write(
            JsonLinesEncoder(),
            prefix,
            shards,
            compression,
            overwrite,
            names,
            storage_options,
            nested=nested,
        )

    def _write(self, encoder: Encoder, *arguments: Any, **more: Any) -> list[str]:
        return Writer(encoder, *arguments, **more).write(Rows(self._plan))
