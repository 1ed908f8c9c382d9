"""Runs the manual's snippets that need a framework. `test_docs.py` runs the others."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
import trainer_jobs as jobs

import feedline as fl

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page):
    """The first block of each section, by its heading."""
    sections = re.split(r"^##? ", (DOCS / page).read_text("utf-8"), flags=re.M)
    blocks = (
        (s.partition("\n")[0], re.search(r"^```py\w*\n(.*?)^```", s, re.M | re.S)) for s in sections
    )
    return {heading: block[1] for heading, block in blocks if block}


TRAINING, LANGUAGE = snippets("training.md"), snippets("language-models.md")


def run(code, *changes):
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    exec(code, names := {"__name__": "page"})
    return names


def run_section(heading, *changes):
    return run(TRAINING["Training"] + TRAINING[heading], *changes)


def fit_a_line(heading, folder):
    os.chdir(folder)
    os.environ["ACCELERATE_USE_CPU"] = "true"
    resumed = os.environ["WORLD_SIZE"] == "1"
    if resumed:  # With no training left to do, only the checkpoint can give the right weights.
        torch.optim.SGD.step = torch.optim.AdamW.step = lambda *_, **__: pytest.fail("it trained")
    names = run_section(
        heading, *[("devices=2", "devices=1")] * (resumed and heading == "Lightning")
    )
    model = names["best"].model if heading == "Estimator" else names["model"]
    assert next(model.parameters()).tolist() == [pytest.approx([1, 1], abs=0.1)]
    if heading == "Plain torchrun":
        x, y = map(torch.from_numpy, map(np.concatenate, zip(*names["test"])))
        assert names["error"].item() == pytest.approx((model(x) - y).square().mean().item(), 1e-4)


@pytest.mark.parametrize(
    "heading", ["Lightning", "Accelerate", "Transformers", "Plain torchrun", "Estimator"]
)
def test_two_ranks_train_and_one_resumes(heading, tmp_path):
    for ranks in 2, 1:
        assert jobs.launch(fit_a_line, ranks, heading, tmp_path) == [0] * ranks


def tensor_parallel():
    names = run_section("Tensor parallelism")
    whole, first = (
        fl.Loader(names["train"], rank=0, world_size=1),
        int(os.environ["RANK"]) // 2 * 16,
    )
    batches, expected = iter(names["loader"]), [labels.tolist() for _, labels in whole]
    assert next(batches)[1].tolist() == expected[0][first : first + 16]
    whole.load_state_dict(names["loader"].all_ranks.state_dict())
    assert [labels.tolist() for _, labels in whole] == expected[1:]


def test_tensor_parallel_ranks_share_a_slice():
    assert jobs.launch(tensor_parallel, 4) == [0] * 4


def test_jax():
    names = run_section("JAX")
    assert np.allclose(names["weights"], 1, atol=0.01) and names["loader"].epoch == 3


def test_keras():
    names = run_section("Keras")
    labels = np.concatenate([labels for _, labels in names["test"]])
    assert np.allclose(names["predictions"], labels, atol=0.05)


def dataloader():
    names = run_section("Without a loader")
    expected = [labels.tolist() for _, labels in names["train"].iterator(5)]
    assert [labels.tolist() for _, labels in names["batches"]] == expected


def test_a_dataloader():
    assert jobs.launch(dataloader, 1) == [0]


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_pretraining_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = fl.range(50).map(lambda n: {"text": "word " * (n + 1)})
    texts.write_parquet("books/part")
    Path("web").mkdir()
    with pa.output_stream("web/part.jsonl.zst") as file:
        file.write("".join(f'{{"text": "{row["text"]}"}}\n' for row in texts).encode())
    smaller = [
        ("GPT2Config()", "GPT2Config(n_embd=8, n_layer=1, n_head=1)"),
        ("1024", "32"),
        ("batch(64)", "batch(2)"),
    ]
    for steps in 2, 3:
        trainer = run(LANGUAGE["Pre-train on a mixture"], *smaller, ("10_000", str(steps)))[
            "trainer"
        ]
        assert trainer.state.global_step == trainer.train_dataset.step == steps
    assert trainer.model.config.use_cache is False


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_finetuning_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs.save_tiny_chat_model("tiny")
    chat = (
        '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]}'
    )
    Path("chats.jsonl").write_text(f"{chat}\n" * 10)
    smaller = [(jobs.CHAT_MODEL, "tiny"), ("1024", "48")]
    log = run(LANGUAGE["Fine-tune on chats"], *smaller)["trainer"].state.log_history
    first, second = (entry["eval_loss"] for entry in log if "eval_loss" in entry)
    assert second < first and Path("out/model.safetensors").exists()
