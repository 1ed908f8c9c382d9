import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections import namedtuple
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from support import SETTINGS, check_resume, elements, everywhere, plain, until_error

import feedline as fl

Point = namedtuple("Point", "x y")


def test_python_values_get_their_types():
    data = {
        "f": [0.5],
        "i": [1],
        "b": [True],
        "s": ["é\0"],
        "raw": [b"a\0"],
        "p": Point([[1, 2.5]], [1]),
    }
    row, batch = (
        next(iter(fl.from_tensor_slices(data))),
        next(iter(fl.from_tensor_slices(data).batch(1))),
    )
    assert list(row) == list(data)
    assert [type(row[k]) for k in ("f", "i", "b", "s", "raw")] == [
        np.float32,
        np.int64,
        np.bool_,
        str,
        bytes,
    ]
    assert (row["s"], row["raw"], row["p"].x.dtype) == ("é\0", b"a\0", np.float32)
    assert (batch["s"].dtype, batch["raw"].dtype) == (np.dtypes.StringDType(), object)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([1, 2], [1]), "one length"),
        (3, "cannot slice"),
        ([1, "a"], "cannot hold"),
        ([0.5, 2**40 + 1], "round"),
    ],
)
def test_unfit_slices_are_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fl.from_tensor_slices(data)


@pytest.mark.parametrize(
    "step",
    [
        lambda ds: ds.batch(2),
        lambda ds: ds.cache().repeat(2).batch(2),
        lambda ds: ds.window(2, 1),
        lambda ds: ds.map_batches(lambda x: np.broadcast_to(x[:, :1], x.shape)),
        lambda ds: ds.shuffle(3).padded_batch(2),
    ],
)
def test_yielded_arrays_are_the_callers_own(step):
    source = np.asfortranarray(np.arange(12.0).reshape(6, 2))
    dataset = step(fl.from_tensor_slices(source))
    expected = elements(dataset)
    source[:] = -1
    for _ in range(2):
        for element, wanted in zip(dataset.iterator(0), expected, strict=True):
            assert plain(element) == wanted and element.flags.c_contiguous
            element[:] = -2


def test_a_function_may_reuse_its_buffer():
    buffer = np.zeros(2)

    def fill(x):
        buffer[:] = x
        return {"v": buffer}

    expected = [{"v": [i, i]} for i in range(20)]
    assert elements(fl.range(20).map(fill)) == expected
    assert elements(fl.from_generator(lambda: map(fill, range(20)))) == expected


def test_epochs():
    dataset, twin = fl.range(50).shuffle(50), fl.range(50).shuffle(50)
    assert dataset.element_spec.shape == () and repr(dataset)
    first, second = plain(list(dataset)), plain(list(dataset.batch(7).unbatch()))
    assert first != second and sorted(first) == sorted(second) == list(range(50))
    assert [elements(twin, 1), plain(list(twin))] == [second, first]
    repeated = elements(twin.repeat(2))
    assert repeated[:50] != repeated[50:]
    fixed = fl.range(50).shuffle(50, reshuffle_each_iteration=False)
    assert list(fixed) == list(fixed)


def test_datasets_pickle(save):
    dataset = (
        fl.read_csv(save("a,b\n1,x\n2,y\n3,z\n")).shuffle(3).select("b", x=["a"]).cache().batch(2)
    )
    assert elements(pickle.loads(pickle.dumps(dataset))) == elements(dataset)


def test_element_spec():
    rows = fl.from_tensor_slices(
        {"x": np.zeros((5, 8), np.float32), "words": [["a"], ["b", "c"], [], [], []]}
    )
    assert str(rows.element_spec) == "{'x': float32[8], 'words': str[None]}"
    assert rows.select("x").batch(2).element_spec["x"].shape == (None, 8)
    assert rows.select("x").batch(2, drop_remainder=True).element_spec["x"].shape == (2, 8)
    assert rows.padded_batch(2, 3).element_spec["words"].shape == (None, 3)
    assert repr(fl.range(3).take(2)).endswith(".take(count=2) of int64[]>")


def test_repr_uses_up_no_generator():
    stream = iter(range(3))
    dataset = fl.from_generator(lambda: stream)
    assert "from_generator" in repr(dataset) and list(dataset) == [0, 1, 2]


def test_cardinality_and_len():
    assert len(fl.range(10).shuffle().repeat(3).batch(4)) == 8
    assert fl.range(3).repeat().cardinality() == -1
    assert fl.range(3).filter(bool).cardinality() == -2
    assert elements(fl.range(0).repeat()) == []
    assert fl.range(5).apply(lambda ds: ds.skip(1)).reduce(0, lambda total, x: total + x) == 10
    with pytest.raises(TypeError, match="endless"):
        len(fl.range(3).repeat())


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("method", ["map", "map_batches", "filter", "filter_batches"])
def test_an_error_keeps_its_type_place_and_turn(save, method, settings):
    def faulty(row):
        if np.any(row["n"] == 10):
            raise KeyError("ten")
        return row["n"] >= 0

    path = save("n\n" + "".join(f"{i}\n" for i in range(30)))
    dataset, seen = getattr(fl.read_csv(path), method)(faulty).prefetch(), []
    with fl.options(**settings):
        assert len(list(dataset.take(10))) == 10
        with pytest.raises(KeyError, match="ten") as caught:
            seen.extend(dataset)
    assert len(seen) == 10
    assert caught.value.__notes__ == [f"while processing row 10 of {path}"]
    assert "faulty" in [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_a_failed_iterator_never_pretends_to_have_ended():
    iterator = iter(fl.range(3).map(lambda x: 1 // int(1 - x)))
    next(iterator)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            next(iterator)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("odd", [0.5, "x", (1, 2), [1], None])
def test_results_must_keep_one_type(odd, settings):
    seen = []
    with fl.options(**settings), pytest.raises(TypeError) as caught:
        seen.extend(fl.range(20).map(lambda x: odd if x == 9 else int(x)))
    assert len(seen) == 9 and "row 9" in caught.value.__notes__[0]


def test_batch_functions_are_checked():
    with pytest.raises(ValueError, match="one result for each element"):
        list(fl.range(9).map_batches(lambda x: x[x > 3]))
    with pytest.raises(TypeError, match="one bool for each"):
        list(fl.range(9).filter_batches(lambda x: x))


def test_large_results_come_in_small_blocks():
    sizes = []
    dataset = fl.range(600).map_batches(
        lambda x: sizes.append(len(x)) or np.zeros((len(x), 1 << 17), np.uint8)
    )
    assert sum(1 for _ in dataset) == 600 and max(sizes[1:]) << 17 <= 8 << 20


def test_unequal_shapes_name_the_remedy():
    rows, error = until_error(fl.from_tensor_slices([[1], [2], [3], [4, 5]]).batch(2))
    assert rows == [[[1], [2]]] and error.record == 3
    assert "padded_batch or ragged_batch" in str(error)


def test_select(save):
    rows = fl.read_csv(save("a,b,c,t,big\n1,2.5,3,x,1\n4,5.5,6,y,16777217\n"))
    picked = rows.select(
        "t", old="a", v=["a", "b"], span=slice("a", "c"), ints=[0, "c"], s=["t", "t"]
    )
    batch = next(iter(picked.batch(2)))
    assert list(batch) == ["t", "old", "v", "span", "ints", "s"]
    assert (batch["v"].dtype, batch["ints"].dtype) == (np.float32, np.int64)
    assert plain(batch["span"]) == [[1, 2.5, 3], [4, 5.5, 6]] and plain(batch["s"]) == [
        ["x", "x"],
        ["y", "y"],
    ]
    assert everywhere(rows.batch(2).as_tuple(["a", "c"], "t")) == [([[1, 3], [4, 6]], ["x", "y"])]
    before, error = until_error(rows.select(x=["b", "big"]))
    assert len(before) == 1 and "16777217" in str(error) and error.record == 1
    with pytest.raises(KeyError, match="did you mean 'big'"):
        list(rows.select("bigg"))
    with pytest.raises(TypeError, match="do not stack"):
        list(rows.select(x=["a", "t"]))


def test_origins_of_elements_made_from_several_rows(save):
    path = save("a\nb\nc\n", "t.txt")
    lines = fl.read_text(path)

    def rows(dataset):
        return [origin["row"] for origin, _ in everywhere(dataset.with_origin())]

    assert everywhere(lines.batch(2).with_origin())[0] == (
        {"file": [path] * 2, "row": [0, 1]},
        ["a", "b"],
    )
    assert rows(lines.window(2, 1)) == [0, 1, 2]
    assert rows(lines.flat_map(lambda _: fl.range(2))) == [0, 0, 1, 1, 2, 2]
    assert rows(lines.map(lambda s: [s, s]).unbatch()) == [0, 0, 1, 1, 2, 2]
    assert rows(fl.zip(lines.skip(1), fl.range(9))) == [1, 2]


def test_discarding_a_dataset_warns_at_the_line():
    dataset = fl.range(3)
    with pytest.warns(fl.FeedlineWarning, match=r"ds = ds.shuffle") as caught:
        dataset.shuffle(10)
    assert (caught[0].filename, caught[0].lineno) == (__file__, sys._getframe().f_lineno - 1)
    with pytest.warns(fl.FeedlineWarning, match="batch") as caught:
        for _ in range(30):  # Also once the interpreter has specialised the call.
            (dataset
                .map(abs)
                .batch(2))  # fmt: skip
    assert len(caught) == 30


def test_ordinary_code_gets_no_such_warning(capsys):
    dataset, kept = fl.range(3), []
    with warnings.catch_warnings(action="error"):
        kept.append(dataset.batch(2))
        kept.extend(map(dataset.take, [1, 2]))
        _train, _ = dataset.split([0.5, 0.5])
        list(dataset.shuffle(2))
        exec(compile("dataset.shuffle(2)", "<cell>", "single"))  # as notebooks run a last line
    assert "shuffle" in capsys.readouterr().out


def resources():
    return threading.active_count(), psutil.Process().num_fds()


def settles_at(baseline):
    """A dropped iterator tells its threads to leave, and does not wait for them."""
    deadline = time.monotonic() + 10
    while resources() != baseline and time.monotonic() < deadline:
        time.sleep(0.001)
    return resources() == baseline


@pytest.mark.slow
def test_leaving_early_frees_threads_and_files(tmp_path):
    fl.range(50_000).write_tfrecord(tmp_path / "n", 4, names="n")
    rows = fl.read_tfrecord(tmp_path / "n", cycle_length=2).prefetch()
    dataset = rows.shuffle().map(lambda row: row["n"], num_parallel_calls=2).batch(8).prefetch()
    gc.collect()
    baseline = resources()
    gc.disable()
    try:
        with fl.options(memory_limit=1 << 20):
            for _ in range(50):
                for _ in dataset:
                    break
                assert settles_at(baseline)
            with pytest.raises(ZeroDivisionError) as caught:
                list(dataset.map(lambda _: 1 // 0))
        assert settles_at(baseline) and caught.tb
    finally:
        gc.enable()


@pytest.mark.parametrize("ending", ["raise SystemExit(3)", "next(it); [0 for _ in it]"])
def test_the_process_exits_promptly(ending):
    program = f"""
import signal, time, feedline as fl
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out deaf to it.
it = iter(fl.range(10**12).map(lambda x: time.sleep(0.001) or x, 2).shuffle(10).prefetch())
print(next(it), flush=True)
{ending}"""
    process = subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.readline()
    if "next" in ending:
        process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=20)[1]
    assert (
        b"KeyboardInterrupt" in errors
        if "next" in ending
        else (process.returncode, errors) == (3, b"")
    )


def test_parallel_calls_keep_the_order():
    slow = fl.range(40).map(lambda x: time.sleep(x * 7 % 3 / 500) or (x, threading.get_ident()), 4)
    values, threads = zip(*slow)
    assert list(values) == list(range(40)) and len(set(threads)) > 1


def test_processes_keep_the_order_and_report_failures():
    values, workers = zip(
        *fl.range(200).map(lambda x: (f"#{x}", os.getpid()), 2, backend="processes")
    )
    assert list(values) == [f"#{i}" for i in range(200)] and os.getpid() not in workers
    with pytest.raises(ZeroDivisionError) as caught:
        list(fl.range(9).map(lambda x: 1 // int(x - 5), 1, backend="processes"))
    assert "<lambda>" in caught.value.__notes__[0] and "row 5" in caught.value.__notes__[1]
    with pytest.raises(RuntimeError, match="worker process died"):
        list(fl.range(9).map(lambda x: os._exit(1) if x == 5 else x, 2, backend="processes"))
    assert not [child for child in psutil.Process().children() if child.pid in workers]


def test_import_is_light():
    program = """
import sys, feedline as fl
list(fl.from_tensor_slices(["a"]).shuffle(2).batch(1))
print({"tensorflow", "torch", "jax", "ray", "pandas", "fsspec", "rich"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_positions_count_in_the_first_element_wherever_a_pass_starts(save):
    files = [save("x,y\n1,2\n1,2\n", "a.csv"), save("y,x\n2,1\n2,1\n2,1\n", "b.csv")]
    lines = fl.from_tensor_slices(['{"x": 1, "y": 2}', *['{"y": 2, "x": 1}'] * 4])
    for build in (
        lambda: fl.read_csv(files[0]).concatenate(fl.read_csv(files[1])).as_tuple(),
        lambda: fl.list_files(files).flat_map(fl.read_csv).as_tuple(0, 1),
        lambda: lines.shuffle().map(json.loads).as_tuple(),
        lambda: lines.shuffle(9, reshuffle_each_iteration=False).map(json.loads).as_tuple(),
    ):
        assert [element for _, element in check_resume(build)] == [(1, 2)] * 5


def test_repeat_refuses_a_generator_that_is_used_up_but_not_a_pass_that_is_empty():
    numbers = iter([1, 2])
    # A restore, as under the hostile settings, leaves a pass unfinished and gets the second.
    with pytest.raises(ValueError, match=r"gave rows before|lacks the rows before"):
        list(fl.from_generator(lambda: numbers).repeat().take(5))
    lucky = fl.from_generator(lambda: range(10)).shuffle(10).take(1).filter(lambda n: n < 8)
    assert len(elements(lucky.repeat().take(40))) == 40


def test_a_state_is_refused_for_a_generator_with_other_arguments():
    train, test = (fl.from_generator(iter, args=[name]).iterator() for name in ("train", "test"))
    with pytest.raises(ValueError, match="args"):
        test.load_state_dict(train.state_dict())


def test_options_reach_every_thread(save):
    wide = fl.list_files(save("a,b,c\n1,2,3\n"))
    counted = wide.map(lambda path: len(fl.read_csv(path).element_spec), 2)
    for dataset in wide.flat_map(fl.read_csv).prefetch(), counted:
        with fl.options(max_columns=2), pytest.raises(fl.DataError, match="max_columns"):
            list(dataset)


def test_a_ragged_of_narrow_strings_takes_a_longer_fill():
    words = fl.Ragged(np.array(["a", "b", "c"]), [0, 1, 3])
    assert words.to_dense("<pad>").tolist() == [["a", "<pad>"], ["b", "c"]]


def test_an_interrupt_while_strings_are_made_loses_no_row(monkeypatch):
    words = [str(n) for n in range(2000)]
    iterator = iter(fl.from_tensor_slices({"n": np.arange(2000), "w": words}))
    rows = [next(iterator)]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupted = property(Mock(side_effect=KeyboardInterrupt))
        patch.setattr("feedline.data.columns.Strings.offsets", interrupted)
        rows.extend(iterator)
    assert plain([*rows, *iterator]) == [{"n": n, "w": word} for n, word in enumerate(words)]


def test_two_threads_cannot_be_in_next_at_once():
    iterator = iter(fl.range(1).map(lambda _: next(iterator)))
    with pytest.raises(ValueError, match="under a lock"):
        next(iterator)


def test_an_iterator_pickles_at_its_position():
    iterator = iter(fl.range(9).shuffle(3))
    next(iterator)
    assert list(pickle.loads(pickle.dumps(iterator))) == list(iterator)


def test_choosing_by_position_calls_a_cached_function_once_for_each_row():
    calls = []
    rows = fl.range(5).map(lambda n: calls.append(n) or {"n": n}).cache().shuffle(3).as_tuple()
    assert [sorted(rows) for _ in range(2)] == [[(n,) for n in range(5)]] * 2
    assert calls == list(range(5))
