"""`feedline vocab`."""

from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from feedline.api.dataset import Dataset
from feedline.cli.inputs import Reading, with_reading_flags
from feedline.errors import excerpt, printable
from feedline.plan.node import plan_of
from feedline.storage.locations import store_for


@with_reading_flags
def vocab(
    files: Annotated[list[str], Argument(help="Files, folders, globs or URLs.")],
    reading: Reading,
    output: Annotated[
        str, Option("--output", "-o", help="The file to write, a word on each line.")
    ],
    field: Annotated[str | None, Option(help="The column to count, if there are several.")] = None,
    min_count: Annotated[int, Option(min=1, help="Leave out rarer words.")] = 1,
    max_size: Annotated[int | None, Option(min=1, help="The most words to keep.")] = None,
    reserved: Annotated[list[str] | None, Option(help="A word to put first. Repeatable.")] = None,
    lower: Annotated[bool, Option("--lower", help="Count in lower case.")] = False,
    chars: Annotated[bool, Option("--chars", help="Count characters, not words.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Count on a Ray cluster, such as auto.")
    ] = None,
) -> None:
    """Write the words of a text, the most frequent first, and show how much of it they cover."""
    from feedline import strings  # These load Arrow's kernels, which other commands can do without.
    from feedline.features.vocabulary import Vocabulary
    from feedline.features.word_counts import count_plan

    store, location = store_for(output)
    if store.find(location) and not overwrite:
        raise FileExistsError(f"{store.display(location)} exists; pass --overwrite to replace it")

    def tokenize(text: Any) -> Any:
        words = strings.split(strings.lower(text) if lower else text)
        return strings.chars(words) if chars else words

    plan = plan_of(_text(reading.dataset(files), field).map_batches(tokenize))
    if ray:
        from feedline.integrations.ray.tasks import connected
        from feedline.integrations.ray.word_counts import count_on_ray  # Ray is an extra.

        with connected(ray):
            counts = count_on_ray(plan)
    else:
        counts = count_plan(plan)
    vocabulary = Vocabulary._from_counts(counts, min_count, max_size, reserved or ())
    vocabulary.save(output)

    ids = vocabulary.lookup(counts.words.stacked())
    by_id = np.zeros(len(vocabulary), np.int64)
    by_id[ids[ids >= 0]] = counts.counts[ids >= 0]
    print(f"Counted {counts.counts.sum():,} tokens, of which {len(counts):,} are distinct.")
    print(f"Wrote {len(vocabulary):,} words to {printable(store.display(location))}.")
    _show_coverage(by_id.cumsum() / max(counts.counts.sum(), 1))


def _text(rows: Dataset, field: str | None) -> Dataset:
    names = [name for name, spec in rows.element_spec.items() if spec.dtype.kind in "TO"]
    chosen = names[0] if field is None and len(names) == 1 else field
    if chosen is None or chosen not in names:
        choices = ", ".join(map(excerpt, names)) or "there is none; try --dtype str"
        raise ValueError(f"name a column of text with --field: {choices}")
    return rows.select(chosen).map_batches(lambda row: row[chosen])


def _show_coverage(shares: Any) -> None:
    print(f"{'first words':>12}  share of tokens")
    for size in [*(10**n for n in range(2, 10) if 10**n < len(shares)), len(shares)]:
        share = np.floor(shares[size - 1] * 10_000) / 10_000  # Only everything is 100%.
        print(f"{size:>12,}  {share:>15.2%}")
