"""What to write in place of the tf.data names and arguments that Feedline does not have.

Each stays an `AttributeError` or a `TypeError`, so `hasattr` is false and nothing is exported.
"""

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _by_name(advice: dict[str, str]) -> dict[str, str]:
    """A key may list several names that have the same advice."""
    return {name: text for names, text in advice.items() for name in names.split()}


_ON_THE_MODULE = (
    "choose_from_datasets counter from_generator from_tensor_slices from_tensors list_files range "
    "sample_from_datasets zip"
)
_ON_A_DATASET = (
    "at bucket_by_sequence_length cardinality get_single_element group_by_window ignore_errors "
    "rejection_resample scan take_while unbatch unique"
)
_OPTIONS = "set threads and memory in `with fl.options(...):`; the order needs no option"

# The methods of `tf.data.Dataset`.
_METHODS = {name: f"write fl.{name}(...)" for name in _ON_THE_MODULE.split()} | _by_name(
    {
        "class_names classes": (
            "fl.image_classes(root) gives an image folder's classes, which are in sorted order"
        ),
        "fingerprint": "ds.cache(path) notices a changed pipeline, and so does load_state_dict",
        "load": "read what ds.write_parquet(prefix) wrote with fl.read_parquet(prefix)",
        "options with_options": _OPTIONS,
        "random": (
            "write fl.counter().map_batches("
            "lambda _, seed: fl.RowRandom(seed).integers(2**32), seed=0)"
        ),
        "save": "write ds.write_parquet(prefix) or ds.write_tfrecord(prefix)",
        "snapshot": "write ds.cache(path)",
        "sparse_batch": "there are no sparse tensors; write ds.ragged_batch(n)",
        "make_initializable_iterator make_one_shot_iterator": "write iter(ds), or a for loop",
        "output_shapes output_types": "write ds.element_spec",
    }
)

# The names in `tf`, `tf.data`, `tf.data.experimental`, `tf.io` and `tf.train`.
_NAMES = {name: f"it is a method: write ds.{name}(...)" for name in _ON_A_DATASET.split()}
_NAMES |= {name: _METHODS[name] for name in ("load", "save", "snapshot")} | _by_name(
    {
        "experimental": "leave out `experimental.`, as in fl.counter and fl.sample_from_datasets",
        "io": "leave out `io.`, as in fl.decode_csv, fl.parse_example and fl.TFRecordWriter",
        "train": "write fl.serialize_example(dict) for an Example, and state_dict() to checkpoint",
        "image": "write ds.decode_image(field, size), which also crops and flips",
        "lookup": "write fl.Vocabulary",
        "estimator": "write fl.Estimator",
        # Sources
        "TextLineDataset": "write fl.read_text(files)",
        "TFRecordDataset": "write fl.read_records(files), or fl.read_tfrecord(files) to parse too",
        "FixedLengthRecordDataset": "write fl.read_fixed_length(files, record_bytes)",
        "CsvDataset": "write fl.read_csv(files).as_tuple()",
        "make_csv_dataset": "write fl.read_csv(files).shuffle(10_000).batch(n)",
        "make_batched_features_dataset": "write fl.read_tfrecord(files, features).batch(n)",
        "image_dataset_from_directory": "write fl.read_image_folder(root).decode_image('image')",
        "timeseries_dataset_from_array": (
            "write fl.from_tensor_slices(data).window(size, shift=1, drop_remainder=True)"
        ),
        "SqlDataset": "give the query's result to fl.from_arrow, or its rows to fl.from_generator",
        "Counter": "write fl.counter()",
        "RandomDataset": _METHODS["random"],
        "from_list": "write fl.from_indexable(elements)",
        "read_file": "write fl.read_files(files), or Path(name).read_bytes() in a map",
        "gfile match_filenames_once matching_files": "write fl.list_files(pattern)",
        # Operators
        "assert_cardinality": "call ds.count() once, and len(ds) then works",
        "copy_to_device prefetch_to_device": "write ds.to_torch(device=...) or ds.to_jax()",
        "dense_to_ragged_batch dense_to_sparse_batch": "write ds.ragged_batch(n)",
        "distributed_save": _METHODS["save"],
        "enumerate_dataset": "write ds.enumerate()",
        "group_by_reducer Reducer": "fold the elements into a dict with ds.reduce({}, fn)",
        "map_and_batch": "write ds.map(fn).batch(n)",
        "pad_to_cardinality": "write ds.concatenate(fl.from_tensors(padding).repeat()).take(n)",
        "parallel_interleave": "write ds.interleave(fn, cycle_length)",
        "shuffle_and_repeat": "write ds.shuffle(n).repeat()",
        "DatasetInitializer index_table_from_dataset table_from_dataset": "write fl.Vocabulary",
        "service ServiceOptions": "write fl.Loader(ds, workers=n), or ds.map(fn, backend='ray')",
        # Records
        "FixedLenFeature": "write fl.FixedLen(shape, dtype, default)",
        "FixedLenSequenceFeature": "write fl.FixedLen(shape, dtype, sequence=True)",
        "RaggedFeature SparseFeature VarLenFeature": "write fl.VarLen(dtype)",
        "parse_example_dataset parse_single_example": "write fl.parse_example(record, features)",
        "parse_sequence_example parse_single_sequence_example": (
            "write fl.parse_example(record, features), with sequence=True on the feature lists"
        ),
        "BytesList Example Feature Features FloatList Int64List SequenceExample": (
            "write fl.serialize_example({'name': value})"
        ),
        "TFRecordOptions": "write fl.TFRecordWriter(path, 'gzip')",
        "decode_and_crop_jpeg decode_bmp decode_gif decode_image decode_jpeg decode_png "
        "decode_webp": "it is a step of the pipeline: write ds.decode_image(field)",
        # Types and settings
        "RaggedTensor SparseTensor ragged": "write fl.Ragged",
        "DatasetSpec IteratorSpec TensorSpec get_structure": (
            "types need no declaring, and ds.element_spec shows them"
        ),
        "Iterator NumpyIterator": "write fl.DatasetIterator",
        "Optional get_next_as_optional": "write next(iterator, None)",
        "Checkpoint make_saveable_from_iterator": "save iterator.state_dict() as JSON",
        "INFINITE_CARDINALITY": "ds.cardinality() gives -1 for it",
        "UNKNOWN_CARDINALITY": "ds.cardinality() gives -2 for it",
        "AutotuneAlgorithm AutotuneOptions OptimizationOptions Options ThreadingOptions": _OPTIONS,
        "ExternalStatePolicy": "leave it out; a saved position never holds a function's own state",
        "from_variant to_variant": "pickle the dataset",
        "get_model_proto": "write ds.profile()",
        "AutoShardPolicy DistributeOptions SHARD_HINT": "write ds.distribute() or fl.Loader(ds)",
        "enable_debug_mode numpy_function py_function": (
            "leave it out: a function in ds.map is ordinary Python"
        ),
        "float16 float32 float64 int8 int16 int32 int64 uint8 uint16": "write np.{name}",
        "string": "write str for text, or bytes",
    }
)

_ARGUMENTS = _by_name(
    {
        "name": "leave it out; steps have no names",
        "deterministic sloppy synchronous": "leave it out; the order is always kept",
        "num_parallel_calls use_unbounded_threadpool": "leave it out; only map needs a number",
        "output_shapes output_signature output_types": "leave it out; the elements show the types",
        "log_warning": "leave it out; the first few errors always get a warning",
        "row_splits_dtype": "leave it out; a Ragged's offsets are int64",
        "rerandomize_each_iteration": "leave it out; ds.iterator(epoch) repeats an epoch's draws",
        "datasets file_pattern filenames": "pass it as the first argument, without a keyword",
        # Readers
        "compression_type": "leave it out; compression is recognised by content",
        "buffer_size num_rows_for_inference prefetch_buffer_size": "leave it out",
        "num_parallel_reads": "write cycle_length= for the same order; reading is always parallel",
        "footer_bytes": "footers are not supported; cut them off the files",
        "on_error": "call .ignore_errors() on the dataset, after the step that can fail",
        "ignore_errors": "write on_error='skip'",
        "batch_size": "call .batch(n) on the dataset",
        "num_epochs": "call .repeat(n) on the dataset",
        "shuffle shuffle_buffer_size shuffle_seed": "call .shuffle(n, seed) on the dataset",
        "label_name": "call .map_batches(lambda row: (row, row.pop('label'))) on the dataset",
        "column_defaults record_defaults": "write defaults=, and dtype= for the types",
        "column_names": "write names=",
        "exclude_cols select_cols select_columns": "write columns=, with those to read",
        "field_delim": "write delimiter=",
        "na_value": "write na_values=",
        "use_quote_delim": "write quote=None to make quotes plain text",
    }
)


def _no_attribute(owner: str, name: str, advice: dict[str, str]) -> AttributeError:
    remedy = f"; {advice[name].replace('{name}', name)}" if name in advice else ""
    return AttributeError(f"{owner} has no attribute {name!r}{remedy}")


def no_such_name(name: str) -> AttributeError:
    """The error for `fl.name`."""
    return _no_attribute("module 'feedline'", name, _NAMES)


def no_such_method(name: str) -> AttributeError:
    """The error for `ds.name` and `fl.Dataset.name`."""
    return _no_attribute("Dataset", name, _METHODS)


def no_such_argument(callee: str, name: str) -> TypeError:
    remedy = f"; {_ARGUMENTS[name]}" if name in _ARGUMENTS else ""
    return TypeError(f"{callee} got an unexpected keyword argument {name!r}{remedy}")


def explains_arguments(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Adds what to write instead when `fn` is called with one of tf.data's other keywords."""
    refusal = re.compile(rf"{re.escape(fn.__qualname__)}\(\) got an unexpected keyword .*?'(\w+)'")

    @functools.wraps(fn)
    def explained(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return fn(*args, **kwargs)
        except TypeError as error:
            if (found := refusal.match(str(error))) and found[1] in _ARGUMENTS:
                raise no_such_argument(f"{fn.__name__}()", found[1]) from None
            raise

    return explained
