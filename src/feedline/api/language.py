"""The methods of `Dataset` for language models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from feedline.api.base import DatasetBase
from feedline.api.discarded import must_use
from feedline.errors import name_list, one_of, whole
from feedline.ops.blend import progress
from feedline.ops.known_fields import check_fields
from feedline.storage.listing import Path
from feedline.storage.store import StorageOptions

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset


class LanguageMethods(DatasetBase):
    @must_use
    def tokenize(
        self,
        tokenizer: Any,
        field: str | tuple[str, str] = "text",
        *,
        eos: int | str | bool | None = None,
        max_length: int | None = None,
        add_special_tokens: bool = True,
        turns: str = "all",
        may_omit: str | Sequence[str] = (),
    ) -> Dataset:
        """Replaces a field of text by `input_ids`, in int32, on all cores. Other fields stay.

        For a field of chat messages it applies the tokenizer's chat template, with the fields
        `system`, `tools` and `chat_template_kwargs` where there are any. It then adds `labels`: the
        ids within the assistant's turns, unless their `weight` is 0, and -100 elsewhere. A row that
        would have no label, or of which the template leaves something out, is a `DataError`.

        Args:
            tokenizer: One of Transformers, of the `tokenizers` library or of tiktoken; its own
                padding and truncation are not used. Or a function, or an object's `encode_batch`,
                from a list of texts to the ids of each. Several threads may call it at once. Turn
                such an object's padding and truncation off. Flat results are fastest: NumPy's
                `(ids, offsets)`, a `Ragged`, or an Arrow array of lists.
            field: The field to tokenize. Elements may also be plain texts. Two names are a prompt
                and its completion, as texts or as messages, and only the completion gets labels.
                For an encoder's tokenizer, such as BERT's, they are a pair of texts. One like
                T5's, which ends each text and starts none, takes only one field.
            eos: A token to end each row with: its id, its text, or True for the tokenizer's own.
            max_length: Cuts longer rows to this many ids, counting `eos` and other special ones.
            add_special_tokens: Whether a text gets the tokenizer's start and end tokens, where it
                does not have them already. A chat has only those that its template writes.
            turns: "last" labels only the last of the assistant's turns.
            may_omit: What the chat template may leave out: "reasoning", "tools", "tool_calls",
                "arguments", "text_beside_calls", or the messages of a role such as "system".
        """
        from feedline.language.chats import ChatTemplate
        from feedline.language.tokenize import Tokenize
        from feedline.language.tokenizers import adapt

        fields = tuple(name_list(field))
        if len(set(fields)) != len(fields) or len(fields) not in (1, 2):
            raise ValueError(f"field must be one name, or a prompt's and a completion's: {field!r}")
        check_fields(self._plan, fields)
        adapter = adapt(tokenizer)
        template = ChatTemplate(tokenizer) if getattr(tokenizer, "chat_template", None) else None
        end = None if eos is None or eos is False else adapter.id_of(eos)
        most = None if max_length is None else whole("max_length", max_length)
        one_of("turns", turns, "all", "last")
        node = Tokenize(
            self._plan,
            fields,
            end,
            most,
            adapter,
            template,
            add_special_tokens=None if add_special_tokens else False,
            turns=None if turns == "all" else turns,
            may_omit=tuple(sorted(name_list(may_omit))) if may_omit else None,
        )
        if most is not None:
            whole("max_length", most, node.least_length)
        return self._wrap(node)

    @must_use
    def for_causal_lm(self, *, flash_attention: bool | None = None) -> Dataset:
        """Turns batches into the arguments of a Transformers model, and drops other fields.

        They are `input_ids`, `position_ids` and `labels`, all int64. Labels are not shifted, and
        are -100 on padding, at each document's start, and where a field `completion_mask` or
        `assistant_masks` is 0. Padded batches also get `attention_mask`, and a ragged batch becomes
        one row with no padding.

        Packed and ragged batches also get `use_cache=False`, with which `model(**batch)` keeps the
        documents of a row apart. Some architectures cannot, and Feedline's Trainer refuses those.

        Args:
            flash_attention: Whether to add `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and
                `max_length_k`, over the batch's rows laid end to end. By default packed and
                ragged batches get them, except on their way to JAX.
        """
        from feedline.language.causal import for_causal_lm

        return self._wrap(for_causal_lm(self._plan, flash_attention))

    def write_tokens(
        self,
        prefix: Path,
        *,
        dtype: Any = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Writes each row's `input_ids` as a document in Megatron's format, and returns the paths.

        The files get their names only once both are complete.

        Args:
            prefix: `out/train` gives `out/train.bin` and `out/train.idx`.
            dtype: By default uint16 where `tokenize` had a small enough vocabulary, and else int32.
            overwrite: Whether to replace files with this prefix.
            storage_options: Passed to fsspec for a URL.
        """
        from feedline.writing.tokens import TokenWriter

        return TokenWriter(prefix, dtype, overwrite, storage_options).write(self._plan)

    def mixture_progress(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Any:
        """The `elements`, `tokens` and `epochs` that each dataset of a mixture has given so far.

        They come as a list, or as a dict if the datasets have names.

        It is for a mixture with `by` or a schedule. The counts include what later steps have read
        ahead, such as the documents that wait for a `best_fit` pack. Those are read again after a
        change of course, so they count again in `elements` and `tokens`.

        `epochs` has a fraction where the length of a pass is known, as after `count()`, and
        otherwise counts the passes completed. After a change of files, it tells how far the passes
        over the present files have got, while the other counts include the files that were dropped.

        Args:
            state: The `state_dict()` of an iterator or a loader over this dataset. With several
                ranks, that of `loader.all_ranks`, since one rank's tells only its own part.
        """
        return progress(self._plan, state)
