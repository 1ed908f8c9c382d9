"""Whether two lists of files pair up by name, as photographs and their masks do."""

import posixpath
from collections.abc import Sequence
from string import digits

from feedline.storage.names import common_prefix


def paired_stems(ours: Sequence[str], theirs: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """What identifies each file, if most files of the shorter list have a partner in the other.

    That is its name without the extension, or else also without the start and the end that all
    names of its list have, so that `img_7.jpg` pairs with `7_mask.png`.
    """
    one, other = ([posixpath.splitext(name)[0] for name in names] for names in (ours, theirs))
    if _mostly_agree(one, other):
        return one, other
    one, other = _without_affixes(one), _without_affixes(other)
    return (one, other) if _mostly_agree(one, other) else None


def _mostly_agree(one: list[str], other: list[str]) -> bool:
    return 2 * len(set(one) & set(other)) > min(len(one), len(other))


def _without_affixes(stems: list[str]) -> list[str]:
    start = common_prefix(stems).rstrip(digits)
    end = common_prefix([stem[::-1] for stem in stems])[::-1].lstrip(digits)
    return [stem.removeprefix(start).removesuffix(end) for stem in stems]
