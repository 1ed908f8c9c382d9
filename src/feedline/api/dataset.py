"""`Dataset`. Each family of its methods has a file beside this one."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from feedline.api.batches import BatchMethods
from feedline.api.discarded import must_use
from feedline.api.fields import FieldMethods
from feedline.api.frameworks import FrameworkMethods
from feedline.api.functions import FunctionMethods
from feedline.api.language import LanguageMethods
from feedline.api.looking import LookingMethods
from feedline.api.media import MediaMethods
from feedline.api.migration import explains_arguments, no_such_method
from feedline.api.order import OrderMethods
from feedline.api.stateful import StatefulMethods
from feedline.api.writers import WriterMethods
from feedline.engine.count import count
from feedline.engine.iterator import DatasetIterator
from feedline.engine.schema import element_spec, summarize
from feedline.errors import whole
from feedline.ops.cache import Cache, MemoryStore
from feedline.ops.cache_file import FileStore
from feedline.ops.call import AUTOTUNE
from feedline.ops.fields import check_choices, check_positions
from feedline.ops.prefetch import Prefetch
from feedline.plan.node import INFINITE, UNKNOWN, Node
from feedline.sharing.distribute import check_equal_steps
from feedline.storage.listing import Path
from feedline.storage.store import StorageOptions

if TYPE_CHECKING:
    from feedline.profiling import Profile

Result = TypeVar("Result")


class _DatasetType(ABCMeta):  # With plain `type`, no subclass could also have an abstract base.
    if not TYPE_CHECKING:

        def __getattr__(cls, name: str) -> NoReturn:
            raise no_such_method(name)


class Dataset(
    FunctionMethods,
    FieldMethods,
    LookingMethods,
    OrderMethods,
    StatefulMethods,
    BatchMethods,
    WriterMethods,
    FrameworkMethods,
    MediaMethods,
    LanguageMethods,
    metaclass=_DatasetType,
):
    """An immutable, picklable description of a sequence of elements. Iterating it does the work.

    Get one from a source such as `fl.read_csv`. An element is an array or a scalar, or tuples and
    dicts of them. A function that is given a tuple element gets its parts as separate arguments.
    """

    def __init__(self, plan: Node) -> None:
        if not isinstance(plan, Node):
            raise TypeError("make a dataset with a source, such as fl.from_tensor_slices(data)")
        check_equal_steps(plan)
        check_choices(plan)
        check_positions(plan)
        self._plan = plan

    @staticmethod
    def _wrap(plan: Node) -> Dataset:
        return Dataset(plan)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # A property raised an AttributeError. Let it show.
                return object.__getattribute__(self, name)
            raise no_such_method(name)

    def __iter__(self) -> DatasetIterator:
        return DatasetIterator(self._plan)

    def iterator(self, epoch: int | None = None) -> DatasetIterator:
        """A pass that can be saved and resumed.

        Args:
            epoch: The epoch to give. By default the next one, as a `for` loop does.
        """
        if epoch is None:
            return DatasetIterator(self._plan)
        return DatasetIterator(self._plan, whole("epoch", epoch, 0), named=True)

    def as_numpy_iterator(self) -> DatasetIterator:
        """`iter(self)`, for tf.data programs. Elements are always NumPy's, and text is `str`."""
        return iter(self)

    @explains_arguments
    def get_single_element(self) -> Any:
        """The element of a dataset that has exactly one."""
        with self.iterator() as elements:
            found = list(islice(elements, 2))
        if len(found) != 1:
            fault = "has several elements; for the first, call take(1)" if found else "is empty"
            raise ValueError(f"this dataset {fault}")
        return found[0]

    @property
    def element_spec(self) -> Any:
        """The `shape` and `dtype` of each field, as the first elements of epoch 0 show them."""
        return element_spec(self._plan)

    def cardinality(self) -> int:
        """The length, if footers, an index or `count` give it; -1 if endless, and else -2."""
        return self._plan.cardinality(look_up=True)

    def count(self) -> int:
        """The number of elements in epoch 0, by reading them if it must. `len` then knows it too,
        unless another epoch may have another number."""
        return count(self._plan)

    def __len__(self) -> int:
        length = self.cardinality()
        if length == INFINITE:
            raise TypeError("this dataset is endless")
        if length == UNKNOWN:
            raise TypeError("this dataset is of unknown length; ds.count() reads it to find out")
        return length

    def __bool__(self) -> bool:
        return True

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a Dataset is not an array; for Keras pass ds.to_keras(), or loop over its batches "
            "with `for x, y in ds.batch(32)`, or give it to fl.Estimator"
        )

    def __repr__(self) -> str:
        return summarize(self._plan)

    @explains_arguments
    def reduce(self, initial_state: Result, reduce_func: Callable[[Result, Any], Result]) -> Result:
        """Folds one pass into a value with `reduce_func(state, element)`."""
        with self.iterator() as elements:
            return reduce(reduce_func, elements, initial_state)

    def apply(self, transformation_func: Callable[[Dataset], Result]) -> Result:
        """`transformation_func(self)`, for use in a chain."""
        return transformation_func(self)

    def profile(self, elements: int | None = None, seconds: float | None = 10) -> Profile:
        """Runs epoch 0 and reports each stage's rows and time, the bottleneck, and what to change.

        Args:
            elements: Stop after this many elements.
            seconds: Stop after this long.
        """
        from feedline.profiling import profile

        return profile(self._plan, elements, seconds)

    @must_use
    def prefetch(self, buffer_size: int = AUTOTUNE) -> Dataset:
        """Runs the pipeline so far on its own thread, 2 to 8 blocks ahead. States stay exact."""
        return Dataset(Prefetch(self._plan, whole("buffer_size", buffer_size, AUTOTUNE)))

    @must_use
    def cache(self, filename: Path = "", *, storage_options: StorageOptions = None) -> Dataset:
        """Keeps the first complete pass, in memory or in `filename + ".feedline-cache"`.

        A pass that stops early keeps nothing. A file is written again when the data, a setting or a
        function before it has changed. Steps before the cache always run as epoch 0.
        """
        if self._plan.endless:
            raise ValueError("an endless dataset cannot be cached; call cache() before repeat()")
        store = FileStore(filename, self._plan, storage_options) if filename else MemoryStore()
        return Dataset(Cache(self._plan, store))
