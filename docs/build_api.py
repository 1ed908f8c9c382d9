"""Writes api.md from the docstrings of the public names."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import feedline as fl
from feedline.api.readers.common import SHARED_HELP, ReadOptions

PAGE = Path(__file__).with_name("api.md")
OPENING = """# API reference

Built from the docstrings by `docs/build_api.py`. `fl` is `feedline`. `fl.AUTOTUNE` stands for one
call on each core, or the default read-ahead. The command's flags are in `feedline --help`.
"""


def _signature(value: Any) -> str:
    signature = inspect.signature(value)
    given = [p for p in signature.parameters.values() if p.name != "self"]
    bare = [p.replace(annotation=p.empty) for p in given]
    return re.sub(r"<class '(.*?)'>", r"\1", str(inspect.Signature(bare)))


def _body(value: Any) -> str:
    """Google-style sections become lists."""
    text = inspect.cleandoc(value.__doc__ or "").removesuffix(SHARED_HELP)
    sections = re.split(r"^(Args|Attributes|Returns|Raises):\n", text, flags=re.M)
    parts = [sections[0].strip()]
    for title, block in zip(sections[1::2], sections[2::2]):
        entries = re.sub(r"\n {8,}", " ", block.strip("\n"))
        entries = re.sub(r"^ {4}(\*{0,2}\w+): ", r"- `\1`: ", entries, flags=re.M)
        entries = re.sub(r"^ {4}", "", entries, flags=re.M)
        parts.append(entries if title in ("Args", "Attributes") else f"{title}:\n{entries}")
    if (value.__doc__ or "").endswith(SHARED_HELP):
        parts.append("The other arguments are the `ReadOptions`.")
    return "\n\n".join(parts)


def _entries(name: str, value: Any, level: int) -> Iterator[str]:
    made_by_us = value in (fl.Dataset, fl.DatasetIterator, fl.DataError, fl.FeedlineWarning)
    yield f"{'#' * level} {name}"
    if callable(value) and not made_by_us and value is not ReadOptions:
        yield f"`{name}{_signature(value)}`"
    yield _body(value)
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from _entries(f"{name}.{member}", getattr(value, member), level + 1)
    elif inspect.isclass(value):
        ours = [kind for kind in value.__mro__ if kind.__module__.startswith("feedline.api")]
        for member, found in (item for kind in ours or [value] for item in vars(kind).items()):
            method = isinstance(found, property | classmethod) or inspect.isfunction(found)
            if method and not member.startswith("_"):
                yield from _entries(
                    f"{name.removeprefix('fl.')}.{member}", getattr(value, member), level + 1
                )


def _trainer() -> str:
    """From the source, since importing it needs Transformers."""
    module = ast.parse((Path(fl.__file__).parent / "huggingface/trainer.py").read_text("utf-8"))
    trainer = next(node for node in module.body if isinstance(node, ast.ClassDef))
    return f"## feedline.huggingface.{trainer.name}\n\n{ast.get_docstring(trainer)}"


def build() -> str:
    names = sorted(set(fl.__all__) - {"AUTOTUNE"}, key=lambda name: (name[0].isupper(), name))
    sections = [(f"fl.{name}", getattr(fl, name)) for name in names]
    sections.insert(names.index("read_conll"), ("ReadOptions", ReadOptions))
    parts = (part for name, value in sections for part in _entries(name, value, 2) if part)
    return OPENING + "\n" + "\n\n".join([*parts, _trainer()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build(), "utf-8")
