"""What a Delta or Iceberg table holds now."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedline.errors import DataError

# The keys in a field's metadata by which a file's column is found. Without them, its name is used.
FIELD_ID, STORED_NAME = b"PARQUET:field_id", b"delta.columnMapping.physicalName"


@dataclass(frozen=True, eq=False)
class Table:
    """A table's latest version, as its own library describes it."""

    kind: str  # "Delta" or "Iceberg"
    path: str
    schema: Any  # Arrow's, with every column
    partition_columns: tuple[str, ...]  # those that no file stores
    # By each live file's location: the values of columns that it lacks. The rest of those are null.
    files: Mapping[str, Mapping[str, Any]]
    # By location too: the partition values that `where=` gets, as Arrow's or NumPy's scalars.
    partitions: Mapping[str, Mapping[str, Any]]
    way_round: str  # how to read the table where Feedline cannot

    def provenance(self) -> Any:
        return self.schema.serialize().to_pybytes(), repr(sorted(self.files.items()))

    def refusal(self, cause: str) -> DataError:
        return DataError(f"this {self.kind} table {cause}; {self.way_round}", self.path)
