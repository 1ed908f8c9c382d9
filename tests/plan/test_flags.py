"""Holds what each node declares against what it does.

A flag is a promise or a warning. Rewrites rely on a promise, so a node that makes one must keep
it. They rely on a warning's absence, so a node that behaves that way must declare it.
"""

import importlib
import io
import json
import pkgutil
import tempfile
import wave
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from support import elements, plain

import feedline as fl
from feedline.data.cursor import Cursor
from feedline.engine.run import Run
from feedline.media.check import CheckImages
from feedline.media.paths import ReadPaths, Root
from feedline.ops.batch import Rows
from feedline.ops.known_fields import known_fields
from feedline.plan.node import Node
from feedline.sources.partitions import Ranges, RowRange
from feedline.training.predictions import SourceOrder

pytestmark = pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")

ROWS, BAD = 24, -77
NUMBERS = list(range(ROWS))
OTHER_NUMBERS = [6 * (n % 5) + 5 for n in NUMBERS]
WITH_A_BAD_ROW = [BAD if n == 2 else n for n in NUMBERS]


class Data:
    """The same numbers in each form that a case may need."""

    def __init__(self, numbers, folder):
        self.numbers, self.folder, self.calls = numbers, Path(tempfile.mkdtemp(dir=folder)), 0
        self.rows = self.each(n=int, ids=ids)
        self.ids = self.each(input_ids=ids)

    def each(self, **fields):
        columns = {name: list(map(make, self.numbers)) for name, make in fields.items()}
        return fl.from_tensor_slices(columns)

    def user(self, fn):
        """A user's function that counts its calls, and fails on the bad row."""

        def counted(*arguments, **keywords):
            self.calls += 1
            if str(BAD) in str(plain(arguments)):
                raise ValueError("a bad row")
            return fn(*arguments, **keywords)

        return counted

    def files(self):
        (self.folder / "cat").mkdir()
        for row, n in enumerate(self.numbers):
            (self.folder / "cat" / f"{row:02}.png").write_bytes(picture(n))
        return self.folder

    def loose_files(self):
        """The bad row's file goes away after it is listed."""
        dataset = fl.read_files(self.files() / "cat")
        if BAD in self.numbers:
            (self.folder / "cat" / f"{self.numbers.index(BAD):02}.png").unlink()
        return dataset

    def paths(self):
        """The bad row's path leads to no file."""
        for n in set(self.numbers) - {BAD}:
            (self.folder / f"{n}.png").write_bytes(picture(n))
        return self.each(path="{}.png".format)

    def csv(self, **options):
        lines = (f"{n},{n}\n" if n % 6 or not options else "torn\n" for n in self.numbers)
        (self.folder / "a.csv").write_text("n,m\n1,1\n" + "".join(lines))
        return fl.read_csv(self.folder / "a.csv", **options)

    def npy(self):
        np.save(self.folder / "a.npy", self.numbers)
        return fl.read_npy(self.folder / "a.npy")

    def tokens(self):
        self.ids.write_tokens(self.folder / "a")
        return fl.read_tokens(self.folder / "a")

    def indexable(self):
        methods = {
            "__len__": lambda _: ROWS,
            "__getitem__": lambda _, row: self.user(in_either_order)({"n": self.numbers[row]}),
        }
        return fl.from_indexable(type("Items", (), methods)())

    def source(self):
        def read(_, name, start, stop):
            return {"n": np.array(self.numbers[start:stop])}

        methods = {"partitions": lambda _: {"rows": ROWS}, "read": self.user(read)}
        return fl.from_source(type("Rows", (fl.Source,), methods)())

    def generator(self):
        once = iter(self.numbers)
        return fl.from_generator(self.user(lambda: once))

    def window_rows(self):
        windows = []
        elements(self.rows.group_by_window(lambda _: 0, lambda _, w: windows.append(w) or w, 99))
        return windows[0]


def ids(n):
    return np.arange(1 + n % 6) + abs(n) * 10 + 1


def transformed_here(d):
    """In this process, where the calls can be counted."""
    images = d.each(image=lambda n: np.full((2, 2), n % 256, np.uint8))
    corner = d.user(lambda n: in_either_order({"n": n}))
    dataset = images.decode_image(
        "image", channels=1, transform=lambda image: corner(int(np.asarray(image).view("i1")[0, 0]))
    )
    return fl.Dataset(dataset._plan.with_workers(0))


def picture(n):
    Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8) + abs(n)).save(
        stream := io.BytesIO(), "png"
    )
    return b"junk" if n == BAD else stream.getvalue()


def recording(n):
    with wave.open(stream := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes((np.arange(40, dtype="<i2") + n).tobytes())
    return b"junk" if n == BAD else stream.getvalue()


def in_either_order(row):
    return {"a": row["n"], "b": 0} if row["n"] % 2 else {"b": 0, "a": row["n"]}


def several(row):
    return fl.from_tensors(in_either_order(row)).repeat(int(row["n"]) % 3 + 1)


def by_number(source):
    source.partitions()
    return source.by_number()


def as_bytes(texts):
    return [list(text.encode()) for text in texts]


def halves(d):
    return [d.rows.take(10), d.rows.skip(10)]


def wrapped(kind, dataset, *arguments):
    return fl.Dataset(kind(dataset._plan, *arguments))


# A name starts with a class. The case is about the last node of that class in the dataset.
CASES = {
    "Range": lambda d: fl.range(ROWS),
    "EndlessRange": lambda d: fl.counter(),
    "FromTensorSlices": lambda d: d.rows,
    "FromArrow": lambda d: fl.from_arrow(pa.table({"n": d.numbers})),
    "FromGenerator": Data.generator,
    "RowNumbers": Data.indexable,
    "ArrayRows": lambda d: fl.from_indexable(np.array(d.numbers)),
    "FromSource": Data.source,
    "SourceRowNumbers": lambda d: wrapped(lambda source: source.by_number().input, d.source()),
    "ReadSourceRows": lambda d: wrapped(lambda source: source.by_number(), d.source()),
    "NpyRows": Data.npy,
    "ReadTokens": Data.tokens,
    "FileNames": Data.loose_files,
    "ImageFolder": lambda d: fl.read_image_folder(d.files()),
    "ListFiles": lambda d: fl.list_files(d.files() / "cat/*", shuffle=False),
    "ListFiles shuffled": lambda d: fl.list_files(d.files() / "cat/*", shuffle=True),
    "ReadFiles": Data.csv,
    "ReadFiles skipping": lambda d: d.csv(on_error="skip"),
    "FileRowNumbers": lambda d: wrapped(lambda source: by_number(source).input, d.csv()),
    "ReadRows": lambda d: wrapped(by_number, d.csv()),
    "CachedRows": lambda d: wrapped(lambda cache: cache.as_source(), d.rows.cache()),
    "Ranges": lambda d: wrapped(Ranges, d.rows, [RowRange(0, 3, 9)]),
    "WindowRows": Data.window_rows,
    "Fetch files": Data.loose_files,
    "Fetch arrays": Data.npy,
    "Fetch tokens": Data.tokens,
    "GetItem": Data.indexable,
    "Select": lambda d: d.rows.select("ids"),
    "Drop": lambda d: d.rows.drop("n"),
    "AsTuple": lambda d: d.rows.as_tuple("ids", "n"),
    "WithOrigin": lambda d: d.rows.with_origin(),
    "Prefetch": lambda d: d.rows.prefetch(),
    "Map": lambda d: d.rows.map(d.user(in_either_order)),
    "Map seeded": lambda d: d.rows.map(d.user(lambda row, seed: seed), seed=1),
    "MapBatches": lambda d: d.rows.map_batches(d.user(lambda rows: rows["n"] + 1)),
    "Filter": lambda d: d.rows.filter(d.user(lambda row: row["n"] % 3)),
    "Filter seeded": lambda d: d.rows.filter(d.user(lambda row, seed: seed % 2), seed=1),
    "FilterBatches": lambda d: d.rows.filter_batches(d.user(lambda rows: rows["n"] % 3 > 0)),
    "TakeWhile": lambda d: d.rows.take_while(d.user(lambda row: row["n"] < 9)),
    "IgnoreErrors": lambda d: d.rows.map(d.user(lambda row: row)).ignore_errors(),
    "Accumulate": lambda d: d.rows.scan(0, d.user(lambda total, row: (total + row["n"], total))),
    "Unique": lambda d: d.each(n=int).map(lambda row: row["n"] // 2).unique(),
    "GroupByWindow": lambda d: d.rows.group_by_window(
        d.user(lambda row: row["n"] % 2), lambda _, window: window.take(3), 5
    ),
    "RejectionResample": lambda d: d.rows.rejection_resample(
        d.user(lambda row: row["n"] % 2), [0.8, 0.2], [0.5, 0.5], seed=1
    ),
    "FlatMap": lambda d: d.rows.flat_map(d.user(several)),
    "Interleave": lambda d: d.rows.interleave(d.user(several), 3),
    "Take": lambda d: d.rows.take(9),
    "Skip": lambda d: d.rows.skip(5),
    "Shard": lambda d: d.rows.shard(5, 1),
    "Enumerate": lambda d: d.rows.enumerate(),
    "Repeat": lambda d: d.rows.repeat(2),
    "Shuffle": lambda d: d.rows.shuffle(),
    "Shuffle buffer": lambda d: d.rows.shuffle(2),
    "Shuffle once": lambda d: d.rows.shuffle(reshuffle_each_iteration=False),
    "SourceOrder": lambda d: wrapped(SourceOrder, d.rows),
    "Cache": lambda d: d.rows.cache(),
    "Split": lambda d: d.rows.split([0.5, 0.5])[0],
    "Split by field": lambda d: d.rows.split([0.5, 0.5], by="n")[0],
    "Split by function": lambda d: d.rows.split([0.5, 0.5], by=d.user(lambda row: row["n"]))[0],
    "Batch": lambda d: d.each(n=int, m=float).batch(5),
    "PaddedBatch": lambda d: d.rows.padded_batch(5),
    "PaddedBatch fixed": lambda d: d.rows.padded_batch(5, {"n": [], "ids": [6]}),
    "RaggedBatch": lambda d: d.rows.ragged_batch(5),
    "BucketBySequenceLength": lambda d: d.ids.bucket_by_sequence_length(
        d.user(lambda row: len(row["input_ids"])), [3], [5, 2]
    ),
    "Collator": lambda d: d.rows.collate(d.user(lambda rows: {"n": len(rows)}), 1),
    "Balanced": lambda d: d.each(n=int, odd=lambda n: n % 3 == 1).balance("odd"),
    "BatchByTokens": lambda d: d.ids.batch_by_tokens(12),
    "Unbatch": lambda d: d.ids.unbatch(),
    "Unbatch batches": lambda d: d.each(n=int).batch(3).unbatch(),
    "Rows": lambda d: wrapped(Rows, d.each(n=int).batch(3)),
    "Window": lambda d: d.each(n=int).window(3),
    "Window by": lambda d: d.each(n=int).window(
        3, by=d.user(lambda row: row["n"] // 4), strict=False
    ),
    "Pack": lambda d: d.ids.pack(8),
    "BestFitPack": lambda d: d.ids.pack(8, best_fit=True),
    "Concatenate": lambda d: d.rows.take(10).concatenate(d.rows.skip(10)),
    "Zip": lambda d: fl.zip(d.rows, fl.range(9)),
    "SampleFromDatasets": lambda d: fl.sample_from_datasets(halves(d), seed=1),
    "Blend": lambda d: fl.sample_from_datasets(halves(d), {0: [1, 1]}),
    "Blend stopping": lambda d: fl.sample_from_datasets(halves(d), {0: [9, 1]}, 0, True),
    "Pack splitting": lambda d: d.ids.pack(2, split=True),
    "ChooseFromDatasets": lambda d: fl.choose_from_datasets(halves(d), fl.range(2).repeat(4)),
    "Tokenize": lambda d: d.each(text=str).tokenize(d.user(as_bytes)),
    "ForCausalLM": lambda d: d.ids.padded_batch(2, mask=True).for_causal_lm(),
    "CheckImages": lambda d: wrapped(CheckImages, d.each(image=picture), "image"),
    "DecodeImage": lambda d: d.each(image=picture).decode_image("image"),
    "DecodeImage random": lambda d: d.each(image=picture).decode_image("image", 4, crop="random"),
    "TransformImage": transformed_here,
    "ReadPaths": lambda d: wrapped(ReadPaths, d.paths(), "path", Root(d.folder)),
    "DecodeAudio": lambda d: d.each(audio=recording).decode_audio("audio"),
}


class Case:
    def __init__(self, name, folder, numbers=NUMBERS):
        self.name, self.folder, self.data = name, folder, Data(numbers, folder)
        plan = CASES[name](self.data)._plan
        self.node = [n for n in plan.walk() if type(n).__name__ == name.split()[0]][-1]
        self.data.calls = 0

    def on(self, numbers):
        return Case(self.name, self.folder, numbers)

    def after(self, change):
        """The node, with `change` applied to each of its inputs as a dataset."""
        return self.node.with_inputs([change(fl.Dataset(n))._plan for n in self.node.inputs])

    def given(self):
        return [pair for source in self.node.inputs for pair in output(source)]


def output(node, epoch=0):
    """Each element's origin as a row number, or a list of them for a batch, and its value."""
    dataset = fl.Dataset(node).with_origin()
    pairs = elements(dataset.take(99) if node.endless else dataset, epoch)
    return [(row_of(origin), value) for origin, value in pairs]


def row_of(origin):
    """A loose file is a row, and is named for its number."""
    loose = str(origin["file"]).endswith(".png")
    return int(Path(origin["file"]).stem) if loose else origin["row"]


def origins(node, epoch=0):
    return [origin for origin, _ in output(node, epoch)]


def flat(values):
    return [x for v in values for x in flat(v)] if isinstance(values, list) else [values]


def bag(values):
    return Counter(json.dumps(value, sort_keys=True, default=repr) for value in values)


def state(node):
    with fl.Dataset(node).iterator(0) as iterator:
        next(iterator), next(iterator)
        return iterator.state_dict()


def raises(work):
    try:
        work()
    except Exception:
        return True
    return False


# Promises


def transparent(case):
    return output(case.node) == case.given() and state(case.node) == state(case.node.inputs[0])


def one_to_one(case):
    cursors = [state(node)["cursor"] for node in (case.node, case.node.inputs[0])]
    return origins(case.node) == origins(case.node.inputs[0]) and cursors[0] == cursors[1]


def per_element(case):
    parts = case.after(lambda rows: rows.take(7)), case.after(lambda rows: rows.skip(7))
    return output(parts[0]) + output(parts[1]) == output(case.node)


def keeps_elements(case):
    return bag(output(case.node)).keys() <= bag(case.given()).keys()


def keeps_order(case):
    passes = iter(flat(origins(case.node.inputs[0])) * (1 + case.node.repeats))
    return all(origin in passes for origin in flat(origins(case.node)))


def ignores_fields(case):
    def same_with_only(name):
        narrow = case.after(lambda rows: rows.map(lambda row: {name: row[name]}))
        expected = [(origin, {name: row[name]}) for origin, row in output(case.node)]
        return not raises(lambda: output(narrow)) and output(narrow) == expected

    return all(map(same_with_only, output(case.node)[0][1]))


def ignores_values(case):
    return origins(case.node) == origins(case.on(OTHER_NUMBERS).node)


def divisible(case):
    node = case.node
    if not node.inputs:
        partitions = node.partitions()
        spans = (0, 5), (5, partitions.rows)
        shares = [node.only(list(partitions.ranges(*span))) for span in spans]
        return bag(output(shares[0]) + output(shares[1])) == bag(output(node))

    def content(node):
        if node.groups_rows and not node.makes_batches:  # A packed row has only one origin.
            return bag(filter(None, flat([row["input_ids"] for _, row in output(node)])))
        return bag(flat(origins(node)))

    even, odd = case.after(lambda r: r.shard(2, 0)), case.after(lambda r: r.shard(2, 1))
    return content(even) + content(odd) == content(node)


def shuffles(case):
    return slow_to_start(case) and output(case.node) != case.given()


def slow_to_start(case):
    """What counts is that it may be left out where order does not matter."""
    return bag(output(case.node)) == bag(case.given())


def makes_batches(case):
    return all(isinstance(origin, list) for origin in origins(case.node))


def deferred(case):
    reordered = case.after(lambda rows: rows.shuffle())
    return one_to_one(case) and bag(output(reordered)) == bag(output(case.node))


def can_fail(case):
    bad = case.on(WITH_A_BAD_ROW).node
    return raises(lambda: output(bad)) and max(origins(ignoring(bad))) > 2


def ignoring(node):
    return fl.Dataset(node).ignore_errors()._plan


def drops_failures(case):
    bad = case.on(WITH_A_BAD_ROW).node
    return raises(lambda: output(bad.inputs[0])) and origins(bad) == [0, 1, *NUMBERS[3:]]


def can_seek(case):
    def rows_read(skip):
        counts = []

        def observer(node, blocks):
            for block in blocks:
                counts.append(len(block) * (not node.inputs))
                yield block

        with fl.options(block_rows=1), Run.start(case.node, observer=observer) as run:
            assert sum(map(len, run.open(case.node, Cursor({}, skip)))) == length - skip
        return sum(counts)

    if not case.node.inputs:
        with Run.start(case.node) as run:
            return case.node.seek(run, Cursor({}, 10**6)).skip < 10**6
    length = len(output(case.node))
    return rows_read(length - 1) <= rows_read(0) / 2


# Warnings


def count_follows_data(case):
    return len(output(case.node)) != len(output(case.on(OTHER_NUMBERS).node))


def stops_early(case):
    def ending_badly(rows):
        return rows.concatenate(rows.take(1).map(lambda *_: 1 // 0))

    if not case.node.inputs or case.node.drops_failures:
        return False
    return not raises(lambda: output(case.after(ending_badly)))


def repeats(case):
    seen = []
    output(case.after(lambda rows: rows.filter(lambda *_: not seen.append(None))))
    return len(seen) > len(case.given())


def randomizes_order(case):
    return origins(case.node, 0) != origins(case.on(NUMBERS).node, 1)


def groups_rows(case):
    def most(pairs):
        return max(len(flat(origin)) for origin, _ in pairs)

    return bool(case.node.inputs) and most(output(case.node)) > most(case.given())


def pads(case):
    def cells(pairs):
        return sum(len(flat(list(element.values()))) for _, element in pairs)

    return case.node.makes_batches and cells(output(case.node)) > cells(case.given())


def pads_to_longest(case):
    if not case.node.makes_batches:
        return False
    arrays = [[a for a in b.values() if isinstance(a, np.ndarray)] for b in fl.Dataset(case.node)]
    return len({tuple(array.shape[1:] for array in batch) for batch in arrays}) > 1


def shares_origins(case):
    shared = max(bag(origins(case.node)).values()) > 1
    return shared and len(case.node.inputs) == 1 and not case.node.repeats


def names_follow_data(case):
    if not case.node.inputs:
        return False
    firsts = output(case.node)[0][1], output(case.after(lambda rows: rows.skip(1)))[0][1]
    return all(isinstance(first, dict) for first in firsts) and list(firsts[0]) != list(firsts[1])


def calls_user_code(case):
    output(case.node)
    with_node, case.data.calls = case.data.calls, 0
    case.given()
    return with_node > case.data.calls


def needs_keys(case):
    with Run.start(case.node) as run:
        return raises(lambda: next(replace(run, keyed=False).open(case.node)))


def single_use(case):
    first = output(case.node)
    try:
        return output(case.node) != first
    except ValueError as error:
        return "gave rows before" in str(error)


PROMISES = [
    *(transparent, one_to_one, per_element, keeps_elements, keeps_order, ignores_fields),
    *(ignores_values, divisible, shuffles, slow_to_start, makes_batches, deferred, can_fail),
    *(drops_failures, can_seek),
]
WARNINGS = [
    *(count_follows_data, stops_early, repeats, randomizes_order, groups_rows, pads_to_longest),
    *(shares_origins, names_follow_data, calls_user_code, needs_keys, single_use, pads),
]


@pytest.mark.parametrize("name", CASES)
def test_a_node_does_what_it_declares(name, tmp_path):
    node = Case(name, tmp_path).node
    promised = [flag for flag in PROMISES if getattr(node, flag.__name__)]
    denied = [flag for flag in WARNINGS if not getattr(node, flag.__name__)]
    assert [flag.__name__ for flag in promised if not flag(Case(name, tmp_path))] == []
    assert [flag.__name__ for flag in denied if flag(Case(name, tmp_path))] == []


@pytest.mark.parametrize("flag", PROMISES + WARNINGS)
def test_a_wrong_flag_would_be_noticed(flag, tmp_path):
    """Some operator breaks each promise, and some node shows what each warning warns of."""

    def noticed(case):
        if flag in WARNINGS:
            return getattr(case.node, flag.__name__) and flag(case)
        return not getattr(case.node, flag.__name__) and not flag(case)

    names = ["Split by field", "Shard", "Shuffle", "Map"] if flag in PROMISES else CASES
    assert any(noticed(Case(name, tmp_path)) for name in names)


@pytest.mark.parametrize("name", CASES)
def test_no_field_that_a_node_gives_would_be_refused(name, tmp_path):
    node = Case(name, tmp_path).node
    if (names := known_fields(node)) is not None:
        assert set(fl.Dataset(node).at(0)) <= set(names)


def test_every_flag_and_every_node_has_a_case():
    """The nodes that deal rows to ranks and workers are tested with those."""
    elsewhere = "feedline.sharing", "feedline.integrations"
    need_extras = "huggingface", "training.adapters", "storage.delta", "storage.iceberg"
    for module in pkgutil.walk_packages(fl.__path__, "feedline."):
        if not module.name.startswith((*elsewhere, *(f"feedline.{name}" for name in need_extras))):
            importlib.import_module(module.name)
    classes = [Node]
    for kind in classes:
        classes += kind.__subclasses__()
    ours = [c for c in classes if c.__module__.startswith("feedline.") and hasattr(c, "kind")]
    concrete = {c.__name__ for c in ours if not c.__module__.startswith(elsewhere)}
    assert concrete == {name.split()[0] for name in CASES}
    flags = {name for name, value in vars(Node).items() if value is False}
    assert flags - {"shares_among_ranks"} == {flag.__name__ for flag in PROMISES + WARNINGS}
