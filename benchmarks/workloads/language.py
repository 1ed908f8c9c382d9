"""Language-model data: text to packed batches, and shuffled windows of a token file."""

import json
import subprocess
import sys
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
WORDS, FAST_WORDS = 1_500_000, 15_000_000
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


# The same with `tokenizers` 1.x. Transformers needs 0.x, so 1.x is kept in the data folder.


def _fast_corpus(size: int, folder: Path) -> Path:
    return folder / f"words-{size}-{FAST_WORDS}.jsonl"


def prepare_fast(size: int, folder: Path) -> float:
    """About 100 MB of words that recur by Zipf's law, as that engine's cache expects of text."""
    if not (engine := folder / "tokenizers-1").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", engine]
        subprocess.run([*pip, "tokenizers>=1,<2"], check=True)
    tokenizer, path, random = gpt2(), _fast_corpus(size, folder), np.random.default_rng(0)
    pieces = [tokenizer.decode([n]) for n in range(256, END)]
    words = [piece for piece in pieces if piece[0] == " " and piece[1:].isalpha()]
    words += [word + ending for word in words for ending in ("ish", "s,")]  # of several tokens
    chances = 1 / np.arange(10, len(words) + 10)
    drawn = random.choice(len(words), FAST_WORDS, p=chances / chances.sum())
    cuts = np.sort(random.integers(FAST_WORDS, size=FAST_WORDS // size))
    if not path.exists():
        parts = np.split(np.array(words, object)[drawn], cuts)
        lines = (json.dumps({"text": "".join(part)}) + "\n" for part in parts)
        (draft := path.with_suffix(".draft")).write_text("".join(lines), "utf-8")
        draft.rename(path)
    sums = np.array([sum(encoding.ids) for encoding in tokenizer.encode_batch_fast(words)])
    return float(sums[drawn].sum() + END * (len(cuts) + 1))


def fast_gpt2(folder: Path) -> Any:
    sys.path.insert(0, str(folder / "tokenizers-1"))  # Each contender has a process of its own.
    return gpt2().compile()


def feedline_fast(loader: bool, size: int, folder: Path) -> Any:
    documents = fl.read_jsonl(_fast_corpus(size, folder)).tokenize(fast_gpt2(folder), eos=END)
    packs = documents.pack(LENGTH, split=True).batch(BATCH).for_causal_lm()
    batches = fl.Loader(packs, remainder="keep") if loader else packs
    return _rounds(FAST_WORDS, lambda: (batch["input_ids"] for batch in batches))


def bare_fast(size: int, folder: Path) -> Any:
    """Texts that are in memory already, to flat arrays. It packs nothing."""
    tokenizer, texts, step = fast_gpt2(folder), _texts(_fast_corpus(size, folder)), 250_000 // size

    def batches() -> Iterator[Any]:
        for first in range(0, len(texts), step):
            encodings = tokenizer.encode_batch(texts[first : first + step])
            yield np.concatenate([np.from_dlpack(encoding.ids_dlpack) for encoding in encodings])
        yield END * len(texts)

    return _rounds(FAST_WORDS, batches)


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
            partial(prepare_fast, size),
            {"Feedline": partial(feedline_fast, loader, size), BARE: partial(bare_fast, size)},
            {BARE: 0.5},
            unit="words",
        )
        for name, size, loader in [
            ("tokenize-fast", 450, False),
            ("tokenize-fast-loader", 450, True),
            ("tokenize-fast-short", 30, False),
        ]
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
