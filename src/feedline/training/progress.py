"""The loss and speed of training, on the terminal and in the event log."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import NamedTuple, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from feedline.training.events import EventLog
from feedline.training.inputs import Pair, count_rows

_LOG_STEPS, _DRAW_SECONDS = 100, 0.2


class _Reading(NamedTuple):
    time: float
    rows: int
    waited: float


class StepProgress:
    def __init__(
        self,
        loss: Callable[[], float | None],
        log: EventLog | None,
        step: int,
        last_step: int | None,
        visible: bool,
    ) -> None:
        self._loss, self._log = loss, log
        console = Console(stderr=True)
        self._bar = Progress(
            TextColumn("step"),
            MofNCompleteColumn(),
            BarColumn(),
            TextColumn("{task.description}"),
            console=console,
            auto_refresh=False,
            redirect_stdout=False,
            disable=not (visible and (console.is_terminal or console.is_jupyter)),
        )
        self._task = self._bar.add_task("", total=last_step, completed=step)
        self._step, self._rows, self._waited = step, 0, 0.0
        self._start = self._logged = self._read()
        self._draw_at = 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:  # Older versions of rich would print an empty line.
            self._bar.stop()

    def timed(self, batches: Iterator[Pair]) -> Iterator[Pair]:
        began = perf_counter()
        for batch in batches:
            self._waited += perf_counter() - began
            self._rows += count_rows(batch[1])
            yield batch
            began = perf_counter()

    def stepped(self, step: int) -> None:
        self._step = step
        if step % _LOG_STEPS == 0:
            self._record()
        if perf_counter() >= self._draw_at:
            self._draw()

    def flush(self) -> None:
        """Brings the bar and the log's files up to the latest step."""
        if self._rows > self._logged.rows:
            self._record()
        if self._rows:
            self._draw()
        if self._log:
            self._log.flush()

    def _read(self) -> _Reading:
        return _Reading(perf_counter(), self._rows, self._waited)

    def _since(self, then: _Reading) -> dict[str, float]:
        now, loss = self._read(), self._loss()
        seconds = now.time - then.time
        return ({} if loss is None else {"loss": loss}) | {
            "rows_per_second": (now.rows - then.rows) / seconds,
            "input_wait": (now.waited - then.waited) / seconds,
        }

    def _record(self) -> None:
        scalars, self._logged = self._since(self._logged), self._read()
        if self._log:
            self._log.add(self._step, scalars)

    def _draw(self) -> None:
        self._draw_at = perf_counter() + _DRAW_SECONDS
        if self._bar.disable:
            return
        scalars = self._since(self._start)
        loss = f"loss {scalars['loss']:.4g}  " if "loss" in scalars else ""
        speed = "{rows_per_second:,.0f} rows/s  {input_wait:.0%} waiting for input"
        text = loss + speed.format(**scalars)
        self._bar.update(self._task, completed=self._step, description=text, refresh=True)
