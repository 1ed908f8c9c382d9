"""How many rows to give a user's function at a time."""

from feedline.config import Options


class Pace:
    """Starts small and grows, up to a block's worth of output or a twentieth of a second.

    The first result comes promptly, `take(5)` calls a slow function only a few times, and a
    function that turns a path into an image cannot fill the memory.
    """

    def __init__(self, options: Options, rows: int = 1, growth: int = 4) -> None:
        self._options, self._growth = options, growth
        self.rows = min(rows, options.block_rows or rows)
        self.most_bytes = 2 * options.largest_block  # where to stop early if results grow suddenly

    def record(self, rows: int, nbytes: int, seconds: float = 0) -> None:
        if rows:
            grown = self._growth * self.rows
            in_time = int(rows * 0.05 / seconds) if seconds else grown
            self.rows = max(1, min(grown, in_time, self._options.rows_per_block(nbytes / rows)))
