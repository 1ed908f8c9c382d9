"""What a file's name says: its format, its place in a set of shards, and whether it is data."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

CSV = ("csv", "tsv")
JSON = ("jsonl", "ndjson", "json")
PARQUET = ("parquet", "pq")
ARROW = ("arrow", "arrows", "feather", "ipc")
TFRECORD = ("tfrecord", "tfrecords", "tfrec", "record")
TEXT = ("txt", "text", "md")
CONLL = ("conll", "conllu")
KNOWN = frozenset(
    (*CSV, *JSON, *PARQUET, *ARROW, *TFRECORD, *TEXT, *CONLL, "tar", "npy", "bin", "idx")
)

COMPRESSIONS = {"gz": "gzip", "zlib": "zlib", "zst": "zstd", "zstd": "zstd"}
COMPRESSIONS |= {"bz2": "bz2", "xz": "xz", "zip": "zip"}

SHARD = re.compile(
    r"(?P<prefix>.*)-(?P<index>\d{5,})-of-(?P<total>\d{5,})(?P<suffix>[^\d/\\][^/\\]*|)"
)
_HASH = re.compile(r"^-[0-9a-f]{8,}(?=\.|$)")  # The Hugging Face Hub gives each shard its own.

# What Spark, Hadoop, Delta and file systems leave among the data.
MARKER = re.compile(
    r"_(SUCCESS|temporary|(common_|spark_)?metadata|delta_log|change_data|symlink_format_manifest"
    r"|impala_insert_staging|(started|committed)_(vacuum)?\d+)|lost\+found|.*_\$folder\$"
    r"|__MACOSX|__pycache__|_checkpoints?|_dlt_(loads|pipeline_state|version)"
)
# What a dataset's repository, or TensorFlow Datasets, keeps beside the data.
DOCUMENT = re.compile(
    r"((?i:readme)|LICEN[CS]E|COPYING|CITATION|CHANGELOG|NOTICE)(\.(txt|rst|cff|html|pdf))?"
    r"|.*\.(md|py|labels\.txt)|(dataset_infos?|dataset_dict)\.json"
    r"|(dataset-metadata|datapackage|croissant|_(metadata|manifest|schema|info))\.json"
    r"|.*\.(crc|md5|sha1|sha256|ya?ml|index|tfindex)|(MD5|SHA\d+)SUMS|Thumbs\.db|desktop\.ini|~\$.*"
)
# These are side files only beside a `dataset_info.json`.
BESIDE_DATASET_INFO = ("features.json", "metadata.json", "state.json")

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_DIGITS = re.compile(r"[0-9]+")
_NUMBER_FIRST = re.compile(r"([0-9]+)(.*)", re.DOTALL)


def extension(name: str) -> str:
    """In lower case, and without a compression's: "csv" for `a.CSV.gz`, and "" if there is none."""
    stem, dot, last = name.lower().rpartition(".")
    if last in COMPRESSIONS:
        stem, dot, last = stem.rpartition(".")
    if not dot or "/" in last or os.sep in last:
        return ""
    if "-of-" in last:  # TensorFlow Datasets writes `a.tfrecord-00000-of-00001`.
        last = last.partition("-")[0]
    return "tar" if last == "tgz" else last


def shard_name(prefix: str, index: int, total: int, suffix: str) -> str:
    width = max(5, len(str(total)))
    return f"{prefix}-{index:0{width}d}-of-{total:0{width}d}{suffix}"


def without_hash(suffix: str, replacement: str = "") -> str:
    return _HASH.sub(replacement, suffix)


def missing_shards(paths: Iterable[str]) -> list[str]:
    """The members that each set of shards among `paths` lacks, with `*` in place of a hash."""
    sets: dict[tuple[str, int, str], set[int]] = defaultdict(set)
    for path in paths:
        if "-of-" in path and (shard := SHARD.fullmatch(path)):
            suffix = without_hash(shard["suffix"], "-*")
            sets[shard["prefix"], int(shard["total"]), suffix].add(int(shard["index"]))
    missing = []
    for (prefix, total, suffix), present in sets.items():
        first = int(total in present)  # Some tools count from 1.
        numbers = range(first, min(first + total, 100_000))
        missing += [shard_name(prefix, n, total, suffix) for n in numbers if n not in present]
    return missing


def expand_braces(name: str) -> Iterator[str]:
    """What a shell makes of `shard-{000..123}.tar`."""
    if not (found := _RANGE.search(name)):
        yield name
        return
    first, last = map(int, found.groups())
    width = max((len(end) for end in found.groups() if end[0] == "0" and end != "0"), default=0)
    step = 1 if first <= last else -1
    for number in range(first, last + step, step):
        for rest in expand_braces(name[found.end() :]):
            yield f"{name[: found.start()]}{number:0{width}d}{rest}"


def in_numeric_order(names: list[str]) -> list[str]:
    """Takes names sorted as text, and sorts them by their numbers if that put `day-10` before
    `day-2`. The digits within hashes are no numbers, so such names keep their order."""
    if not any(_counts_down(*pair) for pair in pairwise(names)):
        return names
    return sorted(names, key=lambda name: _DIGITS.sub(_padded, name.replace(os.sep, "/")))


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(32)


def _counts_down(first: str, second: str) -> bool:
    start = len(common_prefix([first, second]).rstrip("0123456789"))
    one, other = _NUMBER_FIRST.match(first, start), _NUMBER_FIRST.match(second, start)
    if not (one and other and int(one[1]) > int(other[1])):
        return False
    return one[2] == other[2] or not (one[2][:1].isalpha() or other[2][:1].isalpha())


def common_prefix(names: Sequence[str]) -> str:
    """The characters that all names start with. `os.path.commonpath` would spoil URLs."""
    first, last = min(names, default=""), max(names, default="")
    differing = (place for place, (one, other) in enumerate(zip(first, last)) if one != other)
    return first[: next(differing, len(first))]
