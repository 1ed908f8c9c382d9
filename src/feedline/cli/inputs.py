"""The flags that say how to read files, and the dataset that they describe."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from feedline import _native
from feedline.api.dataset import Dataset
from feedline.api.readers import arrow, csv, json, media, parquet, text, tfrecord
from feedline.cli.images import read_images
from feedline.config import options
from feedline.sources.loose_files import IMAGES
from feedline.storage import names, signatures
from feedline.storage.content import sniff
from feedline.storage.listing import Listing
from feedline.storage.locations import split_location
from feedline.storage.splits import ALL
from feedline.storage.store import File


class Kind(StrEnum):
    csv = "csv"
    jsonl = "jsonl"
    parquet = "parquet"
    arrow = "arrow"
    tfrecord = "tfrecord"
    records = "records"
    text = "text"
    conll = "conll"
    webdataset = "webdataset"
    images = "images"


_READERS: dict[Kind, Callable[..., Dataset]] = {
    Kind.csv: csv.read_csv,
    Kind.jsonl: json.read_jsonl,
    Kind.parquet: parquet.read_parquet,
    Kind.arrow: arrow.read_arrow,
    Kind.tfrecord: tfrecord.read_tfrecord,
    Kind.records: tfrecord.read_records,
    Kind.text: text.read_text,
    Kind.conll: text.read_conll,
    Kind.webdataset: media.read_webdataset,
    Kind.images: read_images,
}
_EXTENSIONS = {
    **dict.fromkeys(names.CSV, Kind.csv),
    **dict.fromkeys(names.JSON, Kind.jsonl),
    **dict.fromkeys(names.PARQUET, Kind.parquet),
    **dict.fromkeys(names.ARROW, Kind.arrow),
    **dict.fromkeys(names.TFRECORD, Kind.tfrecord),
    **dict.fromkeys(names.TEXT, Kind.text),
    **dict.fromkeys(names.CONLL, Kind.conll),
    **dict.fromkeys(IMAGES, Kind.images),
    "tar": Kind.webdataset,
}
_CONLL_U = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
LIMITS = (
    "max_columns",
    "max_image_pixels",
    "max_line_bytes",
    "max_nesting",
    "max_record_bytes",
    "memory_limit",
)


def kind_by_name(path: str) -> Kind | None:
    return _EXTENSIONS.get(names.extension(path))


def kind_of(file: File) -> Kind:
    """By the extension; without a known one, by the first bytes."""
    if kind := kind_by_name(file.path):
        return kind
    head = sniff(file, records=True)[1]
    if _native.starts_with_record(head):
        return Kind.tfrecord
    if re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{", head):
        return Kind.jsonl
    if (found := signatures.kind_in(head)) and found[0] == signatures.ARROW:
        return Kind.arrow
    return Kind.parquet if head[:4] == b"PAR1" else Kind.csv


def first_file(files: list[str]) -> File:
    """The file that decides the format: the first that is not a README or the like."""
    listing = Listing(files, by_extension=False, split=ALL)
    for index, path in enumerate(listing.paths()):
        if not names.DOCUMENT.fullmatch(split_location(path)[1]):
            return listing[index]
    return listing[0]


def _flag(text: str, *spellings: str) -> Any:
    return Option(*spellings, help=text, rich_help_panel="Reading", show_default=False)


@dataclass
class Reading:
    format: Annotated[Kind | None, _flag("By default from the extension.")] = None
    split: Annotated[str | None, _flag("The split to read, such as train, or all.")] = None
    header: Annotated[bool | None, _flag("Whether the first CSV row names the columns.")] = None
    names: Annotated[str | None, _flag("Names for the CSV columns, with commas between.")] = None
    columns: Annotated[str | None, _flag("The columns to read, with commas between.")] = None
    dtype: Annotated[list[str] | None, _flag("TYPE or COLUMN=TYPE, such as json. Repeatable.")] = (
        None
    )
    defaults: Annotated[list[str] | None, _flag("COLUMN=VALUE for missing cells. Repeatable.")] = (
        None
    )
    na_values: Annotated[list[str] | None, _flag("A spelling of a missing cell. Repeatable.")] = (
        None
    )
    delimiter: Annotated[str | None, _flag("The CSV delimiter; \\t is a tab.")] = None
    quote: Annotated[str | None, _flag("The CSV quote, or none to read quotes as text.")] = None
    escape: Annotated[str | None, _flag("The CSV escape character, such as \\.")] = None
    decimal: Annotated[str | None, _flag("The decimal mark.")] = None
    thousands: Annotated[str | None, _flag("The mark that groups digits.")] = None
    encoding: Annotated[str | None, _flag("The text encoding, if not UTF-8.")] = None
    skip_rows: Annotated[int | None, _flag("Title lines to pass over in each file.")] = None
    skip_footer: Annotated[int | None, _flag("Rows to leave out at the end of each file.")] = None
    table: Annotated[str | None, _flag("The key of a JSON table's rows, or true or false.")] = None
    partitions: Annotated[bool | None, _flag("Append the columns in key=value folders.")] = None
    words_only: Annotated[bool | None, _flag("Leave out CoNLL-U's ranges and empty nodes.")] = None
    cycle_length: Annotated[int | None, _flag("Files to take rows from in turn.")] = None
    skip_errors: Annotated[bool, _flag("Warn of bad rows and go on.", "--skip-errors")] = False
    limit: Annotated[
        list[str] | None, _flag(f"NAME=NUMBER, for one of {', '.join(LIMITS)}. Repeatable.")
    ] = None

    def call(self, files: list[str]) -> tuple[Callable[..., Dataset], dict[str, Any]]:
        """The reader for these files, and its keyword arguments."""
        first = first_file(files)
        kind = self.format or kind_of(first)
        reader = _READERS[kind]
        given: dict[str, Any] = vars(self) | {
            "names": self.names and self.names.split(","),
            "columns": self.columns and self.columns.split(","),
            "dtype": _by_column(self.dtype, str),
            "defaults": _by_column(self.defaults, _number_or_text),
            "delimiter": self.delimiter and self.delimiter.replace("\\t", "\t"),
            "table": {"true": True, "false": False}.get(str(self.table).lower(), self.table),
            "on_error": "skip" if self.skip_errors else None,
            "format": None,
            "skip_errors": None,
            "limit": None,
        }
        arguments = {name: value for name, value in given.items() if value is not None}
        if self.quote is not None and self.quote.lower() in ("none", ""):
            arguments["quote"] = None
        if kind is Kind.conll and self.columns:
            arguments["columns"] = [name or None for name in arguments["columns"]]
        elif kind is Kind.conll and names.extension(first.path) == "conllu":
            arguments["columns"] = _CONLL_U
        accepted = set(inspect.signature(reader).parameters)
        if unfit := [name for name in arguments if name not in accepted]:
            raise ValueError(f"--{unfit[0].replace('_', '-')} does not apply to {kind} files")
        return reader, arguments

    def dataset(self, files: list[str]) -> Dataset:
        """Dict rows. Lines are called `text` and raw records `record`."""
        reader, arguments = self.call(files)
        dataset = reader(files, **arguments)
        name = {"read_text": "text", "read_records": "record"}.get(reader.__name__)
        return dataset.map_batches(lambda values: {name: values}) if name else dataset


def _by_column(entries: list[str] | None, convert: Callable[[str], Any]) -> Any:
    if not entries:
        return None
    if len(entries) == 1 and "=" not in entries[0]:
        return convert(entries[0])
    return {name: convert(value) for name, _, value in (entry.rpartition("=") for entry in entries)}


def _number_or_text(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _limits(entries: list[str]) -> dict[str, Any]:
    limits = {}
    for name, _, number in (entry.partition("=") for entry in entries):
        if name not in LIMITS or not number.isdigit():
            raise ValueError(f"--limit takes NAME=NUMBER, where NAME is one of {', '.join(LIMITS)}")
        limits[name] = int(number)
    return limits


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of `Reading` in place of the command's `reading` parameter."""
    flags = inspect.signature(Reading).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        reading = Reading(**{name: given.pop(name) for name in flags})
        with options(**_limits(reading.limit or [])):
            command(reading=reading, **given)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *flags.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
