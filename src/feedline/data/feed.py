"""Reading a stream of blocks in pieces of another size."""

from collections.abc import Iterator

from feedline.data.block import Block, Trail, discard, join, trail
from feedline.data.cursor import START, Cursor


class Feed:
    """Reads a stream of blocks in pieces of the caller's size, and knows its exact position."""

    def __init__(self, blocks: Iterator[Block], cursor: Cursor = START) -> None:
        self._blocks = blocks
        self._block: Block | None = None
        self._used = self._size = 0
        self._start = cursor
        self.error: Exception | None = None

    @property
    def cursor(self) -> Cursor:
        return self._start.advanced(self._used)

    @property
    def at_hand(self) -> int:
        """How many rows the current block has left."""
        return self._size - self._used

    @property
    def row_bytes(self) -> float:
        """The mean size of the current block's rows."""
        return self._block.nbytes / self._size if self._block else 0

    def ready(self) -> int:
        """`at_hand`, after reading on if there are none. 0 at an end or an error."""
        if self._used == self._size and not self.error:
            try:
                self._block = next(self._blocks, None)
            except Exception as error:  # It belongs to the next row, which may never be asked for.
                self._block, self.error = None, error
            if self._block is not None:
                self._start, self._used, self._size = self._block.cursor, 0, len(self._block)
        return self.at_hand

    def read(self, most: int) -> Block | None:
        """The next rows, up to `most` and without a copy; None at the end."""
        count = min(most, self.ready())
        if self.error:
            raise self.error
        if self._block is None:
            return None
        self._used += count
        return self._block.slice(self._used - count, self._used)

    def pieces(self, count: int) -> Iterator[Block]:
        """The next `count` rows, or as many as there are, fit to be held together."""
        compactor = Compactor()
        while count and (piece := self.read(count)) is not None:
            count -= len(piece)
            yield compactor.admit(piece)


class Compactor:
    """Makes `nbytes` true for blocks that are held together.

    A slice, or one column of many, can be a view that keeps a far larger buffer alive. Such a block
    is copied, unless the blocks before it hold that buffer anyway.
    """

    def __init__(self) -> None:
        self._first: list[Block] = []  # Two blocks waste little, and most holders get no more.
        self._held: set[int] = set()

    def admit(self, block: Block) -> Block:
        if len(self._first) < 2:
            self._first.append(block)
            return block
        self._held = self._held or {key for first in self._first for key in first.buffers()}
        new = {key: size for key, size in block.buffers().items() if key not in self._held}
        if sum(new.values()) > 2 * block.nbytes + 4096:
            return block.compact()
        self._held.update(new)
        return block


class Backlog:
    """Rows that an operator has read and not yet used, and the cursor of the oldest."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []

    def __len__(self) -> int:
        return sum(map(len, self._blocks))

    def add(self, block: Block) -> None:
        self._blocks.append(block)

    def rows(self) -> Block:
        return join(self._blocks)

    def trail(self) -> Trail:
        return trail(self._blocks)

    def drop(self, count: int) -> None:
        self._blocks = list(discard(self._blocks, count))
