"""The two language-model examples, on real corpora and with real tokenizers."""

import json
import os
import re
import signal
from collections import Counter
from itertools import groupby, islice
from pathlib import Path
from runpy import run_path

import numpy as np
import pyarrow as pa
import pytest
import torch
import trainer_jobs as jobs
from transformers import AutoModelForCausalLM, AutoTokenizer

import feedline as fl

EXAMPLES = Path(__file__).parents[2] / "examples"
CHATS = "chat/oasst1_sft_sample.jsonl"


def example(name):
    return run_path(str(EXAMPLES / name))


def lines_of(path):
    return [line.decode() for line in path.read_bytes().splitlines()]


def arrays(batch):
    return {key: batch[key].tolist() for key in ("input_ids", "labels", "position_ids")}


def segments(batch, field="input_ids"):
    """A batch's field, cut wherever a document or a stretch of padding begins."""
    starts = np.flatnonzero(np.ravel(batch["position_ids"].tolist()) == 0)
    return [part.tolist() for part in np.split(np.ravel(batch[field].tolist()), starts[1:])]


# Pre-training


@pytest.fixture(scope="module")
def corpora(shared_data, tmp_path_factory):
    problems = tmp_path_factory.mktemp("corpora") / "gsm8k.jsonl.zst"
    with pa.output_stream(problems) as file:
        file.write((shared_data / "chat/gsm8k_test.jsonl").read_bytes())
    return shared_data / "text/wikitext-2/valid.txt", problems, shared_data / CHATS


@pytest.fixture(scope="module")
def pretraining(corpora):
    """The example's names, and its pipeline."""
    names = example("pretrain_language_model.py")
    return names, names["make_batches"](*corpora)


def pretrain(corpora, out, log, fatal_step):
    def after_step(step, batch):
        with open(log / f"{os.environ['RANK']}.jsonl", "a") as file:
            print(json.dumps([step, arrays(batch)]), file=file)
        if step == fatal_step:
            torch.distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

    os.environ["TORCHELASTIC_RUN_ID"] = "test"  # as torchrun sets it
    with open(log / f"{os.environ['RANK']}.out", "w") as printed:
        os.dup2(printed.fileno(), 1)
    names = example("pretrain_language_model.py")
    names["train"](names["make_batches"](*corpora), out, after_step)


def test_killed_on_two_ranks_and_resumed_on_one(corpora, pretraining, tmp_path):
    def run(ranks, fatal_step=None):
        (log := tmp_path / f"log-{ranks}").mkdir()
        codes = jobs.launch(pretrain, ranks, corpora, tmp_path / "out", log, fatal_step)
        assert codes == [-signal.SIGKILL if fatal_step else 0] * ranks
        logs = [map(json.loads, lines_of(path)) for path in sorted(log.glob("*.jsonl"))]
        steps = [
            (own[0][0], {key: [row for _, part in own for row in part[key]] for key in own[0][1]})
            for own in zip(*logs, strict=True)
        ]
        return steps, (log / "0.out").read_text()

    names, batches = pretraining
    alone = islice(fl.Loader(batches, rank=0, world_size=1), names["STEPS"])
    unbroken = list(enumerate(map(arrays, alone)))
    (before, printed), (after, printed_later) = run(2, fatal_step=5), run(1)
    assert before == unbroken[:6] and after == unbroken[names["SAVE_EVERY"] :]

    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed + printed_later)]
    assert losses[6] < losses[0] - 0.3 and losses[-1] < losses[0] - 1  # The model was kept too.
    assert len(re.findall(r"'tokens': [1-9]", printed_later)) == 3


def test_origins_name_every_document_of_a_step(corpora, pretraining, shared_data):
    (names, batches), tokenizer = (
        pretraining,
        AutoTokenizer.from_pretrained("openai-community/gpt2"),
    )
    problems = map(json.loads, lines_of(shared_data / "chat/gsm8k_test.jsonl"))
    chats = (json.loads(line)["messages"] for line in lines_of(corpora[2]))
    texts = {
        str(corpora[0]): lines_of(corpora[0]),
        str(corpora[1]): [f"{row['question']}\n{row['answer']}" for row in problems],
        str(corpora[2]): ["".join(f"{m['role']}: {m['content']}\n\n" for m in c) for c in chats],
    }

    def pieces(file, row):
        ids, length = [*tokenizer.encode(texts[file][row]), tokenizer.eos_token_id], names["LENGTH"]
        return {tuple(ids[start : start + length]) for start in range(0, len(ids), length)}

    loader, files = fl.Loader(batches), set()
    for step, batch in list(enumerate(islice(loader, names["STEPS"])))[3::8]:
        origins = loader.origins(step)
        named = [pieces(*at) for at in zip(origins["file"].tolist(), origins["row"].tolist())]
        packed = {tuple(ids) for ids in segments(batch) if any(ids)}  # Padding is zeros.
        assert packed <= set.union(*named) and all(own & packed for own in named)
        files |= set(origins["file"].tolist())
    assert files == texts.keys()


# Fine-tuning

# Llama 2's style: it has no generation prompt and no name for the assistant, and trims each turn.
INSTRUCT = """\
{%- for m in messages %}
{%- if m.role == 'assistant' %}{{ m.content | trim + eos_token }}
{%- else %}[INST] {{ m.content | trim }} [/INST]\n{% endif %}{% endfor %}"""


@pytest.fixture(scope="module")
def finetuning():
    return example("finetune_on_chats.py")


@pytest.mark.parametrize(("template", "written"), [(None, str), (INSTRUCT, str.strip)])
def test_the_labels_are_the_assistants_turns(finetuning, shared_data, template, written):
    tokenizer = AutoTokenizer.from_pretrained(finetuning["MODEL"])
    tokenizer.chat_template = template or tokenizer.chat_template
    chats = fl.read_jsonl(shared_data / CHATS, dtype={"messages": "json"})
    batches = finetuning["packed"](chats.shuffle(), tokenizer, 4096)
    learned = Counter(
        tuple(tokenizer.decode(list(run)) for kept, run in groupby(ids, (-100).__ne__) if kept)
        for batch in fl.Loader(batches, remainder="keep")
        for ids in segments(batch, "labels")
    )
    del learned[()]  # padding
    assert learned == Counter(
        tuple(written(m["content"]) + "<|im_end|>" for m in chat if m["role"] == "assistant")
        for chat in (json.loads(line)["messages"] for line in lines_of(shared_data / CHATS))
    )


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_a_tuned_model_keeps_packed_chats_apart(finetuning, shared_data, tmp_path):
    short = sorted(lines_of(shared_data / CHATS), key=len)[:30]
    (path := tmp_path / "chats.jsonl").write_text("\n".join(short), "utf-8")
    tokenizer = jobs.save_tiny_chat_model(tmp_path / "base")
    before, after = finetuning["finetune"](path, tmp_path / "tuned", tmp_path / "base", 192)
    assert after < before

    model = AutoModelForCausalLM.from_pretrained(tmp_path / "tuned").requires_grad_(False)
    batches = finetuning["packed"](fl.read_jsonl(path), tokenizer, 192)
    batch = next(iter(batches.to_torch()))
    documents = segments(batch)
    assert sum(map(any, documents)) > len(batch["input_ids"])
    one_by_one = torch.cat([model(torch.tensor([ids])).logits[0] for ids in documents])
    assert (model(**batch).logits.flatten(0, 1) - one_by_one).abs().max() < 1e-4
    assert (model(batch["input_ids"]).logits.flatten(0, 1) - one_by_one).abs().max() > 0.1
