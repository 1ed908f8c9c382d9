"""`Dataset`: the chained methods and their documentation. The work is in `ops` and `formats`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

from feedline.core.discarded import must_use
from feedline.core.errors import function, one_of, whole
from feedline.core.iterator import DatasetIterator
from feedline.core.plan import INFINITE, EpochCounter, Op
from feedline.core.spec import element_spec, summarize
from feedline.formats.cachefile import DiskKeeper
from feedline.formats.files import Path
from feedline.formats.store import StorageOptions
from feedline.formats.tfrecord.encoding import ExampleEncoder
from feedline.formats.writing import Encoder, Writer
from feedline.ops import (
    batching,
    bucketing,
    caching,
    collate,
    combining,
    distributing,
    fields,
    mapping,
    nested,
    packing,
    positions,
    shuffling,
    splitting,
)
from feedline.ops.bucketing import Length
from feedline.ops.calls import AUTOTUNE, Backend
from feedline.ops.fields import Choice
from feedline.ops.launcher import rank_and_world
from feedline.ops.prefetch import Prefetch
from feedline.ops.processes import process_workers

if TYPE_CHECKING:
    from feedline.profiling import Profile

Result = TypeVar("Result")
Function = Callable[..., Any]
Where = Literal["threads", "processes", "ray"]
Names = Sequence[str] | str | None


class Dataset:
    """An immutable, picklable description of a sequence of elements. Iterating it does the work.

    Get one from a source such as `fl.read_csv`. An element is an array or a scalar, or tuples and
    dicts of them. A function that is given a tuple element gets its parts as separate arguments.
    """

    def __init__(self, plan: Op) -> None:
        if not isinstance(plan, Op):
            raise TypeError("make a dataset with a source, such as fl.from_tensor_slices(data)")
        distributing.check_equal_steps(plan)
        self._plan = plan

    # Reading

    def __iter__(self) -> DatasetIterator:
        return DatasetIterator(self._plan)

    def iterator(self, epoch: int | None = None) -> DatasetIterator:
        """A pass that can be saved and resumed.

        Args:
            epoch: The epoch to give. By default the next one, as a `for` loop does.
        """
        return DatasetIterator(self._plan, None if epoch is None else whole("epoch", epoch, 0))

    @property
    def element_spec(self) -> Any:
        """The `shape` and `dtype` of each field, as the first elements of epoch 0 show them."""
        return element_spec(self._plan)

    def cardinality(self) -> int:
        """The number of elements if it is known without reading them; -1 if endless, else -2."""
        return self._plan.cardinality()

    def __len__(self) -> int:
        if (count := self.cardinality()) < 0:
            kind = (
                "endless"
                if count == INFINITE
                else "of unknown length; count with sum(1 for _ in ds)"
            )
            raise TypeError(f"this dataset is {kind}")
        return count

    def __bool__(self) -> bool:
        return True

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a Dataset is not an array; loop over its batches with `for x, y in ds.batch(32)`, "
            "or give it to fl.Estimator"
        )

    def __repr__(self) -> str:
        return summarize(self._plan)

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

    # Functions

    @must_use
    def map(
        self,
        map_func: Function,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        *,
        seed: int | None = None,
        backend: Where = "threads",
    ) -> Dataset:
        """Calls a function on each element. For single rows, `map_batches` is much faster.

        Args:
            map_func: Ordinary Python. Its results must all have one structure and type.
            num_parallel_calls: Calls to run at once; `fl.AUTOTUNE` for one on each core. By default
                the function runs on the thread that iterates.
            deterministic: Accepted for tf.data programs. The order is always kept.
            seed: If given, the function also gets `seed=`, an integer drawn from this seed, the
                epoch and the row's origin.
            backend: "processes" for a function that holds the GIL, or "ray" for a Ray cluster.
        """
        return self._mapped(mapping.Map, map_func, num_parallel_calls, seed, backend)

    @must_use
    def map_batches(
        self,
        map_func: Function,
        num_parallel_calls: int | None = None,
        *,
        seed: int | None = None,
        backend: Where = "threads",
    ) -> Dataset:
        """Calls a function on any number of elements at once, stacked on a new first axis.

        The function must treat them independently and return as many results. If it raises, it is
        called again on parts of the batch to find the row at fault. The arguments are those of
        `map`; with `seed`, the function gets an array with a seed for each row.
        """
        return self._mapped(mapping.MapBatches, map_func, num_parallel_calls, seed, backend)

    def _mapped(
        self,
        kind: type[mapping.Map],
        fn: Function,
        workers: int | None,
        seed: int | None,
        where: Where,
    ) -> Dataset:
        one_of("backend", where, "threads", "processes", "ray")
        backend: Backend | None = process_workers if where == "processes" else None
        if where == "ray":
            from feedline.integrations.ray import ray_workers

            backend = ray_workers
        if workers not in (None, AUTOTUNE):
            workers = whole("num_parallel_calls", workers, 1)
        seed, counter = (None, None) if seed is None else (whole("seed", seed), EpochCounter())
        return Dataset(kind(self._plan, function(fn), seed, workers, backend, counter))

    @must_use
    def filter(self, predicate: Function) -> Dataset:
        """Keeps the elements for which `predicate` is true."""
        return Dataset(mapping.Filter(self._plan, function(predicate)))

    @must_use
    def filter_batches(self, predicate: Function) -> Dataset:
        """Like `filter`, with elements stacked as for `map_batches` and one bool for each."""
        return Dataset(mapping.FilterBatches(self._plan, function(predicate)))

    @must_use
    def take_while(self, predicate: Function) -> Dataset:
        """Ends before the first element for which `predicate` is false."""
        return Dataset(mapping.TakeWhile(self._plan, function(predicate)))

    @must_use
    def flat_map(self, map_func: Callable[..., Dataset]) -> Dataset:
        """Makes a dataset of each element, and gives their elements one dataset after another."""
        return Dataset(nested.FlatMap(self._plan, function(map_func)))

    @must_use
    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """Makes a dataset of each element, and takes from several of them in turn.

        Args:
            map_func: Returns a dataset.
            cycle_length: How many are open at once. The default is 16 on every machine.
            block_length: How many elements each gives in its turn. The default is 1.
            num_parallel_calls: Accepted for tf.data programs. Files are always read in parallel.
            deterministic: Accepted for tf.data programs. The order is always kept.
        """
        cycle = 16 if cycle_length in (None, AUTOTUNE) else whole("cycle_length", cycle_length, 1)
        block = 1 if block_length is None else whole("block_length", block_length, 1)
        return Dataset(nested.Interleave(self._plan, function(map_func), cycle, block))

    # Fields

    @must_use
    def select(self, *names: str, **choices: Choice) -> Dataset:
        """Keeps, renames and stacks fields: `select("a", b="old", x=["c", "d"], z=slice(0, 8))`.

        A field is chosen by name, or by its position in the first element. A list or slice stacks
        its fields into a vector, which is float32 if any of them is a float; an integer that would
        be rounded is an error.
        """
        if (not names and not choices) or not all(isinstance(name, str) for name in names):
            raise TypeError("select takes names, as in select('a', 'b') or select(x=['a', 'b'])")
        return Dataset(fields.Select(self._plan, {name: name for name in names} | choices))

    @must_use
    def as_tuple(self, *choices: Choice) -> Dataset:
        """Turns dicts into tuples of the fields chosen as in `select`; by default, of all."""
        return Dataset(fields.AsTuple(self._plan, choices))

    @must_use
    def with_origin(self) -> Dataset:
        """Gives `(origin, element)`, with `origin["file"]` and the zero-based `origin["row"]`.

        After batching, both are shaped like the batch.
        """
        return Dataset(fields.WithOrigin(self._plan))

    @must_use
    def enumerate(self, start: int = 0) -> Dataset:
        """Gives `(number, element)`."""
        return Dataset(positions.Enumerate(self._plan, whole("start", start)))

    # Order

    @must_use
    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = 0,
        reshuffle_each_iteration: bool = True,
    ) -> Dataset:
        """Shuffles, differently in each epoch and the same in each run.

        Args:
            buffer_size: Mixes as far as tf.data's buffer of this size, by permuting windows 3.5
                times as long. Without it, the whole input is shuffled uniformly, on disk where it
                exceeds `memory_limit`.
            seed: Chooses the order. None is the same as 0.
            reshuffle_each_iteration: If false, every epoch has the same order.
        """
        size = None if buffer_size is None else whole("buffer_size", buffer_size, 1)
        if size is None and self._plan.endless:
            raise ValueError("an endless dataset cannot be shuffled whole; shuffle before repeat()")
        op = shuffling.Shuffle(
            self._plan, size, whole("seed", seed or 0), bool(reshuffle_each_iteration)
        )
        return Dataset(distributing.push_down(op))

    @must_use
    def repeat(self, count: int | None = None) -> Dataset:
        """Gives `count` passes, or endless ones. A shuffle before it reshuffles in each."""
        return Dataset(
            positions.Repeat(self._plan, None if count in (None, -1) else whole("count", count, 0))
        )

    @must_use
    def take(self, count: int) -> Dataset:
        """The first `count` elements; all of them for -1."""
        splitting.note_cut(self._plan, "take", whole("count", count, -1))
        return self if count == -1 else Dataset(positions.Take(self._plan, int(count)))

    @must_use
    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements; none for -1."""
        splitting.note_cut(self._plan, "skip", whole("count", count, -1))
        return self.take(0) if count == -1 else Dataset(positions.Skip(self._plan, int(count)))

    @must_use
    def shard(self, num_shards: int, index: int) -> Dataset:
        """Every `num_shards`th element from `index` on. Unlike `distribute`, it reads all."""
        if whole("index", index, 0) >= whole("num_shards", num_shards, 1):
            raise ValueError(f"index must be less than num_shards, {num_shards}, not {index}")
        return Dataset(positions.Shard(self._plan, int(num_shards), int(index)))

    @must_use
    def split(self, fractions: Sequence[float], seed: int = 0) -> tuple[Dataset, ...]:
        """Disjoint datasets with about these shares of the rows, which must add up to 1.

        A row's part depends only on the seed, its file's name and its row number. So it is the same
        in every epoch and run, also after a shuffle, provided that batching comes later. A part can
        be split again.
        """
        return tuple(map(Dataset, splitting.split(self._plan, fractions, whole("seed", seed))))

    @must_use
    def concatenate(self, dataset: Dataset) -> Dataset:
        """This dataset's elements, then the other's."""
        return Dataset(combining.Concatenate((self._plan, plan_of(dataset))))

    @must_use
    def distribute(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["drop", "keep"] = "drop",
    ) -> Dataset:
        """This rank's share of the rows. It reads little else. Call it before `batch`.

        Args:
            rank: By default from torchrun, JAX or Ray Train, and 0 without a launcher.
            world_size: The number of ranks, found in the same way.
            remainder: "drop" gives every rank the same number of rows, leaving out fewer than
                `world_size`, and other ones in each epoch. "keep" gives each row exactly once.
        """
        if rank is None and world_size is None:
            rank, world_size = rank_and_world()
        rank, world_size = whole("rank", rank, 0), whole("world_size", world_size, 1)
        return Dataset(distributing.distribute(self._plan, rank, world_size, remainder))

    # Batches

    @must_use
    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """Stacks `batch_size` elements of equal shape. The last batch may be short."""
        return self._batched(batching.Batch, batch_size, drop_remainder, collate.dense)

    @must_use
    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        *,
        mask: bool = False,
    ) -> Dataset:
        """Stacks elements after padding them at the end.

        Args:
            batch_size: Elements in a batch.
            padded_shapes: A length or shape to pad to, for all fields or nested like an element.
                Where it is None or left out, the batch's longest decides. A longer row is an error.
            padding_values: The fill, for all fields or nested like an element. By default 0 or "".
            drop_remainder: Whether to leave out a short last batch.
            mask: Adds a bool array that is true at real items: `"name_mask"` beside a padded
                field of a dict, and elsewhere by turning the field into `(values, mask)`.
        """
        padded = collate.Padded(padded_shapes, padding_values, mask)
        return self._batched(batching.PaddedBatch, batch_size, drop_remainder, padded)

    @must_use
    def ragged_batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """Like `batch`, with a `Ragged` for each field whose length is not fixed by its source."""
        return self._batched(batching.RaggedBatch, batch_size, drop_remainder, collate.ragged)

    def _batched(
        self, kind: type[batching.Batch], size: int, drop: bool, how: collate.Collate
    ) -> Dataset:
        return Dataset(kind(self._plan, whole("batch_size", size, 1), bool(drop), how))

    @must_use
    def unbatch(self) -> Dataset:
        """Splits each element along its first axis."""
        return Dataset(batching.Unbatch(self._plan))

    @must_use
    def rebatch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """`unbatch().batch(batch_size, drop_remainder)`."""
        return self.unbatch().batch(batch_size, drop_remainder)

    @must_use
    def window(
        self, size: int, shift: int | None = None, stride: int = 1, drop_remainder: bool = False
    ) -> Dataset:
        """Sliding windows as arrays: window k holds elements `k * shift + j * stride`, j < `size`.

        `shift` is `size` by default. Short windows at the end come unless `drop_remainder`.
        """
        steps = whole("size", size, 1), whole("shift", size if shift is None else shift, 1)
        return Dataset(
            batching.Window(self._plan, *steps, whole("stride", stride, 1), bool(drop_remainder))
        )

    @must_use
    def bucket_by_sequence_length(
        self,
        element_length_func: Length,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        *,
        mask: bool = False,
    ) -> Dataset:
        """Padded batches of elements with similar lengths. A bucket gives a batch when it is full.

        Args:
            element_length_func: A function of an element. Faster: a field's name or position, or
                None for the longest field.
            bucket_boundaries: Rising lengths at which a new bucket begins.
            bucket_batch_sizes: One for each bucket, which is one more than there are boundaries.
            padded_shapes: As for `padded_batch`.
            padding_values: As for `padded_batch`.
            pad_to_bucket_boundary: Pads to one less than the bucket's upper boundary.
            no_padding: Gives `Ragged` batches.
            drop_remainder: Whether to leave out the short batches at the end.
            mask: As for `padded_batch`.
        """
        return Dataset(
            bucketing.BucketBySequenceLength(
                self._plan,
                element_length_func,
                tuple(whole("a boundary", boundary, 0) for boundary in bucket_boundaries),
                tuple(whole("a batch size", size, 1) for size in bucket_batch_sizes),
                bool(pad_to_bucket_boundary),
                bool(drop_remainder),
                None if no_padding else collate.Padded(padded_shapes, padding_values, mask),
            )
        )

    @must_use
    def batch_by_tokens(
        self,
        max_tokens: int,
        *,
        length: Length = None,
        padding_values: Any = None,
        mask: bool = False,
    ) -> Dataset:
        """Padded batches of consecutive elements, with at most `max_tokens` cells in each.

        `length` is as in `bucket_by_sequence_length`, and the rest as in `padded_batch`.
        """
        padded = collate.Padded(None, padding_values, mask)
        return Dataset(
            bucketing.BatchByTokens(self._plan, whole("max_tokens", max_tokens, 1), length, padded)
        )

    @must_use
    def pack(self, length: int, *, split: bool = False, padding_values: Any = None) -> Dataset:
        """Joins consecutive sequences into elements of exactly `length` items.

        An element's fields must be sequences of one length. A dict gains `segment_ids`, which count
        its sequences from 1 and are 0 at padding, and `positions` within each. Any other element
        becomes `(element, segment_ids, positions)`.

        Args:
            length: Items in each packed element.
            split: Cuts sequences to fill every element but the last. Otherwise a sequence that does
                not fit starts the next element, and one over `length` is an error.
            padding_values: As for `padded_batch`.
        """
        return Dataset(
            packing.Pack(self._plan, whole("length", length, 1), bool(split), padding_values)
        )

    # Speed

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
        keeper = (
            DiskKeeper(filename, self._plan, storage_options)
            if filename
            else caching.MemoryKeeper()
        )
        return Dataset(caching.Cache(self._plan, keeper))

    # Writing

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
        original order. Shards get their names only once all are complete.

        Args:
            prefix: `out/train` gives `out/train-00000-of-00020.tfrecord` and so on. With one shard,
                a name that already has the extension is used as it is.
            shards: The number of files.
            compression: None, "gzip" or "zlib".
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
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Like `write_tfrecord`, for Parquet. `compression` may also be "zstd", "gzip" or None."""
        from feedline.formats.parquet import ParquetEncoder

        return self._write(
            ParquetEncoder(), prefix, shards, compression, overwrite, names, storage_options
        )

    def write_csv(
        self,
        prefix: Path,
        shards: int = 1,
        compression: str | None = None,
        overwrite: bool = False,
        *,
        names: Names = None,
        escape_formulas: bool = False,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Like `write_tfrecord`, for UTF-8 CSV with a header. A vector `x` becomes `x_0`, `x_1`, ….

        `compression` is None or "gzip". `escape_formulas` puts `'` before text that starts with
        `=`, `+`, `-` or `@`, so that a spreadsheet shows it and does not run it.
        """
        from feedline.formats.csv.writing import CsvEncoder

        return self._write(
            CsvEncoder(escape_formulas),
            prefix,
            shards,
            compression,
            overwrite,
            names,
            storage_options,
        )

    def _write(self, encoder: Encoder, *arguments: Any) -> list[str]:
        return Writer(encoder, *arguments).write(batching.Rows(self._plan))

    # Frameworks

    def to_torch(self, *, device: Any = None, pin_memory: bool = False) -> Any:
        """A `torch.utils.data.IterableDataset` of tensors that share the arrays' memory.

        Args:
            device: Where to copy each element, ahead of its use.
            pin_memory: Whether to put the tensors in page-locked memory.
        """
        from feedline.integrations.torch import to_torch

        return to_torch(self._plan, device, pin_memory)

    def to_jax(self, *, sharding: Any = None, prefetch: int = 2) -> Any:
        """An iterable of JAX arrays, with `prefetch` elements on their way to the device.

        Args:
            sharding: A `jax.sharding.Sharding` or a device.
            prefetch: Elements to transfer ahead.
        """
        from feedline.integrations.jax import to_jax

        return to_jax(self._plan, sharding, prefetch)

    def to_tf(self) -> Any:
        """A `tf.data.Dataset` with the same elements."""
        from feedline.integrations.tensorflow import to_tf

        return to_tf(self._plan)

    def to_ray(self) -> Any:
        """A `ray.data.Dataset` of epoch 0's rows. Files are read by Ray's workers."""
        from feedline.integrations.ray import to_ray

        return to_ray(self._plan)


def plan_of(dataset: Any) -> Op:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"expected a Dataset, not {type(dataset).__name__}; see fl.from_tensor_slices"
        )
    return dataset._plan
