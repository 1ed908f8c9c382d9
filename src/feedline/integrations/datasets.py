"""A plan as an `IterableDataset` of Hugging Face's `datasets`.

Its public constructors tell a source nothing of the epoch, and resume by reading all rows again. So
this implements the interface that its own sources have.
"""

import json
from collections.abc import Iterator
from copy import copy
from itertools import islice
from typing import Any, Self

import datasets
import numpy as np
import pyarrow as pa
from datasets.iterable_dataset import _BaseExamplesIterable

from feedline.data.block import Block
from feedline.data.columns import Column, JsonValues, Strings
from feedline.data.lists import leaf_of
from feedline.data.ragged import Ragged
from feedline.data.structure import Nest, leaves, map_leaves, zip_rows
from feedline.engine.iterator import DatasetIterator
from feedline.engine.schema import sample
from feedline.plan.node import Node
from feedline.state.ranks import is_distributed
from feedline.versions import require

_ROWS_PER_STATE = 1024


def to_hf(plan: Node) -> Any:
    require("datasets")
    if is_distributed(plan):
        raise ValueError(
            "a trainer shares the rows of to_hf() among ranks itself; leave out distribute()"
        )
    first = None if plan.has("single_use") else sample(plan)
    features = None if first is None else datasets.Features(map_leaves(_feature, _named(first)))
    return datasets.IterableDataset(_Rows(plan, features), datasets.DatasetInfo(features=features))


def _named(block: Block) -> Nest:
    if not isinstance(block.data, dict):
        raise TypeError("to_hf takes rows that are dicts; name the parts first, with select or map")
    return {name: _with_messages(name, field) for name, field in block.data.items()}


def _with_messages(name: str, field: Nest) -> Nest:
    """Readers give a list of objects as a dict of lists, in which no trainer would see a chat."""
    if not isinstance(field, dict) or not all(column.rank for column in leaves(field)):
        return field
    if name != "tools" and not {"role", "from"} & field.keys():
        return field
    if name == "tools" or not all(getattr(part, "rank", 0) == 1 for part in field.values()):
        raise TypeError(
            f"the objects in field {name!r} are nested; read it with dtype={{{name!r}: 'json'}}"
        )
    chats = zip(*(map(_plain, column.rows()) for column in field.values()))
    return JsonValues.from_values(
        [dict(zip(field, turn)) for turn in zip(*chat, strict=True)] for chat in chats
    )


def _feature(column: Column) -> Any:
    leaf = leaf_of(column)
    if isinstance(leaf, JsonValues):
        feature = datasets.Json()
    elif isinstance(leaf, Strings):
        feature = datasets.Value("string" if leaf.is_text else "binary")
    else:
        schema = pa.schema({"value": pa.from_numpy_dtype(leaf.dtype)})
        feature = datasets.Features.from_arrow_schema(schema)["value"]
    for _ in range(column.rank):
        feature = datasets.List(feature)
    return feature


class _PythonRows(DatasetIterator):
    def _elements(self, block: Block) -> Iterator[Any]:
        return zip_rows(_named(block), len(block), lambda column: map(_plain, column.rows()))


def _plain(value: Any) -> Any:
    if isinstance(value, Ragged):
        return value.to_list()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


class _Rows(_BaseExamplesIterable):
    """The state is an iterator's, as text, and the rows that were given after it.

    `datasets` copies it without asking, so it must be up to date after every row.
    """

    sleep_on_threads_shutdown = False
    num_shards = 1
    is_typed = False
    features = None

    def __init__(self, plan: Node, features: Any) -> None:
        super().__init__()
        self._plan, self._epoch, self.features = plan, 0, features
        self.is_typed = features is not None

    def _init_state_dict(self) -> dict[str, Any]:
        self._state_dict: dict[str, Any] = {"position": None, "rows": 0}
        return self._state_dict

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        state = self._state_dict or self._init_state_dict()
        with _PythonRows(self._plan, self._epoch) as rows:
            if state["position"]:
                rows.load_state_dict(json.loads(state["position"]))
            for key, row in enumerate(islice(rows, state["rows"], None)):
                state["rows"] += 1
                if state["rows"] == _ROWS_PER_STATE:
                    state.update(position=json.dumps(rows.state_dict()), rows=0)
                yield key, row

    def shift_rngs(self, value: int) -> Self:
        """`datasets` calls this with the epoch, and then with the number of the one worker: 0."""
        shifted = copy(self)
        shifted._epoch += value
        return shifted

    def shuffle_data_sources(self, generator: Any) -> Self:
        return copy(self)

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        if index:
            raise ValueError("to_hf() has one shard; split it with split_dataset_by_node")
        return copy(self)

    def reshard_data_sources(self) -> Self:
        return copy(self)

    def __deepcopy__(self, memo: Any) -> Self:
        """A plan never changes, and may hold what cannot be copied."""
        other = copy(self)
        other._state_dict = copy(self._state_dict)
        return other
