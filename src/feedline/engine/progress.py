"""A line on standard error that says how far some long work has got."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from time import monotonic

from feedline.config import current_options
from feedline.data.block import Block
from feedline.data.lists import flatten
from feedline.engine.launchers import rank_and_world
from feedline.plan.node import UNKNOWN, Node
from feedline.plan.rewrite import peel

DELAY = 2.0  # seconds before a bar appears
_REDRAW, _NEW_LINE = 0.2, 10.0  # seconds between two drawings, on a screen and in a log
_BAR_WIDTH = 24

# Held by the work that has the line. Work inside it, such as the counting for a write, shows none.
_line = threading.Lock()


class Bar:
    """It writes a single line over and over, which terminals and notebooks both understand.

    rich's own `Progress` would take over `sys.stdout`, and needs ipywidgets in a notebook.
    """

    def __init__(self, title: str, total: int = UNKNOWN, unit: str = "rows") -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done = self._width = 0
        self.began = monotonic()
        self.on_screen = _on_screen()
        self.pause = _REDRAW if self.on_screen else _NEW_LINE

    def advance(self, amount: int) -> None:
        self._done += amount

    def track(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The same blocks, whose rows are counted as they pass."""
        for block in blocks:
            self._done += len(flatten(block.origins)[1]) if block.origins.rank else len(block)
            yield block

    def draw(self) -> None:
        from rich.console import Console
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        console = Console(stderr=True, force_jupyter=False, highlight=False)
        line = Text(f"{self._title} ")
        if self._total > 0 and self.on_screen:
            bar = ProgressBar(self._total, self._done, width=_BAR_WIDTH)
            line.append_tokens((part.text, part.style) for part in console.render(bar))
            line.pad_right(len(self._title) + _BAR_WIDTH + 2 - len(line))
        line.append(self._figures())
        if not self.on_screen:
            _write(f"{line.plain}\n")
            return
        line.truncate(console.width - 1)  # A line that wraps cannot be written over.
        line.pad_right(self._width - len(line))
        with console.capture() as styled:
            console.print(line, end="", soft_wrap=True)
        self._width = len(line)
        _write(f"\r{styled.get()}")

    def _figures(self) -> str:
        done, total, seconds = self._done, self._total, monotonic() - self.began
        if not done:
            return f"for {_clock(seconds)}"
        if done > total:
            return f"{done:,} {self._unit} in {_clock(seconds)}"
        left = _clock(seconds * (total - done) / done)
        return f"{100 * done // total}% of {total:,} {self._unit} in {_clock(seconds)}, {left} left"

    def finish(self) -> None:
        """A screen is left as it was, and a log gets the last figures."""
        if not self.on_screen:
            self.draw()
        elif self._width:
            _write(f"\r{' ' * self._width}\r")


@contextmanager
def progress(title: str, total: int = UNKNOWN, unit: str = "rows") -> Iterator[Bar]:
    """A bar for work that the caller waits for. A thread draws it, so it shows during a stall."""
    bar = Bar(title, total, unit)
    if (delay := _delay(bar)) is None or not _line.acquire(blocking=False):
        yield bar
        return
    ended = threading.Event()

    def keep_drawing() -> None:
        pause = delay
        while not ended.wait(pause):
            bar.draw()
            pause = bar.pause
        bar.finish()

    drawer = threading.Thread(target=keep_drawing, name="feedline-progress", daemon=True)
    try:
        drawer.start()
        yield bar
    finally:
        ended.set()
        _line.release()
        drawer.join()


def with_progress(title: str, total: int, blocks: Iterator[Block]) -> Iterator[Block]:
    """A bar for work that is done as a loop takes its blocks, and that may be left at any block.

    It shows only if the loop mostly waits for them. A training loop has a bar of its own.
    """
    bar = Bar(title, total)
    if (delay := _delay(bar)) is None:
        yield from blocks
        return
    asked, waited, due, shown = monotonic(), 0.0, 0.0, False
    try:
        for block in bar.track(blocks):
            now = monotonic()
            waited += now - asked
            wanted = not delay or waited >= max(delay, (now - bar.began) / 2)
            if (shown or wanted) and now >= due and not _line.locked():
                bar.draw()
                shown, due = True, now + bar.pause
            yield block
            asked = monotonic()
    finally:
        if shown:
            bar.finish()


def rows_in(plan: Node) -> int:
    """The total for a bar that tracks a plan's blocks, if that is known without reading."""
    rows = peel(plan, lambda step: step.one_to_one or step.makes_batches or step.kind == "rows")[0]
    return rows.cardinality()


def _delay(bar: Bar) -> float | None:
    """The seconds after which to show a bar, or None for never."""
    if (wanted := current_options().progress) is not None:
        return 0 if wanted else None
    return DELAY if bar.on_screen and _is_first_process() else None


def _on_screen() -> bool:
    if type(sys.stderr).__module__.startswith(("ipykernel", "google.colab")):
        return True
    with suppress(AttributeError, ValueError):  # There is no such stream, or it is closed.
        return sys.stderr.isatty()
    return False


def _is_first_process() -> bool:
    from multiprocessing import current_process

    with suppress(RuntimeError, ValueError):  # The rank cannot be told.
        return not current_process().daemon and rank_and_world()[0] == 0  # Workers are daemons.
    return False


def _write(text: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # A bar must never stop the work.
        sys.stderr.write(text)
        sys.stderr.flush()


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
