"""`Statistics`: means, variances and categories of a table, from one pass."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.arrow import to_arrow
from feedline.data.block import Block, join
from feedline.data.columns import Array, Column, Dense, Numbers, numpy_view, type_name, validity
from feedline.data.feed import Feed
from feedline.data.lists import densify, describe_type
from feedline.data.values import to_column
from feedline.engine.progress import progress, rows_in
from feedline.engine.run import Run
from feedline.errors import DataError, excerpt, name_list, no_field, whole
from feedline.ops.batch import Rows
from feedline.plan.node import plan_of
from feedline.storage.commit import write_atomically
from feedline.storage.listing import Path
from feedline.storage.locations import existing_file, store_for
from feedline.storage.store import StorageOptions

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset

FORMAT, VERSION = "feedline.statistics", 1
_ROWS = 4096  # summed at a time, so that rounding does not depend on the size of blocks


class _Moments(NamedTuple):
    rows: Any = 0  # each is shaped like one row of the field
    mean: Any = 0.0
    squares: Any = 0.0  # the sum of squared distances from the mean

    def including(self, values: Array) -> _Moments:
        """Chan's update, which stays exact where the mean dwarfs the spread."""
        added = (~np.isnan(values)).sum(axis=0)
        mean = np.nansum(values, axis=0) / np.maximum(added, 1)
        squares = np.nansum((values - mean) ** 2, axis=0)
        shift, weight = mean - self.mean, added / np.maximum(self.rows + added, 1)
        squares += self.squares + shift**2 * self.rows * weight
        return _Moments(self.rows + added, self.mean + shift * weight, squares)


@dataclass(frozen=True, eq=False)
class Statistics:
    """What `Statistics.fit(training_rows)` found. Apply it with `map_batches(stats.transform)`.

    Attributes:
        mean: For each numeric field, shaped like one row. Missing values are left out.
        variance: Likewise, of the population.
        categories: For each categorical field, its distinct values, sorted. Missing text is the
            category `""`.
    """

    mean: Mapping[str, Any]
    variance: Mapping[str, Any]
    categories: Mapping[str, list[Any]]
    _tables: dict[str, pa.Array] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        fields: Collection[str] | None = None,
        *,
        categorical: Collection[str] = (),
        max_categories: int = 10_000,
    ) -> Statistics:
        """Reads epoch 0 of a dataset of dict rows, batched or not.

        Args:
            dataset: The training split. Rows that are held out must not be in it.
            fields: The fields to fit; by default all.
            categorical: Integer fields to treat as categories, as text and bytes always are.
            max_categories: More distinct values than this in a field is an error.
        """
        plan, most = plan_of(dataset), whole("max_categories", max_categories, 1)
        if plan.endless:
            raise ValueError("this dataset is endless; fit it before repeat(), or use take(n)")
        moments: dict[str, _Moments] = {}
        distinct: dict[str, set[Any]] = {}
        with Run.start(plan) as run, progress("Fitting", rows_in(plan)) as bar:
            feed = Feed(bar.track(run.deliverable(run.execute(Rows(plan)))))
            while pieces := list(feed.pieces(_ROWS)):
                block = join(pieces)
                for name, column in _chosen(block, fields, name_list(categorical)).items():
                    if isinstance(column, Numbers) and name not in name_list(categorical):
                        values = _finite(run, block, name, column)
                        moments[name] = moments.get(name, _Moments()).including(values)
                    else:
                        distinct[name] = _with_distinct(distinct.get(name), name, column, most)
        if not moments and not distinct:
            raise ValueError("the dataset has no rows to fit")
        if empty := [name for name, found in moments.items() if not found.rows.all()]:
            raise DataError(f"field {empty[0]!r} is missing in every row; leave it out of fields=")
        return cls(
            {name: found.mean for name, found in moments.items()},
            {name: found.squares / found.rows for name, found in moments.items()},
            {name: sorted(values) for name, values in distinct.items()},
        )

    def transform(
        self, rows: Mapping[str, Any], *, missing: float = np.nan, one_hot: bool = False
    ) -> dict[str, Any]:
        """Scales numbers to mean 0 and variance 1, as float32, and turns categories into ids.

        An id is a position in `categories`, or their number for a value that was never seen. A
        constant field is only centred, and fields that were not fitted pass unchanged. To undo the
        scaling of a field `y`, compute `scaled * stats.variance["y"] ** 0.5 + stats.mean["y"]`.

        Args:
            rows: A dict of batches, or a single row.
            missing: What NaN becomes. 0 stands for the mean.
            one_hot: Gives a float32 vector in place of each id; all zeros for an unseen value.
        """
        if absent := [name for name in (*self.mean, *self.categories) if name not in rows]:
            raise KeyError(
                f"no field {absent[0]!r}; transform needs every field that was fitted, so to do "
                "without this one, leave it out of the fields= of Statistics.fit"
            )
        result = dict(rows)
        for name in self.mean:
            scaled = self._scaled(name, np.asarray(rows[name]))
            result[name] = np.where(np.isnan(scaled), missing, scaled).astype(np.float32)
        for name, known in self.categories.items():
            ids = self._ids(name, rows[name])
            result[name] = np.float32(ids[..., None] == np.arange(len(known))) if one_hot else ids
        return result

    def _scaled(self, name: str, values: Array) -> Any:
        mean, spread = self.mean[name], np.sqrt(self.variance[name])
        if values.dtype.kind not in "iufb" or values.shape[values.ndim - mean.ndim :] != mean.shape:
            raise TypeError(
                f"field {name!r} was fitted with numbers of shape {mean.shape} in each row, "
                f"and is now {type_name(values.dtype)} of shape {values.shape}"
            )
        constant = spread <= np.abs(mean) * 1e-14  # Rounding leaves a trace of variance.
        return (values - mean) / np.where(constant, 1, spread)

    def _ids(self, name: str, values: Any) -> Array:
        known = self.categories[name]
        array = np.array(values, object) if isinstance(values, str | bytes) else np.asarray(values)
        flat = to_arrow(to_column(array.reshape(-1)))
        if len(flat) and type(flat[0].as_py()) is not type(known[0]):
            raise TypeError(
                f"field {name!r} was fitted with values such as {excerpt(known[0])}, "
                f"and now holds {excerpt(flat[0].as_py())}; read it with the same dtype"
            )
        if name not in self._tables:
            self._tables[name] = to_arrow(to_column(known))
        ids = pc.index_in(flat, self._tables[name])
        found = np.where(validity(ids), numpy_view(ids, np.int32), len(known))
        return found.astype(np.int64).reshape(array.shape)

    def save(self, path: Path, *, storage_options: StorageOptions = None) -> None:
        """Writes a JSON file, all or nothing."""
        write_atomically(*store_for(path, storage_options), self._to_bytes())

    @classmethod
    def load(cls, path: Path, *, storage_options: StorageOptions = None) -> Statistics:
        """Reads what `save` wrote."""
        file = existing_file(path, storage_options)
        return cls._from_bytes(file.content(), file.path)

    def _to_bytes(self) -> bytes:
        fields: dict[str, Any] = {
            name: {"mean": mean.tolist(), "variance": self.variance[name].tolist()}
            for name, mean in self.mean.items()
        }
        for name, known in self.categories.items():
            binary = isinstance(known[0], bytes)
            fields[name] = {"hex": [v.hex() for v in known]} if binary else {"categories": known}
        return json.dumps({"format": FORMAT, "version": VERSION, "fields": fields}).encode()

    @classmethod
    def _from_bytes(cls, content: bytes, path: str | None = None) -> Statistics:
        try:
            saved = json.loads(content)
            if (saved["format"], saved["version"]) == (FORMAT, VERSION):
                return cls._from_fields(saved["fields"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError("this is not a whole file from Statistics.save", path) from error
        raise DataError(
            f"this is version {saved['version']} of {excerpt(saved['format'])}, and this Feedline "
            f"reads version {VERSION} of {FORMAT!r}; for a later version, upgrade Feedline",
            path,
        )

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Statistics:
        mean, variance, categories = {}, {}, {}
        for name, saved in fields.items():
            if "mean" in saved:
                mean[name], variance[name] = (np.float64(saved[k]) for k in ("mean", "variance"))
            elif "hex" in saved:
                categories[name] = list(map(bytes.fromhex, saved["hex"]))
            else:
                categories[name] = saved["categories"]
        return cls(mean, variance, categories)


def _chosen(
    block: Block, fields: Collection[str] | None, categorical: list[str]
) -> dict[str, Dense]:
    if not isinstance(block.data, dict):
        raise TypeError("Statistics needs dict rows; fit it before as_tuple")
    columns = {}
    for name in dict.fromkeys(name_list(block.data if fields is None else fields) + categorical):
        if name not in block.data:
            raise no_field(name, block.data)
        column = block.data[name]
        column = densify(column) if isinstance(column, Column) else column
        if not isinstance(column, Dense) or column.dtype.kind not in "iufbTO":
            raise TypeError(
                f"field {name!r} is not numbers or text of one shape; leave it out of fields="
            )
        columns[name] = column
    return columns


def _finite(run: Run, block: Block, name: str, column: Numbers) -> Array:
    values = column.stacked().astype(np.float64)
    if len(rows := np.isinf(values).nonzero()[0]):
        reason = f"field {name!r} is infinite; filter such rows out, or pass na_values="
        raise run.origins.error(reason, block, int(rows[0]))
    return values


def _with_distinct(seen: set[Any] | None, name: str, column: Dense, most: int) -> set[Any]:
    if column.dtype.kind == "f":
        raise TypeError(
            f"field {name!r} is {describe_type(column)}, and categories are integers or text; "
            "pass dtype= to the reader, and defaults= if it has missing values"
        )
    seen = (seen or set()).union(column.stacked().ravel().tolist())
    if len(seen) > most:
        raise ValueError(
            f"field {name!r} has over {most} distinct values; "
            "leave it out of fields=, or raise max_categories="
        )
    return seen
