"""`feedline tokenize`."""

import time
from typing import Annotated, Any

from typer import Argument, Option

from feedline.cli.inputs import Reading, with_reading_flags
from feedline.engine.progress import progress
from feedline.errors import printable
from feedline.language.messages import CHAT_FIELDS
from feedline.plan.node import plan_of


@with_reading_flags
def tokenize(
    inputs: Annotated[list[str], Argument(help="Files, folders, globs or URLs.")],
    prefix: Annotated[str, Argument(help="out/train gives out/train.bin and out/train.idx.")],
    reading: Reading,
    tokenizer: Annotated[
        str, Option(help="A model's name on the Hub, its folder, or a tokenizer.json.")
    ],
    field: Annotated[
        str, Option(help="The column of texts, or of chats to train on whole.")
    ] = "text",
    eos: Annotated[
        str | None,
        Option(help="The token that ends each document, or none. By default the tokenizer's."),
    ] = None,
    max_length: Annotated[int | None, Option(min=1, help="Cut longer documents.")] = None,
    may_omit: Annotated[
        list[str] | None,
        Option(help="A part of the chats that the template may leave out, such as reasoning."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing output.")] = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Tokenize on a Ray cluster, such as auto.")
    ] = None,
) -> None:
    """Tokenize documents once, into Megatron's .bin and .idx files."""
    from feedline.writing.tokens import TokenWriter

    began, documents, tokens = time.perf_counter(), 0, 0
    rows, loaded = reading.dataset(inputs), _load(tokenizer)
    names = list(rows.element_spec)
    if field not in names:
        raise ValueError(f"there is no column {field!r}; pass --field with one of {names}")
    rows = rows.select(field, *(name for name in CHAT_FIELDS if name in names and name != field))
    end, omitted = _end(eos, loaded), may_omit or ()
    rows = rows.tokenize(loaded, field, eos=end, max_length=max_length, may_omit=omitted)
    plan = plan_of(rows.select("input_ids"))

    with progress("Tokenizing") as bar:

        def count(more_documents: int, more_tokens: int) -> None:
            nonlocal documents, tokens
            documents, tokens = documents + more_documents, tokens + more_tokens
            bar.advance(more_documents)

        writer = TokenWriter(prefix, overwrite=overwrite, progress=count)
        if ray:
            from feedline.integrations.ray.tasks import connected  # Ray is an extra.
            from feedline.integrations.ray.tokens import write_tokens_on_ray

            with connected(ray):
                paths = write_tokens_on_ray(writer, plan)
        else:
            paths = writer.write(plan)
    print(
        f"Wrote {tokens:,} tokens of {documents:,} documents in "
        f"{time.perf_counter() - began:.1f} s to {printable(' and '.join(paths))}"
    )


def _end(eos: str | None, tokenizer: Any) -> int | str | None:
    if eos is not None:
        return None if eos.lower() == "none" else int(eos) if eos.isdigit() else eos
    if (own := getattr(tokenizer, "eos_token_id", None)) is None:
        raise ValueError("this tokenizer names no end token; pass --eos TOKEN, or --eos none")
    return int(own)


def _load(name: str) -> Any:
    try:
        if name.endswith(".json"):
            from tokenizers import Tokenizer

            with open(name, encoding="utf-8") as file:
                return Tokenizer.from_str(file.read())
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except ModuleNotFoundError as error:
        remedy = f"pip install {error.name}"
        if error.name == "transformers":  # Installing it would replace tokenizers 1.x with 0.x.
            remedy += ", or to use the faster tokenizers 1.x, pass the model's tokenizer.json"
        raise ImportError(f"this tokenizer needs a library; {remedy}") from None
    except OSError:
        raise
    except Exception as error:  # The tokenizers library raises plain Exceptions.
        raise ValueError(f"{name} is no tokenizer: {error}") from None
