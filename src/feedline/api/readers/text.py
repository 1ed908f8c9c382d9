"""Reading text and CoNLL files."""

from collections.abc import Sequence

from feedline.api.dataset import Dataset
from feedline.api.readers.common import OnError, file_dataset, options_in, reader
from feedline.formats.lines import Lines
from feedline.storage.listing import Files, Path
from feedline.storage.names import CONLL, TEXT
from feedline.storage.store import StorageOptions


@reader
def read_text(
    files: Files,
    *,
    encoding: str = "utf-8",
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Each line as a `str`, empty ones too, without its line end or a byte-order mark.

    Lines end in LF or CRLF. CR alone ends them only in a file whose first 16 KiB have no LF.
    """
    return file_dataset(
        files,
        options_in(locals()),
        lambda _, encoding: Lines(encoding),
        extensions=TEXT,
        encoding=encoding,
    )


@reader
def read_conll(
    files: Files,
    columns: Sequence[str | None] = ("tokens", "tags"),
    *,
    encoding: str = "utf-8",
    words_only: bool | None = None,
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Sentences from files with a token on each line and a blank line after each sentence.

    Each element is a dict with an array of text for each of `columns`; None leaves a column out.
    `words_only` leaves out CoNLL-U's multiword ranges (`1-2`) and empty nodes (`1.1`). By default
    that is done in files whose lines start with CoNLL-U's IDs.

    If a file's first 64 KiB have a tab between two values, only tabs separate its columns, and a
    `# comment` before a sentence is passed over. Otherwise spaces separate them. A `-DOCSTART-`
    line ends a sentence too. Skipping a bad line leaves out its whole sentence.
    """
    from feedline.formats.conll import Conll

    return file_dataset(
        files,
        options_in(locals()),
        lambda _, **given: Conll(**given),
        extensions=CONLL,
        columns=columns,
        encoding=encoding,
        words_only=None if words_only is None else bool(words_only),
    )
