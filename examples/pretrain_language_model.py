"""Pre-trains a tiny GPT-2 on a mixture of raw text, maths problems and chats.

    torchrun --nproc-per-node 2 examples/pretrain_language_model.py WIKITEXT GSM8K CHATS OUT

WIKITEXT has a paragraph on each line. GSM8K has `question` and `answer`, and CHATS has `messages`;
both are JSON Lines, which may be compressed. Kill it and start it again, on any number of ranks
that divides the batch: it goes on from its checkpoint in OUT with the same global batches.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import feedline as fl

LENGTH, BATCH, STEPS, SAVE_EVERY = 64, 4, 12, 4
WEIGHTS = {0: [0.5, 0.3, 0.2], 1_000_000: [0.2, 0.4, 0.4]}  # shares of the tokens, from there on
CHAT_TEMPLATE = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n\n{% endfor %}"


def make_batches(wikitext, gsm8k, chats):
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer.chat_template = CHAT_TEMPLATE  # GPT-2 has none.
    paragraphs = fl.read_text(wikitext).filter(lambda line: len(line) > 80)
    problems = fl.read_jsonl(gsm8k).map(lambda row: f"{row['question']}\n{row['answer']}")
    sources = [
        rows.shuffle(seed=0).repeat().tokenize(tokenizer, field, eos=True).select("input_ids")
        for rows, field in [
            (paragraphs, "text"),
            (problems, "text"),
            (fl.read_jsonl(chats), "messages"),
        ]
    ]
    mixture = fl.sample_from_datasets(sources, WEIGHTS, by="input_ids")
    return mixture.pack(LENGTH, split=True, best_fit=True).batch(BATCH).for_causal_lm()


def train(batches, out, after_step=lambda step, batch: None):
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    torch.manual_seed(0)
    config = GPT2Config(n_positions=LENGTH, n_embd=16, n_layer=1, n_head=2)
    model = GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), 0.03)
    loader = fl.Loader(batches, to="torch")
    parts = {"model": model, "optimizer": optimizer, "loader": loader.all_ranks}

    checkpoint = Path(out, "checkpoint.pt")
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    first_rank = not dist.is_initialized() or dist.get_rank() == 0

    for step, batch in zip(range(loader.step, STEPS), loader):
        loss = parallel(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if first_rank:
            print(f"step {step}: loss {loss.item():.2f}", flush=True)
        if (step + 1) % SAVE_EVERY == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            if first_rank:
                checkpoint.parent.mkdir(parents=True, exist_ok=True)
                torch.save(states, draft := checkpoint.with_suffix(".draft"))
                draft.replace(checkpoint)
        after_step(step, batch)

    progress = batches.mixture_progress(loader.all_ranks.state_dict())
    if first_rank:
        print(
            *(f"{name}: {own}" for name, own in zip(["text", "maths", "chats"], progress)), sep="\n"
        )
        print("the last step's documents:", loader.origins(STEPS - 1))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    train(make_batches(*sys.argv[1:4]), sys.argv[4])
