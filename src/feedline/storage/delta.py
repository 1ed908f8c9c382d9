"""A Delta table's files, partition values and schema, from the deltalake package."""

import json
import os
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from feedline.errors import DataError
from feedline.storage.snapshot import Table
from feedline.storage.store import Store

try:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError
except ImportError as error:
    raise ImportError("Delta tables need deltalake: pip install 'feedline[delta]'") from error

# With these, a table's rows are those of its Parquet files, unless a file has a deletion vector.
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}


def delta_table(store: Store, root: str) -> Table:
    """`root` is the table's folder, with its last separator."""
    path = store.display(root) or "."
    with tempfile.TemporaryDirectory() as copy:
        if not store.is_local:
            _copy_log(store, f"{root}_delta_log/", Path(copy, "_delta_log"))
        try:
            log = DeltaTable(Path(store.anchored(root) if store.is_local else copy).as_uri())
            added = pa.table(log.get_add_actions())
        except DeltaError as error:
            raise DataError(f"deltalake cannot open this Delta table: {error}", path) from None

    def column(name: str) -> list[dict[str, object] | None]:
        return added[name].to_pylist() if name in added.column_names else [None] * len(added)

    uris = added["path"].to_pylist()
    locations = (root + unquote(uri).replace("/", store.separator) for uri in uris)
    schema, keys = pa.schema(log.schema().to_arrow()), tuple(log.metadata().partition_columns)
    files = {location: values or {} for location, values in zip(locations, column("partition"))}
    partitions = {
        location: {key: pa.scalar(values.get(key), schema.field(key).type) for key in keys}
        for location, values in files.items()
    }
    table = Table(
        "Delta",
        path,
        schema,
        keys,
        files,
        partitions,
        f"read it as fl.from_arrow(deltalake.DeltaTable({path!r}).scan())",
    )
    if unknown := set(log.protocol().reader_features or ()) - _FEATURES:
        raise table.refusal(f"needs the reader feature {min(unknown)}")
    if any(column("deletion_vector")):
        raise table.refusal("has deleted rows that are still in its files")
    if any(urlsplit(uri).scheme or os.path.isabs(uri) for uri in uris):
        raise table.refusal("has files outside its folder")
    return table


def _copy_log(store: Store, log: str, copy: Path) -> None:
    """From its last checkpoint on. deltalake's own clients know neither fsspec's protocols nor
    its `storage_options`, so it reads this copy."""
    hint = store.find(f"{log}_last_checkpoint")
    first = f"{json.loads(hint.content())['version']:020}" if hint else ""
    for folder, least in ("", first), ("_sidecars/", ""):
        (copy / folder).mkdir()
        for name, file in store.list_folder(log + folder)[log + folder].known.items():
            if name >= least:
                (copy / folder / name).write_bytes(file.content())
