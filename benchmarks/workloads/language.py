"""Language-model data: text to packed batches, and shuffled windows of a token file."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Result, Round, Workload

LENGTH, BATCH, END = 1024, 32, 50256
WORDS = 1_500_000
TOKENS = 1 << 27
BARE, DATASETS, GRAIN = "The tokenizer alone", "Hugging Face datasets", "Grain"
NUMPY = "NumPy memory map"


def gpt2() -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))


# Text to packed batches. A document has about `size` words.


def _corpus(size: int, folder: Path) -> Path:
    return folder / f"corpus-{size}-{WORDS}.jsonl"


def _texts(path: Path) -> list[str]:
    return [json.loads(line)["text"] for line in path.read_bytes().splitlines()]


def prepare_corpus(size: int, folder: Path) -> float:
    tokenizer, path = gpt2(), _corpus(size, folder)
    if not path.exists():
        # Pieces of words, with the frequent ones first, drawn by Zipf's law.
        pieces = np.array([tokenizer.decode([n]) for n in range(256, 30_000)], object)
        random, chances = np.random.default_rng(0), 1 / np.arange(10, len(pieces) + 10)
        words = random.choice(pieces, WORDS, p=chances / chances.sum())
        cuts = np.sort(random.integers(WORDS, size=WORDS // size))
        lines = (json.dumps({"text": "".join(part)}) + "\n" for part in np.split(words, cuts))
        (draft := path.with_suffix(".draft")).write_text("".join(lines), "utf-8")
        draft.rename(path)
    return float(sum(sum(e.ids) + END for e in tokenizer.encode_batch_fast(_texts(path))))


def _rounds(tokens: int, batches: Callable[[], Iterable[Any]]) -> Callable[[bool], Round]:
    """A batch is an array of ids, with zeros for padding."""

    def run(check: bool) -> Round:
        return Round(tokens, sum(float(np.sum(ids, dtype=np.int64)) for ids in batches() if check))

    return run


def feedline_packs(size: int, folder: Path) -> Any:
    documents = fl.read_jsonl(_corpus(size, folder)).tokenize(gpt2(), eos=END)
    packs = documents.pack(LENGTH, split=True).batch(BATCH).for_causal_lm()
    return _rounds(WORDS, lambda: (batch["input_ids"] for batch in packs))


def bare(size: int, folder: Path) -> Any:
    """Its fastest call, on texts that are in memory already. It packs nothing."""
    tokenizer, texts = gpt2(), _texts(_corpus(size, folder))

    def run(check: bool) -> Round:
        total, step = 0, 250_000 // size
        for first in range(0, len(texts), step):
            rows = [e.ids for e in tokenizer.encode_batch_fast(texts[first : first + step])]
            total += sum(sum(ids) + END for ids in rows) if check else 0
        return Round(WORDS, total)

    return run


def _packer() -> Callable[[list[str]], Any]:
    """The usual recipe: tokenize many texts, join their ids and cut them into rows."""
    tokenizer = gpt2()

    def packs(texts: list[str]) -> Any:
        rows = ([*encoding.ids, END] for encoding in tokenizer.encode_batch_fast(texts))
        ids = np.fromiter(chain.from_iterable(rows), np.int64)
        return np.pad(ids, (0, -len(ids) % LENGTH)).reshape(-1, LENGTH)

    return packs


def datasets_streaming(size: int, folder: Path) -> Any:
    import datasets

    packs, path = _packer(), str(_corpus(size, folder))

    def batches() -> Iterator[Any]:
        rows = datasets.IterableDataset.from_json(path).with_format("numpy")
        rows = rows.map(
            lambda batch: {"input_ids": packs(batch["text"].tolist())},
            batched=True,
            batch_size=250_000 // size,
            remove_columns=["text"],
        )
        return (batch["input_ids"] for batch in rows.iter(BATCH))

    return _rounds(WORDS, batches)


def grain_packs(size: int, folder: Path) -> Any:
    """Grain reads no JSON Lines, so it is given the file's lines in memory."""
    import grain

    packs, lines = _packer(), _corpus(size, folder).read_bytes().splitlines()

    def batches() -> Any:
        texts = grain.MapDataset.source(lines).map(lambda line: json.loads(line)["text"])
        groups = texts.batch(250_000 // size, batch_fn=list).map(packs)
        ahead = groups.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4))
        return grain.experimental.RebatchIterDataset(ahead, BATCH)

    return _rounds(WORDS, batches)


# Token files


def _token_file(folder: Path) -> Path:
    return folder / f"tokens-{TOKENS}.bin"


def prepare_tokens(folder: Path) -> float:
    if not (path := _token_file(folder)).exists():
        draft = path.with_suffix(".draft")
        np.random.default_rng(0).integers(END, size=TOKENS, dtype=np.uint16).tofile(draft)
        draft.rename(path)
    return float(np.memmap(path, np.uint16, "r").sum(dtype=np.int64))


def _windows(path: Path, length: int) -> Any:
    return fl.read_tokens(path, dtype="uint16", length=length).shuffle().batch(BATCH)


def feedline_windows(length: int, folder: Path) -> Any:
    batches = _windows(_token_file(folder), length)
    return _rounds(TOKENS, lambda: (batch["input_ids"] for batch in batches))


def numpy_windows(length: int, folder: Path) -> Any:
    def batches() -> Iterator[Any]:
        windows = np.asarray(np.memmap(_token_file(folder), np.uint16, "r")).reshape(-1, length)
        order = np.random.default_rng().permutation(len(windows))
        for first in range(0, len(order), BATCH):
            yield windows[order[first : first + BATCH]].astype(np.int32)

    return _rounds(TOKENS, batches)


def prepare_billion(folder: Path) -> None:
    """The file is sparse, since what its tokens are has no bearing on a seek."""
    with (folder / "billion.bin").open("ab") as file:
        file.truncate(2 * 10**9)


def feedline_seek(folder: Path) -> Any:
    def run(_: bool) -> Round:
        """From opening the file to holding the batch, for the slowest of some steps."""
        times = []
        for step in 0, 10_000, 30_000:
            began = time.perf_counter()
            loader = fl.Loader(_windows(folder / "billion.bin", LENGTH))
            loader.seek(step)
            next(iter(loader))
            times.append(time.perf_counter() - began)
        return Round(len(times), notes={"slowest seek, s": max(times)})

    return run


def seek_is_quick(results: dict[str, Result]) -> dict[str, bool]:
    seconds = results["Feedline"].notes["slowest seek, s"]
    return {f"any step of a billion tokens in under 1 s ({seconds:.2f} s)": seconds < 1}


_PACKERS = {
    "Feedline": feedline_packs,
    BARE: bare,
    DATASETS: datasets_streaming,
    GRAIN: grain_packs,
}

WORKLOADS = [
    *(
        Workload(
            name,
            partial(prepare_corpus, size),
            {peer: partial(contender, size) for peer, contender in _PACKERS.items()},
            {BARE: 0.9, DATASETS: 1, GRAIN: 1},
            unit="words",
            rounds=15,  # All spend nearly all their time in the tokenizer, so they differ little.
        )
        for name, size in [("tokenize", 600), ("tokenize-short", 30)]
    ),
    *(
        Workload(
            name,
            prepare_tokens,
            {"Feedline": partial(feedline_windows, length), NUMPY: partial(numpy_windows, length)},
            {NUMPY: 1},
            unit="tokens",
        )
        for name, length in [("token-windows", LENGTH), ("token-windows-long", 8192)]
    ),
    Workload(
        "token-seek", prepare_billion, {"Feedline": feedline_seek}, {}, "seeks", seek_is_quick, 3
    ),
]
