"""An Iceberg table's files, partition values and schema, from PyIceberg."""

import io
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from feedline.errors import DataError
from feedline.storage.snapshot import STORED_NAME, Table
from feedline.storage.store import File, Store

try:
    from pyiceberg.io import FileIO, InputFile
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import DataScan
    from pyiceberg.transforms import IdentityTransform
except ImportError as error:
    raise ImportError("Iceberg tables need PyIceberg: pip install 'feedline[iceberg]'") from error

_UNITS: dict[str, Any] = {"year": "Y", "month": "M", "day": "D", "hour": "h"}


def iceberg_table(store: Store, root: str, latest: list[str]) -> Table:
    """`root` is the table's folder, and `latest` its metadata files of the highest version."""
    path = store.display(root) or "."
    if len(latest) > 1:
        raise DataError(
            "two commits claim this Iceberg table's latest version, and only its catalog knows "
            "which holds; read it as fl.from_arrow(catalog.load_table(name).scan().to_arrow())",
            path,
        )
    try:
        metadata = FromInputFile.table_metadata(_Input(store, latest[0]))
    except Exception as error:  # PyIceberg's errors have no common class.
        raise DataError(f"PyIceberg cannot open this Iceberg table: {error}", path) from error
    schema, folder = metadata.schema(), _Folder(store, root, metadata.location)
    mapped = {field.field_id: field.names for field in metadata.name_mapping() or ()}
    fields = [
        field.with_metadata(field.metadata | {STORED_NAME: names[0]})
        if (names := mapped.get(column.field_id))
        else field
        for field, column in zip(schema_to_pyarrow(schema), schema.fields)
    ]
    files: dict[str, dict[str, Any]] = {}
    partitions: dict[str, dict[str, Any]] = {}
    way_round = (
        "read it as fl.from_arrow(table.scan().to_arrow()), with table = "
        f"pyiceberg.table.StaticTable.from_metadata({store.display(latest[0])!r})"
    )
    table = Table("Iceberg", path, pa.schema(fields), (), files, partitions, way_round)
    names = {column.field_id: column.name for column in schema.fields}
    defaults = {column.name: column.initial_default for column in schema.fields}
    defaults = {name: value for name, value in defaults.items() if value is not None}
    specs = metadata.specs()
    for task in DataScan(metadata, folder).plan_files():
        if task.delete_files:
            raise table.refusal("has deleted rows that are still in its files")
        if task.file.file_format != "PARQUET":
            raise table.refusal("has files that are not Parquet")
        if (location := folder.location(task.file.file_path)) is None:
            raise table.refusal("has files outside its folder")
        spec = specs[task.file.spec_id]
        files[location] = defaults | {
            names[part.source_id]: task.file.partition[position]
            for position, part in enumerate(spec.fields)
            if isinstance(part.transform, IdentityTransform) and part.source_id in names
        }
        partitions[location] = {
            part.name: _partition_value(task.file.partition[position], part, schema)
            for position, part in enumerate(spec.fields)
            if part.source_id in names
        }
    return table


def _partition_value(value: Any, part: Any, schema: Any) -> Any:
    """Iceberg counts years, months, days and hours from 1970, as NumPy does."""
    if unit := _UNITS.get(str(part.transform)):
        return np.datetime64(value, unit)
    kind = part.transform.result_type(schema.find_type(part.source_id))
    return pa.scalar(value, schema_to_pyarrow(kind))


class _Folder(FileIO):
    """Has PyIceberg read through the user's store, from where the table lies now."""

    def __init__(self, store: Store, root: str, written_at: str) -> None:
        super().__init__()
        self._store, self._root = store, root
        self._written_at = f"{_without_scheme(written_at).rstrip('/')}/"

    def location(self, uri: str) -> str | None:
        """Where a file that the metadata names is, unless that is outside the table's folder."""
        if not (path := _without_scheme(uri)).startswith(self._written_at):
            return None
        return self._root + path[len(self._written_at) :].replace("/", self._store.separator)

    def new_input(self, location: str) -> InputFile:
        name = f"metadata{self._store.separator}{location.rpartition('/')[2]}"
        return _Input(self._store, self.location(location) or self._root + name)

    def new_output(self, location: Any) -> NoReturn:
        raise PermissionError("Feedline only reads Iceberg tables")

    delete = new_output


class _Input(InputFile):
    def __init__(self, store: Store, location: str) -> None:
        super().__init__(store.display(location))
        if not (file := store.find(location)):
            raise DataError("the Iceberg table names this file, which is missing", self.location)
        self._file: File = file

    def __len__(self) -> int:
        return self._file.size

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._file.content())


def _without_scheme(uri: str) -> str:
    """Writers spell one place as `file:/a`, `file:///a` or `/a`, and as `s3://b` or `s3a://b`."""
    return uri.split(":/", 1)[-1].lstrip("/")
