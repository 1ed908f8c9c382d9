"""Language-model data: text to packed batches, and shuffled windows of a token file."""

import json
import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from benchmarks.harness import Round, Workload

LENGTH, BATCH, END = 1024, 32, 50256
WORDS = 15_000_000
TOKENS = 1 << 27
BARE = "The tokenizer alone"
NUMPY = "NumPy memory map"
ZEPHON = "Zephon"


def gpt2() -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))


# Text to packed batches. A document has about `size` words.
# The tokenizer is `tokenizers` 1.x, which is kept in the data folder since Transformers needs 0.x.


def _texts(path: Path) -> list[str]:
    return [json.loads(line)["text"] for line in path.read_bytes().splitlines()]


def _rounds(tokens: int, batches: Callable[[], Iterable[Any]]) -> Callable[[bool], Round]:
    """A batch is an array of ids, with zeros for padding."""

    def run(check: bool) -> Round:
        return Round(tokens, sum(float(np.sum(ids, dtype=np.int64)) for ids in batches() if check))

    return run


def _corpus(size: int, folder: Path) -> Path:
    return folder / f"words-{size}-{WORDS}.jsonl"


def _install(target: Path, *packages: str) -> None:
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
        subprocess.run([*pip, *packages], check=True)


def prepare_fast(size: int, folder: Path) -> float:
    """About 100 MB of words that recur by Zipf's law, as that engine's cache expects of text."""
    _install(folder / "tokenizers-1", "tokenizers>=1,<2")
    tokenizer, path, random = gpt2(), _corpus(size, folder), np.random.default_rng(0)
    pieces = [tokenizer.decode([n]) for n in range(256, END)]
    words = [piece for piece in pieces if piece[0] == " " and piece[1:].isalpha()]
    words += [word + ending for word in words for ending in ("ish", "s,")]  # of several tokens
    chances = 1 / np.arange(10, len(words) + 10)
    drawn = random.choice(len(words), WORDS, p=chances / chances.sum())
    cuts = np.sort(random.integers(WORDS, size=WORDS // size))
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
    documents = fl.read_jsonl(_corpus(size, folder)).tokenize(fast_gpt2(folder), eos=END)
    packs = documents.pack(LENGTH, split=True).batch(BATCH).for_causal_lm()
    batches = fl.Loader(packs, remainder="keep") if loader else packs
    return _rounds(WORDS, lambda: (batch["input_ids"] for batch in batches))


def bare_fast(size: int, folder: Path) -> Any:
    """Texts that are in memory already, to flat arrays. It packs nothing."""
    tokenizer, texts, step = fast_gpt2(folder), _texts(_corpus(size, folder)), 250_000 // size

    def batches() -> Iterator[Any]:
        for first in range(0, len(texts), step):
            encodings = tokenizer.encode_batch(texts[first : first + step])
            yield np.concatenate([np.from_dlpack(encoding.ids_dlpack) for encoding in encodings])
        yield END * len(texts)

    return _rounds(WORDS, batches)


# Zephon is quickest as two ranks that each run its "inline" runner, since no rows then pass between
# threads or processes. It reads a file from its start for each fetch, so it gets the documents in
# small files, with an index, and fetches one file at a time. It makes no labels.


def _shards(size: int, folder: Path) -> tuple[Path, int]:
    """Their folder, and the documents in each."""
    return _corpus(size, folder).with_suffix(""), 120_000 // size


def prepare_zephon(size: int, folder: Path) -> float:
    checksum, (shards, rows) = prepare_fast(size, folder), _shards(size, folder)
    _install(folder / "zephon", "zephon>=0.2,<0.3", "filelock", "msgpack", "tenacity", "wrapt")
    if not shards.exists():
        lines = _corpus(size, folder).read_bytes().splitlines(keepends=True)
        (draft := shards.with_suffix(".shards")).mkdir(exist_ok=True)
        for first in range(0, len(lines), rows):
            (draft / f"{first:08}.jsonl").write_bytes(b"".join(lines[first : first + rows]))
        index = [sys.executable, "-m", "zephon.build_index", "jsonl", draft.resolve()]
        subprocess.run(index, cwd=folder / "zephon", check=True, stdout=subprocess.DEVNULL)
        draft.rename(shards)
    return checksum


@cache
def _zephon_tokenizer(folder: Path) -> Callable[..., Any]:
    """The same engine on one thread, called as Transformers' tokenizers are. It gives arrays."""
    tokenizer = fast_gpt2(folder)
    sys.modules["tokenizers"].set_max_threads(1)

    def encode(texts: list[str], **_: Any) -> dict[str, Any]:
        encodings = tokenizer.encode_batch(texts)
        return {"input_ids": [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]}

    return encode


def _zephon_rank(rank: int, size: int, folder: Path, check: bool) -> float:
    sys.path.append(str(folder / "zephon"))
    from zephon import Dataset, Pipeline, StaticMixtureWorkSource

    shards, rows = _shards(size, folder)
    source = StaticMixtureWorkSource(
        [Dataset.from_path("words", str(shards))],
        {"words": 1.0},
        chunk_size=rows,
        shuffle_shards=False,
        exhausted_policy="redistribute",  # It reads each document once.
    )
    pipeline = (
        Pipeline(source)
        .fetch(parallelism=1, max_batch=rows)
        .tokenize(
            _zephon_tokenizer(folder),
            field="text",
            add_attention_mask=False,
            special_tokens="eos",
            eos_token_id=END,
            parallelism=1,
        )
        # With a limit on a pack's documents, it pads the packs that it would otherwise drop.
        .pack_flat(LENGTH, algorithm="wrap", max_sequences_per_bin=LENGTH, pad_token_id=0)
        .batch(BATCH, drop_last=False)
        .options(runner="inline", auto_validation="off", world_size=2, global_rank=rank)
        .options(aggregate_dir=str(folder / "zephon-states"))
    )
    batches = (batch.to_training(dtype=np.int64)["input_ids"] for batch in pipeline)
    return _rounds(WORDS, lambda: batches)(check).checksum or 0


def zephon(size: int, folder: Path) -> Any:
    """This process is rank 0, so the peak memory is that of one rank."""
    helper = multiprocessing.get_context("spawn").Pool(1)

    def run(check: bool) -> Round:
        other = helper.apply_async(_zephon_rank, (1, size, folder, check))
        return Round(WORDS, _zephon_rank(0, size, folder, check) + other.get())

    return run


def text_to_packs(
    name: str, size: int, loader: bool = False, with_zephon: bool = False
) -> Workload:
    contenders = {"Feedline": partial(feedline_fast, loader, size), BARE: partial(bare_fast, size)}
    prepare, targets = prepare_fast, {BARE: 0.5}
    if with_zephon:
        prepare, contenders[ZEPHON], targets[ZEPHON] = prepare_zephon, partial(zephon, size), 3
    return Workload(name, partial(prepare, size), contenders, targets, unit="words")


# Token files


def _token_file(folder: Path) -> Path:
    return folder / f"tokens-{TOKENS}.bin"


def prepare_tokens(folder: Path) -> float:
    if not (path := _token_file(folder)).exists():
        draft = path.with_suffix(".draft")
        np.random.default_rng(0).integers(END, size=TOKENS, dtype=np.uint16).tofile(draft)
        draft.rename(path)
    return float(np.memmap(path, np.uint16, "r").sum(dtype=np.int64))


def feedline_windows(folder: Path) -> Any:
    windows = fl.read_tokens(_token_file(folder), dtype="uint16", length=LENGTH)
    batches = windows.shuffle().batch(BATCH)
    return _rounds(TOKENS, lambda: (batch["input_ids"] for batch in batches))


def numpy_windows(folder: Path) -> Any:
    def batches() -> Iterator[Any]:
        windows = np.asarray(np.memmap(_token_file(folder), np.uint16, "r")).reshape(-1, LENGTH)
        order = np.random.default_rng().permutation(len(windows))
        for first in range(0, len(order), BATCH):
            yield windows[order[first : first + BATCH]].astype(np.int32)

    return _rounds(TOKENS, batches)


WORKLOADS = [
    text_to_packs("tokenize-fast", 450, with_zephon=True),
    text_to_packs("tokenize-fast-loader", 450, loader=True),
    text_to_packs("tokenize-fast-short", 30),
    Workload(
        "token-windows",
        prepare_tokens,
        {"Feedline": feedline_windows, NUMPY: numpy_windows},
        {},
        unit="tokens",
    ),
]
