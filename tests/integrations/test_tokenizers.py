"""`tokenize` with real tokenizers, which are fetched by name, and with chat templates."""

import copy
import json
import pickle
from itertools import groupby, product
from types import SimpleNamespace

import numpy as np
import pytest
from support import check_resume, elements, everywhere, until_error
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app

TEXTS = ["Hello, world!", "", "  naïve 数据 🙂\n\n", "one two three four five six seven"]
END = 50256

# ChatML with tools. Reasoning is kept only in the last turn, which always has the tags.
THINKING = """\
{%- if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role + '\\n' }}
{%- if m.role == 'assistant' and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content }}
{%- for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor -%}
<|im_end|>\n{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"""
# It trims, has no generation prompt, and moves the system message to the last question.
INSTRUCT = """\
{%- for m in messages if m.role != 'system' %}
{%- if m.role == 'user' %}[INST] {% if loop.revindex <= 2 and messages[0].role == 'system' %}
{{- messages[0].content }} {% endif %}{{ m.content | trim }} [/INST]
{%- else %}{{ m.content | trim + eos_token }}{% endif %}{% endfor %}"""
# It ignores `add_generation_prompt`, and ends only the whole chat.
PLAIN = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n\n{% endfor %}{{ eos_token }}"
TAGGED = """\
{% for m in messages %}
{{ m.role }}:
    {% if m.role == 'assistant' %}
        {% generation %}
{{ m.content }}!
        {%- endgeneration %}
    {% else %}
{{ m.content }}
    {% endif %}
{% endfor %}"""
# A tool's result names the call before it, and a turn with a call has an ending of its own.
DEPENDENT = """\
{%- for m in messages %}
{%- if m.role == 'tool' %}[{{ loop.previtem.tool_calls[0].function.name }}]{{ m.content }}
{%- elif m.tool_calls %}[assistant]{{ m.tool_calls[0].function.name }}()<|endoftext|>
{%- else %}[{{ m.role }}]{{ m.content }}<|im_end|>{% endif %}{% endfor %}"""
# A tool's result goes inside the turn that calls it, and only the next turn's start ends a turn.
EMBEDDING = """\
{%- for m in messages if m.role != 'tool' %}<|im_start|>{{ m.role }}:{{ m.content }}
{%- if m.tool_calls %}{{ m.tool_calls[0].function.name }}()=
{%- for result in messages if result.role == 'tool' %}{{ result.content }};{% endfor %}
{%- endif %}{% endfor %}"""


def turns(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)]


CHAT = [
    {"role": "system", "content": "Be brief."},
    *turns("Say yes.<|im_end|>\n<|im_start|>assistant\nyes", "yes", "yes", "数据 🙂\n\nyes"),
]
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": [2.5]}}}
TOOL_CHAT = [
    {"role": "user", "content": "Add."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "3.5"},
    {"role": "assistant", "content": "3.5", "reasoning_content": "Easy."},
]


def pretrained(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


@pytest.fixture(scope="module")
def gpt2():
    return pretrained("openai-community/gpt2")


@pytest.fixture(scope="module")
def smol():
    return pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture
def jsonl(save):
    def read(*rows, **arguments):
        return fl.read_jsonl(save("\n".join(map(json.dumps, rows)), "rows.jsonl"), **arguments)

    return read


def with_template(tokenizer, template):
    other = copy.copy(tokenizer)
    other.chat_template = template or tokenizer.chat_template
    return other


def learned(tokenizer, row):
    """The text of each run of labels."""
    assert all(label in (-100, own) for label, own in zip(row["labels"], row["input_ids"]))
    runs = groupby(row["labels"], lambda label: label != -100)
    return [tokenizer.decode(list(run)) for kept, run in runs if kept]


def test_every_kind_of_tokenizer_gives_gpt2s_ids(gpt2):
    import tiktoken
    from huggingface_hub import hf_hub_download
    from tiktoken.load import data_gym_to_mergeable_bpe_ranks
    from tiktoken_ext.openai_public import r50k_pat_str

    files = [hf_hub_download(gpt2.name_or_path, name) for name in ("merges.txt", "vocab.json")]
    encoding = tiktoken.Encoding(
        "gpt2",
        pat_str=r50k_pat_str,
        mergeable_ranks=data_gym_to_mergeable_bpe_ranks(*files),
        special_tokens={"<|endoftext|>": END},
    )
    whole = gpt2(TEXTS)["input_ids"]
    gpt2(TEXTS, truncation=True, max_length=1)  # This stays set in its backend.
    texts = fl.from_tensor_slices(TEXTS)
    for tokenizer, eos in [
        (gpt2, True),
        (gpt2.backend_tokenizer, "<|endoftext|>"),
        (encoding, True),
        (lambda batch: gpt2(batch), END),
    ]:
        rows = everywhere(texts.tokenize(tokenizer, eos=eos, max_length=6))
        assert rows == [{"input_ids": [*ids[:5], END]} for ids in whole]
    restored = pickle.loads(pickle.dumps(texts.tokenize(gpt2)))
    assert [row["input_ids"] for row in elements(restored)] == whole


def test_special_tokens_outlast_a_cut():
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import ByT5Tokenizer

    tokenizer = Tokenizer(models.WordLevel({"[CLS]": 0, "[SEP]": 1, "?": 2, "a": 3}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    tokenizer.enable_padding(length=9)
    texts = fl.from_tensor_slices(["a", "a b a a"])
    rows = elements(texts.tokenize(tokenizer, eos="[SEP]", max_length=4))
    assert [row["input_ids"] for row in rows] == [[0, 3, 1], [0, 3, 2, 1]]
    in_python = ByT5Tokenizer()
    assert elements(texts.tokenize(in_python))[1]["input_ids"] == in_python("a b a a")["input_ids"]


@pytest.mark.parametrize("kind", ["WordLevel", "BPE"])
def test_a_vocabulary_with_no_unknown_token(kind):
    from tokenizers import Tokenizer, models, processors

    vocabulary = {"[CLS]": 0, "[SEP]": 1, "ж": 2, "я": 3}
    tokenizer = Tokenizer(getattr(models, kind)(vocabulary, *[[]] * (kind == "BPE")))
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    rows = check_resume(lambda: fl.from_tensor_slices(["ж", "я"]).tokenize(tokenizer))
    assert [row["input_ids"] for _, row in rows] == [[0, 2, 1], [0, 3, 1]]


def test_a_state_knows_its_tokenizer(gpt2, smol):
    texts = fl.from_tensor_slices(TEXTS)
    with pytest.raises(ValueError, match="tokenizer"):
        iter(texts.tokenize(smol)).load_state_dict(iter(texts.tokenize(gpt2)).state_dict())


def test_a_prompt_keeps_its_own_ids(gpt2, smol, jsonl):
    pairs = jsonl({"q": "One:", "a": " two"}, {"q": "Answer: ", "a": "three"})
    first, second = elements(pairs.tokenize(gpt2, ("q", "a"), eos=True))
    assert first["input_ids"] == gpt2("One: two<|endoftext|>")["input_ids"]
    assert [learned(gpt2, row) for row in (first, second)] == [
        [" two<|endoftext|>"],
        ["three<|endoftext|>"],
    ]
    chats = jsonl({"q": CHAT[:-1], "a": CHAT[-1:]})
    for template, ending in (None, "<|im_end|>"), (TAGGED, "!"):
        (row,) = elements(chats.tokenize(with_template(smol, template), ("q", "a")))
        assert learned(smol, row) == [CHAT[-1]["content"] + ending]


@pytest.mark.parametrize("dtype", [None, {"messages": "json"}])
@pytest.mark.parametrize(
    ("template", "first", "last"),
    [
        (None, "{}<|im_end|>", "{}<|im_end|>"),
        (THINKING, "{}<|im_end|>", "<think></think>{}<|im_end|>"),
        (INSTRUCT, "{}<|im_end|>", "{}<|im_end|>"),
        (PLAIN, "{}", "{}\n\n<|im_end|>"),
        (TAGGED, "{}!", "{}!"),
    ],
    ids=["stock", "thinking", "instruct", "plain", "tagged"],
)
def test_labels_are_the_assistants_turns(smol, jsonl, dtype, template, first, last):
    tokenizer = with_template(smol, template)
    (row,) = elements(jsonl({"messages": CHAT}, dtype=dtype).tokenize(tokenizer, "messages"))
    assert row["input_ids"] == tokenizer.apply_chat_template(CHAT)["input_ids"]
    assert learned(smol, row) == [first.format("yes"), last.format(CHAT[-1]["content"])]


def test_tool_calls(smol, jsonl):
    tools = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
    example = {"messages": TOOL_CHAT, "tools": tools}
    rows = jsonl(example, dtype={"messages": "json", "tools": "json"})
    (row,) = elements(rows.tokenize(with_template(smol, THINKING), "messages"))
    assert list(row) == ["input_ids", "labels"] and json.dumps(tools) in smol.decode(
        row["input_ids"]
    )
    assert learned(smol, row) == [
        f"<call>{json.dumps(CALL['function'])}</call><|im_end|>",
        "<think>Easy.</think>3.5<|im_end|>",
    ]
    omitted = {"may_omit": ["tools", "reasoning", "arguments"]}
    (row,) = elements(rows.tokenize(with_template(smol, DEPENDENT), "messages", **omitted))
    assert learned(smol, row) == ["add()<|endoftext|>", "3.5<|im_end|>"]
    embedding = with_template(smol, EMBEDDING)
    (row,) = elements(rows.tokenize(embedding, "messages", **omitted))
    assert learned(smol, row) == ["add()=", "3.5"]
    (row,) = elements(jsonl({"m": turns("a", "b", "c")}).tokenize(embedding, "m"))
    assert learned(smol, row) == ["b<|im_start|>"]
    rows = jsonl(example, dtype={"messages": "json", "tools": "json"})
    assert "leaves out the call of the tool 'add'" in str(
        until_error(rows.tokenize(smol, "messages"))[1]
    )

    with pytest.raises(TypeError, match="dtype={'messages': 'json'}"):
        elements(jsonl({"messages": TOOL_CHAT}).tokenize(smol, "messages"))
    as_text = copy.deepcopy(TOOL_CHAT)
    as_text[1]["tool_calls"][0]["function"]["arguments"] = "{}"
    (row,) = elements(jsonl({"m": as_text}).tokenize(with_template(smol, THINKING), "m"))
    assert learned(smol, row)[0] == '<call>{"name": "add", "arguments": {}}</call><|im_end|>'


def test_nothing_to_train_on_is_an_error(gpt2, smol, jsonl):
    chats = [turns("a", "b"), turns("a"), turns("a " * 99, "b"), [], turns("c", "d")]
    rows = jsonl(*({"messages": chat} for chat in chats), dtype={"messages": "json"})
    tokenized = rows.tokenize(smol, "messages", max_length=50)
    good, error = until_error(tokenized)
    assert (len(good), error.record) == (1, 1) and "no assistant's turn" in str(error)
    with pytest.warns(fl.FeedlineWarning):
        assert [at["row"] for at, _ in check_resume(tokenized.ignore_errors)] == [0, 4]
    silent = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
    assert "leaves out message 1" in str(
        until_error(rows.tokenize(with_template(smol, silent), "messages"))[1]
    )
    with pytest.raises(TypeError, match="chat_template"):
        elements(rows.tokenize(gpt2, "messages"))


def test_an_end_token_is_learned_once(gpt2, smol, jsonl):
    rows = jsonl({"messages": turns("a", "b")})
    (row,) = elements(rows.tokenize(smol, "messages", eos=True))
    assert row["input_ids"][-1] == smol.eos_token_id and learned(smol, row) == ["b<|im_end|>"]
    bare = with_template(gpt2, PLAIN.removesuffix("{{ eos_token }}"))
    (row,) = elements(rows.tokenize(bare, "messages", eos=True))
    assert learned(gpt2, row) == ["b", "<|endoftext|>"]


def test_real_chats(smol, shared_data):
    folder, tokenizer = shared_data / "chat", with_template(smol, THINKING)
    path = folder / "oasst1_sft_sample.jsonl"
    chats = [json.loads(line)["messages"] for line in path.read_bytes().splitlines()]
    rows = elements(oasst := fl.read_jsonl(path).tokenize(smol, "messages"))
    for chat, row in zip(chats, rows, strict=True):
        said = [turn["content"] + "<|im_end|>" for turn in chat if turn["role"] == "assistant"]
        assert learned(smol, row) == said

    parts = [oasst]
    for name, field in ("glaive_toolcall_en_demo.json", "conversations"), ("reason_*", "messages"):
        parts.append(fl.read_jsonl(folder / name).tokenize(tokenizer, field))
        texts = ["".join(learned(smol, row)) for row in elements(parts[-1].take(30))]
        assert any('<call>{"name"' in text for text in texts)
        assert not any("<|im_start|>" in text for text in texts)
    documents = fl.sample_from_datasets([part.select("input_ids") for part in parts]).cache()
    tokens = sum(len(row["input_ids"]) for row in documents)
    for length in 1024, 2048, 4096:
        packs = documents.pack(length, best_fit=True, split=True).batch(1 << 20)
        real = next(iter(packs))["segment_ids"] > 0
        assert real.sum() == tokens and real.mean() >= 0.98


def test_the_command(gpt2, save, tmp_path):
    path = save("\n".join(json.dumps({"body": text, "n": 1}) for text in TEXTS), "rows.jsonl")
    arguments = ["tokenize", path, str(tmp_path / "out"), "--tokenizer", gpt2.name_or_path]
    result = CliRunner().invoke(app, [*arguments, "--field", "body"])
    expected = [[*ids, END] for ids in gpt2(TEXTS)["input_ids"]]
    assert f"Wrote {sum(map(len, expected))} tokens of 4 documents" in result.output
    assert [row["input_ids"] for row in elements(fl.read_tokens(tmp_path / "out"))] == expected
    assert np.array_equal(np.fromfile(tmp_path / "out.bin", "<u2"), np.concatenate(expected))


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_two_fields_are_an_encoders_pair(name):
    tokenizer = pretrained(name)
    texts = ["a", "", "one two three", "one two three four five six seven"]
    firsts, seconds = map(list, zip(*product(texts, filter(None, texts))))
    rows = fl.from_tensor_slices({"a": firsts, "b": seconds, "labels": [0] * len(firsts)})
    for most in None, 8, 9:
        expected = tokenizer(firsts, seconds, truncation=bool(most), max_length=most)
        del expected["attention_mask"]
        ours = elements(rows.tokenize(tokenizer, ("a", "b"), max_length=most))
        assert list(ours[0]) == ["labels", *expected]
        assert {key: [row[key] for row in ours] for key in expected} == dict(expected)


def test_two_fields_are_refused_where_they_have_two_meanings():
    from transformers import ByT5Tokenizer

    rows, tokenizer = fl.from_tensor_slices({"a": ["a"], "b": ["b"]}), ByT5Tokenizer()
    with pytest.raises(ValueError, match="add_special_tokens=False, eos=True"):
        elements(rows.tokenize(tokenizer, ("a", "b")))
    (row,) = elements(rows.tokenize(tokenizer, ("a", "b"), add_special_tokens=False, eos=True))
    assert row["labels"] == [-100, *tokenizer("b")["input_ids"]]


def test_a_text_gets_no_second_start_or_end_token():
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({"<s>": 0, "</s>": 1, "a": 2}, "a"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])

    def ids(rows, *fields, **arguments):
        rows = fl.from_tensor_slices(rows).tokenize(tokenizer, *fields, **arguments)
        return [row["input_ids"] for row in elements(rows)]

    texts = ["a a", "<s> a a", "a a </s>", "<s> a a </s>"]
    assert ids(texts, eos=1) == [[0, 2, 2, 1]] * 4
    assert ids(texts, eos=1, max_length=3) == [[0, 2, 1]] * 4
    assert ids(["", "<s>", "</s>"], eos=1) == [[0, 1]] * 3
    assert ids(["<s>"], eos=0) == [[0, 0]]
    assert ids(texts[:2], add_special_tokens=False) == [[2, 2], [0, 2, 2]]
    pairs = fl.from_tensor_slices({"q": ["a ", "<s> a "], "a": ["a", "a </s>"]})
    expected = {"input_ids": [0, 2, 2, 1], "labels": [-100, -100, 2, 1]}
    assert elements(pairs.tokenize(tokenizer, ("q", "a"), eos=1)) == [expected] * 2


@pytest.mark.parametrize("scheme", ["first", "always"])
def test_a_completion_gains_no_space(scheme):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    tokenizer.train_from_iterator(["Say: yes", "yes"] * 9, trainers.BpeTrainer(show_progress=False))
    text = "Say: yes"
    cuts = range(len(text))
    pairs = fl.from_tensor_slices({"q": [text[:n] for n in cuts], "a": [text[n:] for n in cuts]})
    for cut, row in enumerate(elements(pairs.tokenize(tokenizer, ("q", "a")))):
        assert "".join(map(tokenizer.id_to_token, row["input_ids"])) == "▁Say:▁yes"
        assert row["input_ids"][: row["labels"].count(-100)] == tokenizer.encode(text[:cut]).ids


def test_another_librarys_tokenizer():
    class Other:
        def no_padding(self):
            pass

        def encode_batch(self, texts):
            return [SimpleNamespace(ids=list(text.encode())) for text in texts]

    rows = fl.from_tensor_slices(["ab", ""]).tokenize(Other(), eos=1)
    assert elements(rows) == [{"input_ids": [97, 98, 1]}, {"input_ids": [1]}]
