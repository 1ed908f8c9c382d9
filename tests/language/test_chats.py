"""All that a chat says reaches the tokens once, and the labels are the turns to be learned."""

import json
import random
import re
from itertools import count, groupby

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chat_templates import GEMMA, GPT_OSS, LLAMA_3, MISTRAL, QWEN_2_5, QWEN_3, TEMPLATES
from support import elements, until_error

import feedline as fl

_ODD = ["", "", " ", "\n", '"', "é数🙂", "<|eot|>", "<|open|>assistant\n", "[/INST]", "<b>", " /x"]


def byte_tokenizer(template, tags=False):
    pytest.importorskip("transformers")
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(sorted(set(re.findall(r"<\|\w+\|>|\[/?[A-Z_]{4,}\]", template))))
    if not tags:
        template = re.sub(r"(\{%-?) (end)?generation %\}", r"\1 if false %}{% endif %}", template)
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def runs(ids, mask):
    return [[i for i, _ in run] for on, run in groupby(zip(ids, mask), lambda p: p[1]) if on]


def learned(tokenizer, row):
    return [tokenizer.decode(r) for r in runs(row["labels"], [n != -100 for n in row["labels"]])]


def call(name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": "abcdefghi", "type": "function", "function": function}


def random_chat(rng):
    """Messages as Transformers takes them, their tools, and each turn's weight. Every text has a
    word of its own at each end."""
    numbers = count(100)

    def word():
        return f"w{next(numbers)}"

    def text():
        return rng.choice(_ODD) + word() + rng.choice(_ODD) + word() + rng.choice(_ODD)

    def answer(content, **more):
        if rng.random() < thinks:
            if rng.random() < 0.5 and content and not more:
                content = f"<think>\n{text()}\n</think>\n\n{content}"
            else:
                more["reasoning_content"] = text()
        return {"role": "assistant", "content": content, **more}

    thinks, calls = rng.choice([0, 0, 0.7]), rng.choice([0, 0.5])
    chat = [{"role": "system", "content": text()}] * (rng.random() < 0.5)
    for _ in range(rng.randint(1, 3)):
        chat.append({"role": "user", "content": text() if rng.random() < 0.95 else ""})
        while rng.random() < calls:
            size = rng.choice([1, 1, 1, 1, 2])
            made = [call(word(), {word(): text(), word(): 2}) for _ in range(size)]
            chat.append(answer(text() if rng.random() < 0.2 else "", tool_calls=made))
            chat += [{"role": "tool", "tool_call_id": c["id"], "content": text()} for c in made]
        chat.append(answer(text() if rng.random() < 0.95 else ""))
    if calls and rng.random() < 0.3:
        chat[-1] = answer("", tool_calls=[call(word(), {})])
    schema = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
    function = {"name": "f", "description": text(), "parameters": schema}
    tools = [{"type": "function", "function": function}] if calls else None
    weights = [int(rng.random() < 0.7) for message in chat if message["role"] == "assistant"]
    weights[rng.randrange(len(weights))] = 1
    return chat, tools, weights


def as_openai(chat, tools, weights):
    messages, weights = json.loads(json.dumps(chat)), iter(weights)
    for message in messages:
        if message["role"] == "system":
            message["role"] = "developer"
        if message["role"] == "assistant":
            message |= {"weight": next(weights), "content": message["content"] or None}
        for made in message.get("tool_calls", ()):
            arguments = made["function"]["arguments"]
            made["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
    return {"messages": messages, "tools": tools}


def as_sharegpt(chat, tools, weights):
    roles, weights = {"user": "human", "assistant": "gpt", "tool": "observation"}, iter(weights)
    messages = [
        {k: v for k, v in m.items() if k not in ("role", "content")}
        | {"from": roles[m["role"]], "value": m["content"]}
        | {"weight": float(next(weights)) if m["role"] == "assistant" else None}
        for m in chat
        if m["role"] != "system"
    ]
    system = chat[0]["content"] if chat[0]["role"] == "system" else ""
    return {"messages": messages, "system": system, "tools": json.dumps(tools or [])}


def words(value):
    return re.findall(r"w\d{3}", json.dumps(value))


def must_be_written(name, chat, tools):
    """The words of all but earlier turns' reasoning."""
    needed = words(tools) + words(chat[-1])
    for message in chat[:-1]:
        content = message["content"].split("</think>")[-1]
        is_reasoning = name == "gpt-oss" and "tool_calls" in message
        needed += words([None if is_reasoning else content, message.get("tool_calls")])
    return needed


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.parametrize("tags", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_random_chats(jsonl, name, tags):
    """Transformers' own mask, from the template with its tags, is the truth."""
    truth, tokenizer = byte_tokenizer(TEMPLATES[name], True), byte_tokenizer(TEMPLATES[name], tags)
    rng, rows, expected = random.Random(f"{name}{tags}"), [], {}
    for number in range(40 if tags else 120):
        chat, tools, weights = random_chat(rng)
        layout = rng.choice([as_openai, as_sharegpt])
        rows.append({"number": number, "system": ""} | layout(chat, tools, weights))
        try:
            whole = truth.apply_chat_template(chat, tools=tools, return_assistant_tokens_mask=True)
        except Exception as error:
            assert re.search("alternate|one call", str(error))
            continue
        ids, text = whole["input_ids"], truth.decode(whole["input_ids"])
        needed = must_be_written(name, chat, tools)
        if not weights[-1]:  # Its reasoning is not to be learned, so it may go.
            needed = must_be_written(name, [*chat, {}], tools)
        if all(word in text for word in needed):
            turns = zip(runs(ids, whole["assistant_masks"]), weights, strict=True)
            expected[number] = text, [truth.decode(turn) for turn, weight in turns if weight]
    assert len(rows) / 4 < len(expected) < len(rows) or name == "qwen3"

    chats = jsonl(*rows).tokenize(tokenizer, "messages").ignore_errors()
    found = {row["number"]: row for row in elements(chats)}
    assert found.keys() == expected.keys()
    for number, row in found.items():
        assert (tokenizer.decode(row["input_ids"]), learned(tokenizer, row)) == expected[number]


@pytest.fixture
def jsonl(save):
    def read(*rows, dtype="json"):
        return fl.read_jsonl(save("\n".join(map(json.dumps, rows)), "rows.jsonl"), dtype=dtype)

    return read


def turns(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)]


ASK = {"role": "user", "content": "Q"}
CALLING = {"role": "assistant", "content": "Wait.", "tool_calls": [call("f", {"a": 1})]}
CUTS_THINKING = QWEN_2_5.replace("{{ m.content }}", "{{ m.content.split('</think>')[-1] }}")


@pytest.mark.parametrize(
    ("template", "row", "name"),
    [
        (GEMMA, {"messages": turns("Q", "A"), "tools": [{"name": "f"}]}, "tools"),
        (GEMMA, {"messages": [ASK, CALLING]}, "tool_calls"),
        (LLAMA_3, {"messages": [ASK, CALLING]}, "text_beside_calls"),
        (QWEN_2_5, {"messages": [ASK, CALLING | {"thinking": "Hm"}]}, "reasoning"),
        (CUTS_THINKING, {"messages": turns("Q", "<think>Hm</think>A")}, "reasoning"),
        (GPT_OSS, {"messages": [ASK, {"role": "system", "content": "S"}, CALLING]}, "system"),
        (QWEN_3, {"messages": [{"role": "narrator", "content": "N"}, CALLING]}, "narrator"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_an_error_names_the_argument_that_accepts_it(jsonl, template, row, name):
    tokenizer = byte_tokenizer(template)
    error = until_error(jsonl(row).tokenize(tokenizer, "messages"))[1]
    assert error.record == 0 and f"may_omit={name!r}" in str(error)
    (row,) = elements(jsonl(row).tokenize(tokenizer, "messages", may_omit=name))
    assert len(learned(tokenizer, row)) == 1


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"messages": [ASK, {"role": "assistant", "words": "A"}]}, "no 'content', but has"),
        ({"messages": [ASK, CALLING | {"weight": 0.5}]}, "must be 0 or 1"),
        ({"messages": [ASK, CALLING | {"weight": 0}]}, "the weight 0"),
        ({"messages": [ASK, CALLING | {"tool_calls": [call("f", "{")]}]}, "are not JSON"),
        ({"messages": [ASK, CALLING | {"tool_calls": [{"id": 1}]}]}, "needs a 'name'"),
        ({"messages": [{"role": "system", "content": "S"}, CALLING], "system": "T"}, "different"),
        ({"messages": turns([{"type": "image"}], "A")}, "part of type 'image'"),
        ({"messages": turns("Q", "A"), "tools": "f, g"}, "expected JSON"),
    ],
)
def test_rows_that_have_no_one_meaning(jsonl, row, said):
    error = until_error(jsonl(row).tokenize(byte_tokenizer(QWEN_2_5), "messages"))[1]
    assert error.record == 0 and said in str(error)


def test_templates_that_repeat_a_text_or_lose_arguments(jsonl):
    for old, new, said in [
        ("{{ m.content }}", "{{ m.content * 2 }}", "2 times"),
        ("call.function.arguments | tojson", "''", "leaves out arguments"),
        ("{{ m.content }}", "{{ m.content[:3] }}", "rewrites"),
    ]:
        tokenizer = byte_tokenizer(QWEN_2_5.replace(old, new))
        rows = jsonl({"m": [ASK, CALLING | {"tool_calls": [call("f", {"town": 1})]}]})
        assert said in str(until_error(rows.tokenize(tokenizer, "m"))[1])


# Like GLM's, it ends a turn only by beginning the next message.
NO_ENDINGS = """\
{%- for m in messages %}{{ '<|user|>' if m.role == 'user' else '<|model|>' }}
{%- if m.role == 'assistant' %}(no thought){% endif %}{{ m.content }}{% endfor %}
{%- if add_generation_prompt %}<|model|>{% endif %}"""


@pytest.mark.parametrize("tags", [False, True])
@pytest.mark.parametrize("weights", [(1, 0), (0, 1)])
def test_an_empty_answer_after_an_empty_result(jsonl, tags, weights):
    tokenizer = byte_tokenizer(QWEN_2_5, tags)
    answer = {"role": "assistant", "content": "", "weight": weights[1]}
    chat = [ASK, CALLING | {"weight": weights[0]}, {"role": "tool", "content": ""}, answer]
    (row,) = elements(jsonl({"m": chat}).tokenize(tokenizer, "m"))
    calling = 'Wait.\n<call>{"name": "f", "arguments": {"a": 1}}</call><|eot|>'
    assert learned(tokenizer, row) == [calling if weights[0] else "<|eot|>"]


@pytest.mark.parametrize("result", ["", {"degrees": 21}])
def test_a_result_without_words_is_not_learned(jsonl, result):
    tokenizer = byte_tokenizer(MISTRAL.replace("{{ m.content }},", "{{ m.content | tojson }},"))
    reply = {"role": "tool", "tool_call_id": "abcdefghi", "content": result}
    chat = [ASK, CALLING | {"content": "", "weight": 0}, reply, turns("", "A")[1]]
    (row,) = elements(jsonl({"m": chat}).tokenize(tokenizer, "m"))
    assert learned(tokenizer, row) == [" A</s>"]


def test_empty_messages_where_a_turn_has_no_ending(jsonl):
    tokenizer = byte_tokenizer(NO_ENDINGS)
    (row,) = elements(jsonl({"m": turns("Q", "", "", "")}).tokenize(tokenizer, "m"))
    assert learned(tokenizer, row) == ["(no thought)<|user|>", "(no thought)"]


@pytest.mark.parametrize(("template", "tags"), [(NO_ENDINGS, False), (QWEN_2_5, True)], ids=[0, 1])
def test_empty_messages_that_cannot_be_found_are_an_error(jsonl, template, tags):
    branching = template.replace("{{ m.content }}", "{{ m.content and ' ' + m.content }}")
    chat = turns("Q", "", "", "")
    chat[-1]["weight"] = 0
    rows = jsonl({"m": chat}).tokenize(byte_tokenizer(branching, tags), "m")
    assert "has no answer" in str(until_error(rows)[1])


def test_other_spellings(jsonl):
    old_call = {"name": "f", "arguments": '{"a":1}'}
    other = [
        {"role": "human", "text": "Q"},
        {"role": "assistant", "content": "Wait.", "function_call": old_call},
        {"role": "function", "name": "f", "content": {"b": None}},
        {"role": "model", "content": None, "refusal": "No"},
    ]
    usual = [ASK, CALLING, {"role": "tool", "content": '{"b": null}'}, turns("", "No")[1]]
    tools = [{"type": "function", "function": {"name": "f"}}]
    tokenizer = byte_tokenizer(QWEN_2_5)
    (row,) = elements(jsonl({"m": other, "functions": [{"name": "f"}]}).tokenize(tokenizer, "m"))
    assert row["input_ids"] == tokenizer.apply_chat_template(usual, tools=tools)["input_ids"]


def test_a_template_that_takes_arguments_as_text(jsonl):
    tokenizer = byte_tokenizer(QWEN_2_5.replace("arguments | tojson", "arguments"))
    (row,) = elements(jsonl({"m": [ASK, CALLING]}).tokenize(tokenizer, "m"))
    assert '"arguments": {"a": 1}}' in learned(tokenizer, row)[0]


@pytest.mark.parametrize("dtype", [None, "json"])
def test_weights_turns_and_trls_layout(jsonl, dtype):
    tokenizer = byte_tokenizer(QWEN_2_5.replace("'You help.'", "persona or 'You help.'"))
    chat = [message | {"weight": 1} for message in turns("Q", "A", "Q", "B", "Q", "C")]
    chat[3]["weight"] = 0
    variables = {"persona": "Be odd."}
    example = {"m": chat, "prompt": chat[:5], "completion": chat[5:]}
    rows = jsonl(example | {"chat_template_kwargs": variables}, dtype=dtype)
    for field, which, expected in [
        ("m", "all", "AC"),
        ("m", "last", "C"),
        (("prompt", "completion"), "all", "C"),
    ]:
        (row,) = elements(rows.tokenize(tokenizer, field, turns=which))
        assert learned(tokenizer, row) == [f"{answer}<|eot|>" for answer in expected]
        assert row["input_ids"] == tokenizer.apply_chat_template(chat, **variables)["input_ids"]
    with pytest.raises(TypeError, match="is for chats"):
        elements(fl.from_tensor_slices(["a"]).tokenize(tokenizer, turns="last"))


def test_parquet_pads_objects_with_nulls_and_json_means_them(jsonl, tmp_path):
    def example(name, **arguments):
        schema = {"properties": {key: {"type": "string"} for key in arguments}}
        tools = [{"type": "function", "function": {"name": name, "parameters": schema}}]
        return {"m": [ASK, CALLING | {"tool_calls": [call(name, arguments)]}], "tools": tools}

    tokenizer, path = byte_tokenizer(QWEN_2_5), tmp_path / "rows.parquet"
    examples, with_null = (
        [example("f", town="Lima"), example("g", item="tea")],
        example("f", a=None),
    )
    pq.write_table(pa.Table.from_pylist(examples), path)
    parquet = fl.read_parquet(path, dtype={"m": "json", "tools": "json"})
    for rows, truths in (parquet, examples), (jsonl(with_null), [with_null]):
        for row, truth in zip(elements(rows.tokenize(tokenizer, "m")), truths, strict=True):
            ids = tokenizer.apply_chat_template(truth["m"], tools=truth["tools"])["input_ids"]
            assert row["input_ids"] == ids


def test_the_template_sees_each_message_a_few_times(jsonl, monkeypatch):
    tokenizer, seen = byte_tokenizer(GPT_OSS), []
    apply = type(tokenizer).apply_chat_template

    def counting(self, chat, **arguments):
        seen.append(len(chat))
        return apply(self, chat, **arguments)

    monkeypatch.setattr(type(tokenizer), "apply_chat_template", counting)
    chat = [ASK, CALLING, {"role": "tool", "content": "T"}, turns("", "A")[1]] * 50
    (row,) = elements(jsonl({"m": chat}).tokenize(tokenizer, "m"))
    assert len(learned(tokenizer, row)) == 100 and sum(seen) < 4 * len(chat)
