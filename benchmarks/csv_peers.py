"""Other loaders on the CSV workload, tuned so that none runs Python for each row.

Like the tuned tf.data, each moves whole windows of rows, permutes them, and leaves cutting batches
to NumPy. PyTorch and Grain have no CSV reader, so they are given PyArrow's. Hugging Face datasets
and Ray Data use their own, and are spared the interleaving of files.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks import ray_local
from benchmarks.harness import Contender, Round, consume
from benchmarks.tables import BUFFER, CYCLE, FEATURES, checksum, csv_files

BATCH, WORKERS, BYTES_PER_ROW = 1024, 2, 85
COLUMNS = dict.fromkeys([*FEATURES, "label"], pa.float32())


def matrix(table: Any) -> np.ndarray:
    return np.column_stack([table[name].to_numpy() for name in COLUMNS])


def pieces(file: str) -> Iterator[np.ndarray]:
    """A file's rows, in the amounts that it adds to a window."""
    from pyarrow import csv

    reading = csv.ReadOptions(use_threads=False, block_size=BUFFER // CYCLE * BYTES_PER_ROW)
    types = csv.ConvertOptions(column_types=COLUMNS)
    return map(matrix, csv.open_csv(file, reading, convert_options=types))


def shuffled(*parts: np.ndarray) -> np.ndarray:
    rows = np.concatenate(parts)
    return rows.take(np.random.default_rng().permutation(len(rows)), axis=0)


def rounds(windows: Callable[[], Iterable[np.ndarray]]) -> Callable[[bool], Round]:
    def batches() -> Iterator[dict[str, np.ndarray]]:
        for window in windows():
            x, y = window[:, :8].copy(), window[:, 8:].copy()
            for start in range(0, len(window), BATCH):
                yield {"x": x[start : start + BATCH], "y": y[start : start + BATCH]}

    return lambda check: consume(batches(), check, "y", checksum)


def pytorch(folder: Path) -> Callable[[bool], Round]:
    from torch.utils import data

    class Windows(data.IterableDataset):
        def __iter__(self) -> Iterator[np.ndarray]:
            files = csv_files(folder)[data.get_worker_info().id :: WORKERS]
            for first in range(0, len(files), CYCLE):
                for parts in zip_longest(*map(pieces, files[first : first + CYCLE])):
                    yield shuffled(*(part for part in parts if part is not None))

    loader = data.DataLoader(
        Windows(),
        batch_size=None,
        num_workers=WORKERS,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    return rounds(lambda: (window.numpy() for window in loader))


def grain(folder: Path) -> Callable[[bool], Round]:
    import grain

    class Pieces(grain.DatasetIterator):
        def __init__(self, file: str) -> None:
            super().__init__()
            self.pieces = pieces(file)

        def __next__(self) -> np.ndarray:
            return next(self.pieces)

        def get_state(self) -> dict[str, Any]:
            return {}  # It is spared keeping a position.

        def set_state(self, state: dict[str, Any]) -> None:
            raise NotImplementedError

    class File(grain.IterDataset):
        def __init__(self, file: str) -> None:
            super().__init__()
            self.file = file

        def __iter__(self) -> Pieces:
            return Pieces(self.file)

    files = [File(file) for file in csv_files(folder)]
    interleaved = grain.experimental.InterleaveIterDataset(files, cycle_length=CYCLE)
    dataset = interleaved.batch(CYCLE, batch_fn=lambda parts: shuffled(*parts))
    return rounds(lambda: dataset)


def hugging_face(folder: Path) -> Callable[[bool], Round]:
    import datasets

    dataset = datasets.load_dataset(
        "csv",
        data_files=csv_files(folder),
        split="train",
        streaming=True,
        features=datasets.Features.from_arrow_schema(pa.schema(COLUMNS)),
        chunksize=5 * BUFFER,
        na_filter=False,
        cache_dir=str(folder / "hugging-face"),
    ).with_format("arrow")
    return rounds(lambda: (shuffled(matrix(table)) for table in dataset.iter(BUFFER)))


def ray_data(folder: Path) -> Callable[[bool], Round]:
    ray_local.start()
    import ray.data
    from pyarrow import csv

    types = csv.ConvertOptions(column_types=COLUMNS)
    dataset = ray.data.read_csv(csv_files(folder), convert_options=types)

    def windows() -> Iterator[np.ndarray]:
        for table in dataset.iter_batches(batch_size=BUFFER, batch_format="pyarrow"):
            yield shuffled(matrix(table))

    return rounds(windows)


PEERS: dict[str, Contender] = {
    "PyTorch DataLoader": pytorch,
    "Grain": grain,
    "Hugging Face datasets": hugging_face,
    "Ray Data": ray_data,
}
