"""The report as one HTML page, with no scripts and no links to other files.

It is built as a tree of elements, so users' text is escaped by construction.
"""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from rich.filesize import decimal

from feedline.errors import printable
from feedline.inspection import wording
from feedline.inspection.report import Distribution, Field, Report

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_LISTED = 1000  # files or classes


def page(report: Report, images: Mapping[str, Sequence[str]]) -> str:
    """`images` has data URLs by field."""
    others = len(report.files) - 1
    title = printable(report.files[0].path) + (f" and {others:,} more" if others else "")
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("title", text=title),
        _tag("style", text=files(__package__).joinpath("page.css").read_text("utf-8")),
    )
    body = _tag(
        "body",
        _tag("h1", text=title),
        _tag("p.headline", text=wording.headline(report)),
        _tag("h2", text="Fields"),
        _tag("div.cards", *(_card(f, images.get(f.name, ())) for f in report.fields)),
        _tag("p.note", text=wording.LOWER_BOUND if wording.has_lower_bounds(report) else ""),
        *_classes(report),
        *_damage(report),
        _tag("h2", text="Read it in Python"),
        _tag("pre", text=report.python),
        _tag("h2", text="Files"),
        _files(report),
    )
    html = tostring(_tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{html}\n"


def _tag(selector: str, /, *children: Element, text: str = "", **attributes: str) -> Element:
    """An element from `tag` or `tag.class`."""
    name, _, style = selector.partition(".")
    element = Element(name, attributes | ({"class": style} if style else {}))
    element.text = text
    element.extend(children)
    return element


def _card(field: Field, images: Sequence[str]) -> Element:
    name = _tag("h3", text=printable(field.name))
    card = _tag(
        "section.wide" if images else "section",
        _tag("header", name, _tag("code", text=wording.type_of(field))),
        _tag("p.facts", *_facts(field)),
    )
    if images:
        thumbnails = (_tag("img", src=url, alt="one of the first images") for url in images)
        card.append(_tag("div.images", *thumbnails))
    card.extend(_plot(what, spread) for what, spread in wording.distributions(field).items())
    if commonest := wording.commonest(field)[:5]:
        rows = [(wording.quoted(c.value, 80), wording.times(c), c.count) for c in commonest]
        card.append(_ranking(rows, field.count))
    return card


def _facts(field: Field) -> Iterator[Element]:
    yield _tag("span", text=wording.counted(field.count, "value"))
    yield _tag("span", text=f"{wording.distinct(field)} distinct")
    if field.missing:
        share = field.missing / (field.missing + field.count)
        yield _tag("span.missing", text=f"{field.missing:,} missing ({100 * share:.3g}%)")
    for remark in wording.remarks(field):
        yield _tag("span", text=remark)


def _plot(what: str, spread: Distribution) -> Element:
    if len(spread.counts) == 1:
        return _tag("p.note", text=f"{what}: always {wording.span(spread)}")
    bars = (
        _tag(
            "span.filled" if count else "span",
            style=f"--share: {count / max(spread.counts):.2%}",
            title=f"from {wording.shown(edge)}: {count:,}",
        )
        for edge, count in zip(spread.edges, spread.counts)
    )
    figure = "figure" if what == "values" else "figure.lengths"
    if spread.mean is not None and spread.std is not None:
        what += f", mean {wording.rounded(spread.mean, 4)}, std {wording.rounded(spread.std, 3)}"
    labels = (wording.shown(spread.min), what, wording.shown(spread.max))
    caption = _tag("figcaption", *(_tag("span", text=label) for label in labels))
    return _tag(figure, _tag("div.bars", *bars), caption)


def _classes(report: Report) -> Iterator[Element]:
    if report.classes:
        rows = [(printable(name), f"{n:,}", n) for name, n in report.classes.items()]
        yield _tag("h2", text="Classes")
        yield _tag("section", _ranking(rows[:_MOST_LISTED], max(report.classes.values())))


def _damage(report: Report) -> Iterator[Element]:
    if report.damaged:
        yield _tag("h2", text=wording.damage(report))
        yield _tag("pre", text="\n".join(report.damaged))


def _files(report: Report) -> Element:
    rows = [
        (
            printable(file.path),
            f"{wording.counted(file.rows, 'row')}, {decimal(file.bytes)}",
            file.rows,
        )
        for file in report.files[:_MOST_LISTED]
    ]
    if rest := report.files[_MOST_LISTED:]:
        rows.append(
            (f"and {len(rest):,} more", wording.counted(sum(f.rows for f in rest), "row"), 0)
        )
    return _tag("section", _ranking(rows, max(file.rows for file in report.files)))


def _ranking(rows: Sequence[tuple[str, str, int]], whole: int) -> Element:
    """Lines of (label, figure, amount), each over a bar that shows the amount's share."""
    lines = (
        _tag(
            "li",
            _tag("span", text=label, title=label),
            _tag("span", text=figure),
            style=f"--share: {amount / max(whole, 1):.2%}",
        )
        for label, figure, amount in rows
    )
    return _tag("ol", *lines)
