"""The recipes of docs/fine-tuning.md on tiny models, beside the same jobs without Feedline."""

import copy
import json
import os
import re
from pathlib import Path

import datasets
import numpy as np
import pytest
import tokenizers
import torch
import trainer_jobs as jobs
import transformers
from accelerate.utils import gather_object

import feedline as fl

PAGE = (Path(__file__).parents[2] / "docs/fine-tuning.md").read_text("utf-8")
RECIPES = dict(re.findall(r"^## ([^\n]+)\n(?:(?!^##).)*?^```py\n(.*?)^```", PAGE, re.M | re.S))
WORDS, ROWS = list("abcdefgh"), 32
QUIET = {"use_cpu": True, "bf16": False, "report_to": "none", "disable_tqdm": True}
SETTINGS = QUIET | {
    "max_steps": 3,
    "logging_steps": 1,
    "learning_rate": 0.01,
    "save_strategy": "no",
}
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
).replace("</s> ", "</s>")


def save_models(folder):
    special = {"pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
    vocabulary = [*special.values(), "user", "assistant", *WORDS, *(f"##{w}" for w in WORDS)]
    numbers = {piece: n for n, piece in enumerate(vocabulary)}
    pieces = tokenizers.Tokenizer(tokenizers.models.WordPiece(numbers, unk_token="<unk>"))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokens = {f"{kind}_token": text for kind, text in special.items()}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, **tokens)
    tokenizer.chat_template = TEMPLATE
    sizes = {"vocab_size": len(vocabulary), "hidden_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "pad_token_id": 0, "eos_token_id": 1}
    decoder = {"num_decoder_layers": 1, "decoder_start_token_id": 0}
    for kind, auto, settings in [
        ("llama", "CausalLM", {"intermediate_size": 16, "initializer_range": 0.2}),
        ("distilbert", "MaskedLM", {"hidden_dim": 16, "dropout": 0.0, "attention_dropout": 0.0}),
        ("t5", "Seq2SeqLM", {"d_ff": 16, "dropout_rate": 0.0, **decoder}),
    ]:
        config = transformers.AutoConfig.for_model(kind, **sizes, **settings)
        model = getattr(transformers, f"AutoModelFor{auto}").from_config(config)
        for part in model, tokenizer:
            part.save_pretrained(folder / kind)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    save_models(folder := tmp_path_factory.mktemp("recipes"))
    random = np.random.default_rng(0)

    def text():
        words = ("".join(random.choice(WORDS, random.integers(1, 3))) for _ in range(9))
        return " ".join(list(words)[random.integers(7) :])

    def turn(role):
        return [{"role": role, "content": text()}]

    def sentence():
        return "".join(f"{word} {random.choice(['O', 'B-PER'])}\n" for word in text().split())

    for name, line in {
        "chats.jsonl": lambda: json.dumps(
            {"prompt": turn("user"), "completion": turn("assistant")}
        ),
        "pairs.jsonl": lambda: json.dumps(
            {"prompt": turn("user"), "chosen": turn("assistant"), "rejected": turn("assistant")}
        ),
        "summaries.jsonl": lambda: json.dumps({"text": text(), "summary": text()}),
        "corpus.txt": text,
        "train.conll": sentence,
    }.items():
        (folder / name).write_text("".join(f"{line()}\n" for _ in range(ROWS)))
    return folder


def run(heading, kind):
    """The recipe's names after three steps on rows in their own order, and its model before."""
    code = re.sub(r'"[\w-]+/[\w-]+"', f'"{kind}"', RECIPES[heading]).replace(".shuffle()", "")
    code = code.replace("max_steps=1000, ", "").replace('("out"', '("out", **SETTINGS')
    torch.manual_seed(0)
    exec(code.replace("trainer.train()", ""), names := {"SETTINGS": SETTINGS})
    model = copy.deepcopy(names.get("model"))
    names["trainer"].train()
    return names, model


def assert_same_losses(ours, theirs):
    theirs.train()
    found, expected = ([e["loss"] for e in t.state.log_history[:3]] for t in (ours, theirs))
    assert found == pytest.approx(expected, rel=1e-4) and len(set(found)) == 3


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def recipes(folder):
    import trl

    os.chdir(folder)
    world_size = int(os.environ.get("WORLD_SIZE", 1))

    def arguments(kind, size=16 // world_size):
        order = {
            "train_sampling_strategy": "sequential",
            "remove_unused_columns": kind is trl.SFTConfig,
        }
        return kind("out", per_device_train_batch_size=size, **order, **SETTINGS)

    names, _ = run("Supervised fine-tuning with TRL", "llama")
    chats = datasets.Dataset.from_list(lines("chats.jsonl"))
    theirs = trl.SFTTrainer("llama", arguments(trl.SFTConfig), train_dataset=chats)
    assert_same_losses(names["trainer"], theirs)
    whole = theirs.data_collator(list(theirs.train_dataset))
    expected = theirs.model(**whole).loss.item()
    assert names["trainer"].evaluate(names["loader"])["eval_loss"] == pytest.approx(expected, 1e-4)
    for name, value in ("packing", True), ("completion_only_loss", False):
        config = trl.SFTConfig("out", **{name: value}, **QUIET)
        with pytest.raises(ValueError, match=f"{name} does not apply"):
            names["LoaderSFTTrainer"]("llama", config, train_dataset=names["loader"])

    names, _ = run("DPO with TRL", "llama")
    pairs = datasets.Dataset.from_list(lines("pairs.jsonl"))
    theirs = trl.DPOTrainer("llama", args=arguments(trl.DPOConfig, 4), train_dataset=pairs)
    assert_same_losses(names["trainer"], theirs)

    # Masks are random, so Transformers gets the batches of two epochs as they were made.
    names, model = run("Masked language models", "distilbert")
    (again := copy.copy(names["loader"])).set_epoch(0)
    made = [own for _ in range(2) for batch in again for own in gather_object([dict(batch)])]
    assert not torch.equal(made[0]["labels"], made[2 * world_size]["labels"])
    plain = arguments(transformers.TrainingArguments, 1)
    assert_same_losses(names["trainer"], transformers.Trainer(model, plain, lambda b: b[0], made))

    names, model = run("Token classification", "distilbert")
    sentences = Path("train.conll").read_text().strip().split("\n\n")
    tables = [np.array(sentence.split()).reshape(-1, 2) for sentence in sentences]
    rows = [names["encode"]({"tokens": table[:, 0], "tags": table[:, 1]}) for table in tables]
    assert [sum(n != -100 for n in row["labels"]) for row in rows] == list(map(len, tables))
    collator = transformers.DataCollatorForTokenClassification(names["tokenizer"])
    plain = arguments(transformers.TrainingArguments)
    assert_same_losses(names["trainer"], transformers.Trainer(model, plain, collator, rows))
    expected = model(**collator(rows)).loss.item()
    assert names["trainer"].evaluate(names["loader"])["eval_loss"] == pytest.approx(expected, 1e-4)

    names, model = run("T5", "t5")
    tokenizer = names["tokenizer"]
    rows = [tokenizer(row["text"], text_target=row["summary"]) for row in lines("summaries.jsonl")]
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    plain = arguments(transformers.Seq2SeqTrainingArguments)
    assert_same_losses(names["trainer"], transformers.Seq2SeqTrainer(model, plain, collator, rows))
    odd = fl.Loader(names["rows"].take(5).collate(collator, 4), to="torch")
    outputs, whole = names["trainer"].predict(odd, max_length=4), collator(rows[:5])
    assert outputs.metrics["test_loss"] == pytest.approx(model(**whole).loss.item(), 1e-4)
    generated = model.generate(
        whole["input_ids"], attention_mask=whole["attention_mask"], max_length=4
    )
    assert outputs.predictions[:, : generated.shape[1]].tolist() == generated.tolist()


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_recipes_losses_are_those_without_feedline(folder, ranks):
    assert jobs.launch(recipes, ranks, folder) == [0] * ranks


def test_sentence_transformers_takes_the_rows(folder, tmp_path):
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    def trained(rows):
        model = st.SentenceTransformer(str(folder / "distilbert"))
        arguments = st.SentenceTransformerTrainingArguments(str(tmp_path), **SETTINGS)
        loss = MultipleNegativesRankingLoss(model)
        return st.SentenceTransformerTrainer(model, arguments, rows, loss=loss)

    path = folder / "summaries.jsonl"
    (ours := trained(fl.read_jsonl(path).to_hf())).train()
    assert_same_losses(ours, trained(datasets.Dataset.from_list(lines(path)).to_iterable_dataset()))


def test_to_hf_has_features_epochs_and_a_state():
    def row(n):
        calls.append(n)
        return {"n": n, "text": str(n), "ids": np.arange(n % 3, dtype="i4"), "at": {"x": n / 2}}

    calls, shuffled = [], fl.range(2500).shuffle()
    rows, value = shuffled.map(row).to_hf(), datasets.Value
    assert rows.features == {
        "n": value("int64"),
        "text": value("string"),
        "ids": datasets.List(value("int32")),
        "at": {"x": value("float64")},
    }
    orders = [[int(n) for n in shuffled.iterator(epoch)] for epoch in range(3)]
    first = orders[0][0]
    expected = {"n": first, "text": str(first), "ids": [*range(first % 3)], "at": {"x": first / 2}}
    assert json.dumps(next(iter(rows))) == json.dumps(expected)

    for dataset in rows, rows.map(lambda row: row).filter(lambda row: True):
        dataset.set_epoch(2)
        running = iter(dataset)
        assert [next(running)["n"] for _ in range(2100)] == orders[2][:2100]
        dataset.load_state_dict(json.loads(json.dumps(dataset.state_dict())))
        running.close(), calls.clear()
        assert [row["n"] for row in dataset] == orders[2][2100:] and len(calls) < 1024
        dataset.set_epoch(1)
        assert [row["n"] for row in dataset] == orders[1]

    with pytest.raises(TypeError, match="dicts"):
        shuffled.to_hf()
    with pytest.raises(ValueError, match="leave out distribute"):
        shuffled.distribute(rank=0, world_size=2).to_hf()


def test_to_hf_gives_chats_as_lists_of_messages(folder, save):
    path = folder / "pairs.jsonl"
    for read in fl.read_jsonl(path), fl.read_jsonl(path, dtype={"chosen": "json"}):
        assert list(read.to_hf()) == lines(path)
    calls = save('{"chat": [{"role": "assistant", "tool_calls": [{"name": "f"}]}]}', "a.jsonl")
    with pytest.raises(TypeError, match="dtype={'chat': 'json'}"):
        fl.read_jsonl(calls).to_hf()


def test_collators_get_the_rows_that_they_expect():
    rows = fl.range(2).map(lambda n: {"input_ids": np.int32([n, 5]), "label": np.int32(n)})
    batch = next(iter(rows.collate(transformers.default_data_collator, 2)))
    assert batch["labels"].dtype == batch["input_ids"].dtype == torch.int64
    batch = next(iter(rows.collate(torch.utils.data.default_collate, 2).to_torch()))
    assert batch["input_ids"].tolist() == [[0, 5], [1, 5]]

    def nested(rows):
        return transformers.BatchEncoding({"targets": [{"n": torch.ones(1)} for _ in rows]})

    moved = next(iter(fl.Loader(rows.collate(nested, 2), to="torch", device="meta")))
    assert isinstance(moved, transformers.BatchEncoding) and moved["targets"][1]["n"].is_meta
