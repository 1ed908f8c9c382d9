"""The result of profiling, as text, as HTML and as a trace."""

import json
import os
import textwrap
from dataclasses import dataclass
from html import escape
from pathlib import Path

from feedline.profiling.timer import Span, Stage

_TITLES = ["stage", "elements", "rows", "own (s)", "waiting (s)"]


@dataclass(frozen=True, repr=False)
class Profile:
    """What `Dataset.profile` found. It prints as a table, and displays as one in a notebook.

    Attributes:
        stages: Each step, sources first. The last is the delivery of elements to your loop.
        bottleneck: The stage with the most own time on the busiest thread.
        advice: What to change, the most important first.
        complete: Whether the pass reached its end, and not a limit.
    """

    stages: list[Stage]
    bottleneck: Stage
    advice: list[str]
    complete: bool
    _spans: list[Span]

    @property
    def seconds(self) -> float:
        """How long an empty loop over these elements takes."""
        return self.stages[-1].own_seconds + self.stages[-1].waiting_seconds

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the first 200,000 requests for blocks as a JSON trace, which Perfetto opens."""
        threads = {t: n for n, t in enumerate(dict.fromkeys(s.thread for s in self._spans), 1)}
        names = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": n, "args": {"name": thread.name}}
            for thread, n in threads.items()
        ]
        spans = [
            {
                "ph": "X",
                "name": span.stage.description,
                "pid": 1,
                "tid": threads[span.thread],
                "ts": round(span.start * 1e6, 3),
                "dur": round(span.seconds * 1e6, 3),
            }
            for span in sorted(self._spans, key=lambda span: span.start)
        ]
        Path(path).write_text(json.dumps({"traceEvents": names + spans}), encoding="utf-8")

    def __repr__(self) -> str:
        rows = [_TITLES, *map(_cells, self.stages)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
            for name, *figures in rows
        ]
        lines[1 + self.stages.index(self.bottleneck)] += "  <- bottleneck"
        notes = [textwrap.fill(f"- {note}", 100, subsequent_indent="  ") for note in self.advice]
        return "\n".join([self._headline(), "", *lines, "", *notes]).rstrip()

    def _repr_html_(self) -> str:
        longest = max(stage.own_seconds for stage in self.stages) or 1
        rows = "".join(
            _html_row(stage, stage.own_seconds / longest, stage is self.bottleneck)
            for stage in self.stages
        )
        titles = "".join(f"<th>{title}</th>" for title in [*_TITLES, ""])
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.advice)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{self._headline()}</p>'
            f"<table><thead><tr>{titles}</tr></thead><tbody>{rows}</tbody></table>"
            f"<ul>{notes}</ul></div>"
        )

    def _headline(self) -> str:
        last, ending = self.stages[-1], "" if self.complete else ", stopped at the limit"
        rate = last.rows / self.seconds if self.seconds else 0
        return f"{last.elements:,} elements in {self.seconds:.3g} s, {rate:,.0f} rows/s{ending}"


def _cells(stage: Stage) -> list[str]:
    counts = f"{stage.elements:,}", f"{stage.rows:,}"
    return [stage.description, *counts, f"{stage.own_seconds:.3f}", f"{stage.waiting_seconds:.3f}"]


def _html_row(stage: Stage, share: float, bottleneck: bool) -> str:
    name, *figures = map(escape, _cells(stage))
    colour, label = ("#d9662b", " bottleneck") if bottleneck else ("#3b74d9", "")
    bar = f"display: inline-block; height: 0.8em; width: {8 * share:.2f}em; background: {colour}"
    return (
        f'<tr><td style="text-align: left"><code>{name}</code></td>'
        + "".join(f'<td style="text-align: right; padding: 0 0.6em">{n}</td>' for n in figures)
        + f'<td style="text-align: left"><span style="{bar}"></span>{label}</td></tr>'
    )
