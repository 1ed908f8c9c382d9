import base64
import io
import json
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import elements
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from feedline.data.columns import arrow_view
from feedline.inspection.sketches import BINS, Spread, Tally

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    "'''); raise SystemExit #",
    "line\nraise SystemExit\\",
    "\x1b[2J\x1b]0;title\x07",
    "[/bold][red]:smile:",
    "\u202eevil 字{x}",
]


def run(*arguments):
    result = CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def report(*arguments):
    found = json.loads(run(*arguments, "--json"), parse_constant=pytest.fail)
    return found | {"fields": {field["name"]: field for field in found["fields"]}}


def pasted(*arguments):
    """The elements that the printed call gives."""
    output, scope = run(*arguments), {}
    exec(output[output.rindex("\nimport feedline as fl\n") :], scope)
    return elements(scope["ds"])


def counts(field):
    return {common["value"]: common["count"] for common in field["commonest"]}


def write_examples(path, rows):
    with fl.TFRecordWriter(path, overwrite=True) as writer:
        for row in rows:
            writer.write(fl.serialize_example(row))
    return path


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.parametrize("block_rows", [None, 37])
@pytest.mark.parametrize("kind", ["csv", "parquet", "tfrecord"])
def test_figures_match_numpy(tmp_path, kind, block_rows):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal(500) * np.arange(500)).round() / 4  # The range keeps growing.
    n, word = rng.integers(-3, 4, 500), rng.choice(["a", "bb", "cccc"], 500)
    source = fl.from_tensor_slices({"x": x, "n": n, "word": word})
    paths = getattr(source, f"write_{kind}")(tmp_path / "part", 3)
    with fl.options(block_rows=block_rows):
        found = report(tmp_path / "part")

    assert (found["format"], found["rows"]) == (kind, 500)
    assert {file["path"]: file["rows"] for file in found["files"]} == dict(
        zip(paths, [167, 167, 166])
    )
    values = found["fields"]["x"]["values"]
    assert (values["min"], values["max"]) == (x.min(), x.max())
    assert (values["mean"], values["std"]) == pytest.approx((x.mean(), x.std()))
    assert values["counts"] == np.histogram(x, values["edges"])[0].tolist()
    assert found["fields"]["x"]["distinct"] == len(set(x))
    assert counts(found["fields"]["n"]) == Counter(n.tolist())
    assert counts(found["fields"]["word"]) == Counter(word.tolist())
    assert found["fields"]["word"]["sizes"]["mean"] == pytest.approx(
        np.strings.str_len(word).mean()
    )


@pytest.mark.parametrize(
    "values",
    [
        np.array([0, 2**63 - 1, -(2**63), -1, 5]),
        np.array([2**64 - 1, 2**64 - 3, 2**64 - 100], np.uint64),
        np.array([-128, 127, 0], np.int8),
        np.array([1.0, -1e-300, 1.7e308, -1.7e308, 0]),
        np.array([0, 5e-324, -5e-324]),
        np.array([1, 1, 1 + 2**-23], np.float32),
        np.array([65504, -65504, 0.1], np.float16),
        np.zeros(3),
    ],
    ids=str,
)
def test_histograms_are_exact_at_the_extremes(values):
    whole, piecewise = Spread(), Spread()
    whole.add(values)
    for value in values:
        piecewise.add(value[None])
    edges, found = whole.histogram()
    expected = Counter(sum(edge <= value for edge in edges[1:-1]) for value in values.tolist())
    assert found == [expected[number] for number in range(len(edges) - 1)]
    assert len(found) <= BINS
    assert piecewise.histogram() == (edges, found)


def test_a_full_tally_keeps_its_bounds():
    values = np.random.default_rng(0).zipf(1.3, 50_000)
    values[-9000::2] = -1  # It becomes common only after much has been forgotten.
    tally, truth = Tally(100), Counter(values.tolist())
    for part in np.split(values, 100):
        tally.add(arrow_view(part))
        assert len(tally) <= 100
    assert 0 < tally.slack <= len(values) / 100
    found = tally.commonest(10)
    assert [value for value, _, _ in found[:5]] == [value for value, _ in truth.most_common(5)]
    assert {exact for _, _, exact in found} == {True, False}
    for value, count, exact in found:
        assert 0 <= truth[value] - count <= (0 if exact else tally.slack)


def test_lower_bounds_are_marked(save):
    path = save("id,long\n" + "".join(f"{i},{'x' * 201}\n" for i in range(10_050)))
    fields = report(path)["fields"]
    assert [(f["distinct"], f["distinct_exact"]) for f in fields.values()] == [
        (10_001, False),
        (1, False),
    ]
    assert "≥10,001" in run(path) and "lower bound" in run(path)
    assert "≥" not in run(save("a,b\n1,x\n", "small.csv"))


def test_missing_values_lists_structs_and_times(tmp_path):
    table = {
        "x": [1.5, None, float("inf"), float("nan")],
        "flag": [True, None, True, False],
        "text": ["né", None, "", "né"],
        "items": [[1, 2, 3], [], [4, None], [5]],
        "point": [{"a": 1}, {"a": 2}, {"a": 2}, {"a": 3}],
        "day": np.array(["2020-01-01", "NaT", "2020-03-01", "2020-03-01"], "M8[D]"),
        "nothing": pa.nulls(4, pa.float32()),
    }
    pq.write_table(pa.table(table), path := tmp_path / "all.parquet")
    x, flag, text, items, point, day, nothing = report(path)["fields"].values()
    assert (x["count"], x["missing"], x["not_finite"], x["values"]["max"]) == (3, 1, 2, 1.5)
    assert (flag["missing"], counts(flag)) == (1, {True: 2, False: 1})
    assert (text["missing"], text["sizes"]["max"], counts(text)) == (1, 2, {"né": 2, "": 1})
    assert (items["shape"], items["missing"], items["lengths"]["counts"]) == ([None], 1, [1] * 4)
    assert (point["name"], point["values"]["mean"]) == ("point/a", 2)
    assert (day["values"]["min"], counts(day)["2020-03-01"]) == ("2020-01-01", 2)
    assert (nothing["missing"], nothing["values"], nothing["distinct"]) == (4, None, 0)

    rows = pasted(path, "--html", tmp_path / "page.html")
    assert [row["flag"] for row in rows] == [True, False, True, False]
    assert list(rows[0]) == list(table)
    assert rows[2]["items"] == [4, 0] and "'items': 0,  # 1 missing" in run(path)


def test_lines_records_and_empty_files(save, tmp_path):
    assert counts(report(save("a\nb\na\n", "lines.txt"))["fields"]["text"]) == {"a": 2, "b": 1}
    path = write_examples(tmp_path / "raw.tfrecord", [{"a": 1}] * 3)
    assert report(path, "--format", "records")["fields"]["record"]["count"] == 3
    for name, content in [("e.csv", "a,b\n"), ("e.txt", ""), ("e.tfrecord", ""), ("e.jsonl", "")]:
        assert report(save(content, name))["rows"] == 0
        assert pasted(save(content, name), "--html", tmp_path / "page.html") == []


def test_bad_rows_raise_or_are_counted(save):
    path = save("a,b\n1,2\n3\n4,5\n")
    with pytest.raises(fl.DataError, match="data.csv, line 3"):
        run(path)
    with pytest.warns(fl.FeedlineWarning):
        found = report(path, "--skip-errors")
        assert pasted(path, "--skip-errors") == [{"a": 1, "b": 2}, {"a": 4, "b": 5}]
    assert (found["rows"], found["skipped"]) == (2, 1)


def test_the_call_keeps_the_flags_and_fills_late_gaps(save):
    path = save("1|x|0.5|7\n" * 10_001 + "|||7\n")
    flags = "--no-header", "--names", "n,s,f,k", "--defaults", "f=inf", "--defaults", "s=none"
    assert pasted(path, *flags)[-2:] == [
        {"n": 1, "s": "x", "f": 0.5, "k": 7},
        {"n": 0, "s": "none", "f": float("inf"), "k": 7},
    ]
    assert "'n': 0,  # 1 missing; choose the default" in run(path, *flags)


def test_the_call_gives_a_turn_without_a_weight_its_full_weight(save):
    turns = [{"content": "a", "weight": 0, "train": False}, {"content": "b"}]
    (chat,) = pasted(save(json.dumps({"messages": turns}), "a.jsonl"))
    assert (chat["messages"]["weight"], chat["messages"]["train"]) == ([0, 1], [False, True])


def test_the_call_fills_gaps_inside_lists_and_objects(save):
    rows = [{"m": {"n": 1, "ok": True}, "l": [1, None], "s": "a"}, {"m": {}, "l": [], "s": None}]
    path = save("\n".join(map(json.dumps, rows)), "a.jsonl")
    assert pasted(path, "--defaults", "s=none") == [
        {"m": {"n": 1, "ok": True}, "l": [1, 0], "s": "a"},
        {"m": {"n": 0, "ok": False}, "l": [], "s": "none"},
    ]


def test_the_call_spells_out_features(tmp_path):
    rows = [{"n": 1, "x": [0.5, 1.5], "s": b"a", "v": [1]}, {"v": [2, 3]}]
    path = write_examples(tmp_path / "data.tfrecord", rows)
    assert pasted(path) == [rows[0], {"n": 0, "x": [None, None], "s": b"", "v": [2, 3]}]
    assert pasted(path, "--defaults", "n=-1")[1]["n"] == -1


@pytest.mark.parametrize("kind", ["jsonl", "tfrecord"])
def test_hostile_text_stays_text(save, tmp_path, kind):
    rows = [dict.fromkeys(HOSTILE, True) | {"cell": text} for text in HOSTILE * 2]
    rows.append({"cell": HOSTILE[0]})
    path = save("".join(json.dumps(row) + "\n" for row in rows), f"it's & more.{kind}")
    if kind == "tfrecord":
        write_examples(path, rows)

    assert [set(row) for row in pasted(path)] == [set(rows[0])] * len(rows)
    assert set(counts(report(path)["fields"]["cell"])) == set(HOSTILE)
    output = run(path, "--html", tmp_path / "page.html")
    assert output.replace("\n", "").isprintable() and "[/bold][red]:smile:" in output
    page = Page(tmp_path / "page.html")
    assert not {"script", "img"} & {tag for tag, _ in page.tags}
    assert not any(name.startswith("on") for _, given in page.tags for name in given)
    assert {HOSTILE[0], HOSTILE[1], f'"{HOSTILE[0]}"'} <= set(page.text)


def test_the_page_holds_its_images(tmp_path):
    def picture(kind):
        Image.new("RGB", (4, 3)).save(buffer := io.BytesIO(), kind)
        return buffer.getvalue()

    images = {kind: picture(kind) for kind in ("jpeg", "png", "gif", "webp")}
    values = [b"<svg onload=alert(1)>", *images.values()] * 3
    path = write_examples(tmp_path / "data.tfrecord", [{"image": value} for value in values])
    assert report(path, "--html", tmp_path / "page.html")["fields"]["image"]["images"] == 12
    tags = Page(tmp_path / "page.html").tags
    links = [given[name] for _, given in tags for name in ("src", "href") if name in given]
    urls = [
        f"data:image/{k};base64,{base64.b64encode(data).decode()}" for k, data in images.items()
    ]
    assert links == urls * 2


def test_html_never_replaces_a_data_file(save):
    first, second = save("a\n1\n", "a.csv"), save("a\n2\n", "b.csv")
    with pytest.raises(ValueError, match="--html takes the page to write"):
        run("--html", first, second)
    assert elements(fl.read_csv(first)) == [{"a": 1}]


@pytest.mark.parametrize(
    "name",
    [
        "tabular/titanic_train.csv",
        "tabular/winequality-red.csv",
        "text/wnut17/emerging.dev.conll",
        "tfrecord/objdet_anki_cars.record",
        "tfrecord/tfx_sequence.tfrecord.gz",
        "tfrecord/tfx_taxi.tfrecord.gz",
    ],
)
def test_real_files(shared_data, name):
    assert len(pasted(shared_data / name)) == report(shared_data / name)["rows"] > 0
