"""What differs between a saved run and a new one, source by source and in the user's words."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from feedline.data.cursor import Json
from feedline.errors import excerpt, printable
from feedline.ops.blend import Blend
from feedline.plan.digest import digest
from feedline.plan.node import Node
from feedline.sharing.listing import Listing, common_root, files_in, root_of
from feedline.sharing.passes import named_nodes, source_called
from feedline.state.format import Pipeline, difference

Step = Mapping[str, Json]

_FILE_KEYS = "number of files", "files", "names and sizes"
_MOST_NAMES = 5  # of files, in one sentence
_NOUNS = {
    ("batch", "batch_size"): "the batch size",
    ("padded_batch", "batch_size"): "the batch size",
    ("pack", "length"): "the pack length",
    ("read_tokens", "length"): "the window length",
    ("loader", "streams"): "the number of streams",
}


def portable_text(steps: Pipeline) -> str:
    """The steps without their code, which differs between versions of Python."""
    portable = [
        {k: v for k, v in s.items() if v is not None and not k.startswith("code ")} for s in steps
    ]
    return json.dumps(portable, sort_keys=True)


def condensed(steps: Pipeline) -> Pipeline:
    """With the steps of each source of a mixture as one step, which holds their digests."""
    sources, short = _by_source(steps), []
    for name, own in sources.items():
        if not name or own[0]["kind"] == "source":
            short += own
            continue
        files = {key: own[0][key] for key in _FILE_KEYS if key in own[0]}
        others = [{k: v for k, v in own[0].items() if k not in (*files, "rows")}, *own[1:]]
        step = {"kind": "source", "source": name, "steps": digest(portable_text(others).encode())}
        if "rows" in own[0]:
            step["rows"] = own[0]["rows"]
        if files:
            step["names and sizes"] = digest(portable_text([files]).encode())
        short.append(step)
    return short


def _by_source(steps: Pipeline) -> dict[str, Pipeline]:
    """The steps that follow all mixtures come under the empty name."""
    sources: dict[str, Pipeline] = {}
    for step in steps:
        sources.setdefault(step.get("source", ""), []).append(step)
    return sources


def differences(
    saved: Pipeline, ours: Pipeline, dataset: Node, listing_of: Callable[[str], Listing | None]
) -> list[str]:
    """`ours` describes the dataset, and `listing_of` gives a source's saved files, if known."""
    kinds = {step["kind"] for step in (*saved, *ours)}
    if "pipeline" in kinds:  # Only a digest of the whole is known.
        return [] if saved == ours else ["the steps, the files or the loader's settings differ"]
    if "source" in kinds:
        saved, ours = condensed(saved), condensed(ours)
    before, after = _by_source(saved), _by_source(ours)
    readers = {name: node for name, node in named_nodes(dataset) if not node.inputs}
    found = [f"{source_called(name)} is added" for name in after if name not in before]
    found += [f"{source_called(name)} is left out" for name in before if name not in after]
    for name, steps in after.items():
        if name not in before:
            continue
        was, now, changes = before[name][0], steps[0], []
        if any(was.get(key) != now.get(key) for key in _FILE_KEYS):
            files = _changed_files(was, now, listing_of(name), readers.get(name))
            changes = [f"{source_called(name)} {change}" for change in files]
        place = f"in {source_called(name)}, " if name else ""
        found += changes
        found += [place + one for one in _changed_steps(before[name], steps, bool(changes))]
    return list(dict.fromkeys(found))


def _changed_steps(saved: Pipeline, ours: Pipeline, other_files: bool) -> Iterator[str]:
    before, after = ([step["kind"] for step in steps] for steps in (saved, ours))
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    for tag, low, high, start, stop in matcher.get_opcodes():
        gone, new = (" and ".join(kinds) for kinds in (before[low:high], after[start:stop]))
        if tag == "equal":
            for was, now in zip(saved[low:high], ours[start:stop]):
                yield from _changed_settings(was, now, other_files)
        elif tag == "replace":
            yield f"{new} took the place of {gone}"
        else:
            yield f"{new} was added" if new else f"{gone} was removed"


def _changed_settings(saved: Step, ours: Step, other_files: bool) -> Iterator[str]:
    kind = ours["kind"]
    told = {"inputs", *(_FILE_KEYS if other_files else ())}  # Other sentences say these.
    if other_files or saved.get("length") != ours.get("length"):
        told.add("rows")
    for name in {**saved, **ours}:
        was, now = saved.get(name), ours.get(name)
        if name in told or not difference({"kind": kind, name: was}, {"kind": kind, name: now}):
            continue
        if noun := _NOUNS.get((kind, name)):
            yield f"{noun} was {was} and is {now}"
        elif kind == "source":
            yield "the steps or the data differ"
        elif name.startswith("code "):
            yield f"the function of {kind} has other code"
        elif name == "names" and "inputs" in ours:
            if was and now and sorted(was) == sorted(now):  # Otherwise a source is new or left out.
                yield f"the order of the sources was {was} and is {now}"
            elif not (was and now):
                yield f"the sources have {'gained' if now else 'lost'} their names"
        elif (kind, name) == ("sample_from_datasets", "weights"):
            old, new = (_weights(step.get("names"), step[name]) for step in (saved, ours))
            yield f"the weights were {old} and are {new}"
        else:
            if isinstance(was, dict) and isinstance(now, dict):
                key = next(key for key in {**was, **now} if was.get(key) != now.get(key))
                name, was, now = f"{name}[{key!r}]", was.get(key), now.get(key)
            yield f"{kind} had {name} = {excerpt(was, 200)} and now has {excerpt(now, 200)}"


# Weights


def blend_weights(dataset: Node) -> dict[str, str]:
    """Each blend's weights, as text. They are not among its settings, as a schedule may grow."""
    found = {}
    for name, node in named_nodes(dataset):
        if isinstance(node, Blend):
            phases = {start: _weights(node.names, weights) for start, weights in node.schedule}
            found[name] = excerpt(phases if len(phases) > 1 else phases[0], 600)
    return found


def changed_weights(saved: Mapping[str, str], dataset: Node) -> list[str]:
    """`saved` is what `blend_weights` gave."""
    found = []
    for name, now in blend_weights(dataset).items():
        if saved.get(name, now) != now:
            place = f"in {source_called(name)}, " if name else ""
            found.append(f"{place}the weights were {saved[name]} and are {now}")
    return found


def _weights(names: Sequence[str] | None, weights: Sequence[float]) -> Json:
    rounded = [float(f"{weight:.6g}") for weight in weights]
    return dict(zip(names, rounded)) if names else rounded


# Files


def _changed_files(
    saved: Step, ours: Step, listing: Listing | None, reader: Node | None
) -> Iterator[str]:
    """Each change completes a sentence that begins with the source."""
    files = files_in(reader) if reader else None
    if not files or "names and sizes" not in saved:
        return
    samples, own_samples = saved.get("files", {}), ours.get("files", {})
    if listing and listing.has_files:
        root = common_root([listing.root, root_of(files)])
        before = [(name, size) for name, size, _ in listing.identities(root)]
    elif len(samples) == saved.get("number of files"):  # A few files are all described.
        root, before = None, [(name, int(text.split()[0])) for name, text in samples.items()]
    else:
        yield "has other files"
        return
    after = [(f.key if root is None else f.path.removeprefix(root), f.size) for f in files]
    gone = [name for name, _ in (Counter(before) - Counter(after)).elements()]
    new = [name for name, _ in (Counter(after) - Counter(before)).elements()]
    both = set(gone) & set(new)
    lost, gained = ([name for name in names if name not in both] for names in (gone, new))
    moves = [f"{verb} {_files(own)}" for verb, own in (("lost", lost), ("gained", gained)) if own]
    if moves:
        yield f"has {' and '.join(moves)}"
    if both:
        yield f"has {_files(sorted(both))} of another size, whose rows all come again"
    if gone or new:
        return
    edited = [name for name, text in samples.items() if own_samples.get(name, text) != text]
    if edited:
        yield f"has {_files(edited)} of the same size and other content"
    elif before != after:
        yield "lists its files in another order"
    else:
        yield "has files of the same sizes and other content"


def _files(names: Sequence[str]) -> str:
    shown = ", ".join(map(printable, names[:_MOST_NAMES]))
    more = ", ..." if len(names) > _MOST_NAMES else ""
    return f"{len(names):,} file{'' if len(names) == 1 else 's'} ({shown}{more})"
