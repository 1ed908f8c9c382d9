"""The train, validation and test splits that the names of a folder's files show."""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from feedline.errors import excerpt, printable
from feedline.storage.names import SHARD, common_prefix

ALL = "all"  # as `split=`, every file

_PURPOSES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_WORD = re.compile(rf"(?<![a-z=])({'|'.join(_PURPOSES)})(?![a-z=])", re.IGNORECASE)
_TFDS = re.compile(r"\w+-(\w+)\.(tfrecord|array_record|riegeli|parquet)-\d+-of-\d+")


class _Split(NamedTuple):
    name: str
    purpose: str  # "train", "validation" or "test"; otherwise the name
    certain: bool  # false for a word within a longer name, such as `test` in `blood_test.csv`


def in_split(names: list[str], split: str | None, separator: str, where: str) -> list[str]:
    """The files of one split. With None they are all the files, unless those mix splits.

    `names` are relative to the folder that was searched, and `where` is what the user named.
    """
    if split == ALL or (split is None and not _may_mix(names)):
        return names
    found = _by_split(names, separator)
    listed = excerpt(sorted({each.name for each in found}), 300)
    if split is None:
        purposes = {each.purpose for each in found}
        certain = {each.purpose for each in found if each.certain}
        several = len(certain) > 1 or ("train" in purposes and len(purposes) > 1)
        # Among many classes or documents, one may be about a train and another about a test.
        most = 2 * sum(map(len, found.values())) > len(names)
        if several and (most or _at_top(found, separator)):
            first = min(found, key=lambda each: (each.purpose != "train", each.name)).name
            raise ValueError(
                f"{printable(where)} holds the splits {listed}; pass split={first!r} to read one, "
                f"or split={ALL!r} to read them as one set"
            )
        return names

    meant = [each for each in found if each.name == split]
    if not meant:  # "validation" also finds `val2017`, if nothing else serves that purpose.
        meant = [each for each in found if each.purpose == _PURPOSES.get(split)]
    if len({each.name for each in meant}) == 1:
        chosen = {name for each in meant for name in found[each]}
        return [name for name in names if name in chosen]
    if called := [name for name in names if _is_called(name.split(separator), split)]:
        return called
    remedy = f"its splits are {listed}" if found else "it has none, so leave out split="
    raise ValueError(f"{printable(where)} has no split {split!r}; {remedy}")


def split_folder(names: list[str], split: str, separator: str) -> str:
    """The split's own folder if one holds all its files, with a last separator. Otherwise ""."""
    folder = ""
    for part in common_prefix(names).split(separator)[:-1]:
        folder += part + separator
        if part == split or _of_folder(part):
            return folder
    return ""


def _at_top(found: dict[_Split, list[str]], separator: str) -> bool:
    """Whether the folder itself has `train/` or `train.csv`, and the like for another purpose."""
    tops = {name.partition(separator)[0] for names in found.values() for name in names}
    purposes = {_PURPOSES.get(top.partition(".")[0].lower()) for top in tops if top[-3:] != ".py"}
    return "train" in purposes and len(purposes - {None}) > 1


def _may_mix(names: list[str]) -> bool:
    """A quick test that spares most folders of a million files a look at each name."""
    text = "\n".join(names).lower()
    return "-of-" in text or sum(word in text for word in ("train", "test", "val", "dev")) > 1


def _by_split(names: list[str], separator: str) -> dict[_Split, list[str]]:
    """The outermost folder that names a split decides, and without one the file's name does."""

    @cache
    def of_folders(folders: str) -> _Split | None:
        return next(filter(None, map(_of_folder, folders.split(separator))), None)

    found: dict[_Split, list[str]] = defaultdict(list)
    other_shards = []
    for name in names:
        folders, _, last = name.rpartition(separator)
        if split := of_folders(folders) or _of_file(last):
            found[split].append(name)
        elif shard := SHARD.fullmatch(last):
            other_shards.append((folders, shard["prefix"], name))
    # On the Hub, a set of shards beside `data/train-00000-of-00001` is a split, whatever its name.
    if any(split.certain for split in found):
        for folders, prefix, name in other_shards:
            if folders.rpartition(separator)[2] == "data":
                found[_Split(prefix, prefix, True)].append(name)
    return found


def _of_folder(name: str) -> _Split | None:
    word = _WORD.search(name)
    return _Split(name, _PURPOSES[word[1].lower()], word[1] == name) if word else None


def _of_file(name: str) -> _Split | None:
    if tfds := _TFDS.fullmatch(name):
        return _Split(tfds[1], _PURPOSES.get(tfds[1], tfds[1]), True)
    if not (words := _WORD.findall(name)):
        return None
    if (shard := SHARD.fullmatch(name)) and re.fullmatch(rf"{words[0]}(_\w+)?", shard["prefix"]):
        return _Split(shard["prefix"], _PURPOSES[words[0].lower()], True)
    # The last word is the split: `eval_harness-train.jsonl` is for training.
    return _Split(words[-1].lower(), _PURPOSES[words[-1].lower()], False)


def _is_called(parts: list[str], split: str) -> bool:
    """Whether a folder, a set of shards or a file has this name, which may be any."""
    *folders, last = parts
    stem = shard["prefix"] if (shard := SHARD.fullmatch(last)) else last.partition(".")[0]
    return split == stem or split in folders or f"split={split}" in folders
