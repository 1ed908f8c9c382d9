"""tf.data at its fastest: what the workloads' peers have in common."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.tables import BUFFER, CYCLE


def tuned(
    files: list[str],
    read: Callable[[Any], Any],
    parse: Callable[[Any], Any],
    size: int,
) -> Callable[[], Iterator[Any]]:
    """Parses whole windows of raw records, permutes each, and cuts batches from it in NumPy.

    Autotuning is off, as its accounting costs more than it gains, and order is given up. Its
    windows of 10,000 rows mix less than Feedline's, and less than tf.data's own shuffle. Files are
    interleaved 2,000 records at a time, which is up to twice as fast as one at a time.
    """
    import tensorflow as tf

    def parse_and_permute(raw: Any) -> Any:
        order = tf.random.shuffle(tf.range(tf.shape(raw)[0]))
        return tf.nest.map_structure(lambda column: tf.gather(column, order), parse(raw))

    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_tensor_slices(files)
    dataset = dataset.interleave(
        lambda file: read(file).batch(BUFFER // CYCLE),
        CYCLE,
        num_parallel_calls=2,
        deterministic=False,
    ).rebatch(BUFFER)
    dataset = dataset.map(parse_and_permute, num_parallel_calls=2, deterministic=False)
    dataset = dataset.prefetch(2).with_options(options)

    def batches() -> Iterator[Any]:
        for window in dataset.as_numpy_iterator():
            for start in range(0, len(window["y"]), size):
                yield {name: column[start : start + size] for name, column in window.items()}

    return batches
