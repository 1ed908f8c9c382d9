"""Feedline's Trainer: packs, the evaluation's loss, its arguments, and resuming."""

import os
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import trainer_jobs as jobs
import transformers
from transformers import modeling_flash_attention_utils as flash

import feedline as fl
from feedline.huggingface import Trainer

DOCUMENTS = [[3, 4, 5], [6, 7, 8, 9, 10], [11, 12, 13, 14], [15, 16, 17, 18], [19, 20]]
WIDE = {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 16}
LINEAR = {f"linear_{part}_head_dim": 8 for part in ("key", "value")}
LINEAR |= {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
SETTINGS = {
    "llama": WIDE,
    "mixtral": WIDE,
    "qwen3_5_text": WIDE | LINEAR | {"num_hidden_layers": 4},
}


def tiny(kind="llama"):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes | SETTINGS.get(kind, {}))
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def documents(count=4):
    return fl.from_tensor_slices({"input_ids": DOCUMENTS[:count]})


def loader(batches):
    return fl.Loader(batches, to="torch")


def one_by_one(model):
    return torch.cat([model(torch.tensor([ids])).logits[0] for ids in DOCUMENTS[:4]]).detach()


# Packs


@pytest.fixture
def flash_kernels(monkeypatch):
    """Plain functions for FlashAttention's two kernels, between which Transformers chooses."""

    def rows(q, k, v, causal=True, softmax_scale=None):
        heads_first = (x.transpose(1, 2) for x in (q, k, v))
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(*heads_first, is_causal=causal, scale=softmax_scale).transpose(1, 2)

    def spans(q, k, v, cu_seqlens_q, cu_seqlens_k, causal=True, softmax_scale=None):
        parts = zip(*(x[None].split(cu_seqlens_q.diff().tolist(), 1) for x in (q, k, v)))
        return torch.cat([rows(*part, causal, softmax_scale)[0] for part in parts])

    monkeypatch.setattr(flash, "_lazy_imports", lambda *_, **__: (rows, spans, None, None, None))


@pytest.mark.parametrize("attention", ["eager", "sdpa", "flash_attention_2"])
@pytest.mark.parametrize("batches", [documents().pack(8).batch(2), documents().ragged_batch(4)])
def test_packed_documents_stay_apart(attention, batches, flash_kernels, tmp_path):
    expected = one_by_one(model := tiny())
    model.config._attn_implementation = attention
    own_loop = model(**next(iter(loader(batches.for_causal_lm())))).logits
    assert torch.allclose(own_loop.flatten(0, 1), expected, atol=1e-5)

    without_bounds = loader(batches.for_causal_lm(flash_attention=False))
    logits = jobs.trainer_for(model, tmp_path).predict(without_bounds).predictions
    assert np.allclose(logits.reshape(expected.shape), expected, atol=1e-5)


def test_a_model_from_model_init_keeps_them_apart(tmp_path):
    def make():
        model = tiny()
        model.lm_head.register_forward_hook(lambda *call: logits.append(call[-1].detach()))
        return model

    logits, packs = [], loader(documents().pack(8).batch(2).for_causal_lm())
    arguments = jobs.trainer_for(tiny(), tmp_path, max_steps=1, save_strategy="no").args
    Trainer(args=arguments, train_dataset=packs, model_init=make).train()
    assert torch.allclose(logits[-1].flatten(0, 1), one_by_one(tiny()), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, torch.float32) for kind in ("mamba", "qwen3_5_text", "mixtral")),
        *((kind, torch.bfloat16) for kind in ("bloom", "mixtral", "gpt2")),
    ],
)
def test_packs_are_refused_where_documents_see_one_another(kind, dtype, tmp_path):
    model = tiny(kind).to(dtype)
    for batches in documents().pack(8).batch(2), documents().ragged_batch(4):
        trainer = jobs.trainer_for(model, tmp_path)
        if kind in ("mixtral", "gpt2"):
            assert trainer.evaluate(loader(batches.for_causal_lm()))["eval_loss"] > 3
            continue
        with pytest.raises(ValueError, match=r"see one another.*padded_batch"):
            trainer.evaluate(loader(batches.for_causal_lm()))
    accepted = batches.for_causal_lm().select("input_ids", "labels")
    unpacked = documents().padded_batch(2).for_causal_lm(), documents(1).batch(1).for_causal_lm()
    for fine in accepted, *unpacked:
        assert trainer.evaluate(loader(fine))["eval_loss"] > 3


# Losses


def mean_loss(model, count):
    rows = [torch.tensor([ids]) for ids in DOCUMENTS[:count]]
    total = sum(model(ids, labels=ids).loss * (ids.shape[1] - 1) for ids in rows)
    return total / sum(ids.shape[1] - 1 for ids in rows)


def pad(rows):
    ids = [torch.tensor(row["input_ids"]) for row in rows]
    padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-100)
    return {"input_ids": padded.clamp(min=0), "labels": padded}


def losses(folder):
    for kind, counts in ("llama", [1, 5]), ("gpt2", [4]):
        trainer = jobs.trainer_for(model := tiny(kind), folder)
        for count in counts:  # With 1 and 5, a rank has no row in the last step.
            rows, expected = documents(count), pytest.approx(mean_loss(model, count).item(), 1e-5)
            causal = rows.padded_batch(2), rows.ragged_batch(4), rows.pack(8).batch(2)
            for batches in *(batches.for_causal_lm() for batches in causal), rows.collate(pad, 2):
                assert trainer.evaluate(loader(batches))["eval_loss"] == expected

    # One update on all five documents, in which a rank's second batch has no row.
    (expected := tiny()).zero_grad()
    mean_loss(expected, 5).backward()
    torch.optim.SGD(expected.parameters(), 1).step()
    plain = {"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "save_strategy": "no"}
    settings = plain | {"gradient_accumulation_steps": 2, "num_train_epochs": 1}
    jobs.trainer_for(
        model := tiny(), folder, loader(documents(5).collate(pad, 4)), **settings
    ).train()
    for found, wanted in zip(model.parameters(), expected.parameters()):
        assert torch.allclose(found, wanted, atol=1e-5)

    steps_without_labels(folder, plain)
    preempted(folder)


def steps_without_labels(folder, settings):
    """Rows fail on one rank, or on all, or have no label. Only the other rows move the weights."""

    def document(number, failing):
        if number in failing:
            raise ValueError("damaged")
        ids = DOCUMENTS[number] if number < 4 else [3, 4]
        return {"input_ids": ids, "labels": ids if number < 4 else [-100, -100]}

    for failing in {3}, {0, 1}, {2, 3}:
        optimizer = torch.optim.SGD((expected := tiny()).parameters(), 1)
        for step in {0, 1}, {2, 3}:
            rows = [torch.tensor([DOCUMENTS[number]]) for number in step - failing]
            optimizer.zero_grad()
            for ids in rows:
                share = (ids.shape[1] - 1) / sum(row.shape[1] - 1 for row in rows)
                (expected(ids, labels=ids).loss * share).backward()
            optimizer.step()

        rows = fl.range(6).map(partial(document, failing=failing)).ignore_errors()
        batches = fl.Loader(rows.padded_batch(2).for_causal_lm(), to="torch", remainder="drop")
        once = settings | {"num_train_epochs": 1, "lr_scheduler_type": "constant"}
        with warnings.catch_warnings(action="ignore", category=fl.FeedlineWarning):
            jobs.trainer_for(model := tiny(), folder, batches, **once).train()
        for found, wanted in zip(model.parameters(), expected.parameters()):
            assert torch.allclose(found, wanted, atol=1e-5)


def test_losses_are_over_all_tokens_on_one_rank(tmp_path):
    losses(tmp_path)


def test_losses_are_over_all_tokens_on_two_ranks(tmp_path):
    assert jobs.launch(losses, 2, tmp_path) == [0, 0]


# Arguments


class Tally(torch.nn.Module):
    """Each row has a weight, which only training on that row moves."""

    def __init__(self):
        super().__init__()
        self.weights, self.rows = torch.nn.Parameter(torch.zeros(64)), []

    def forward(self, row):
        self.rows += row.tolist()
        return {"loss": -self.weights[row].sum()}


def numbered(count):
    return fl.from_tensor_slices({"row": np.arange(count)})


@pytest.mark.parametrize(
    "given",
    [
        {"data_seed": 1},
        {"per_device_train_batch_size": 4},
        {"dataloader_drop_last": True},
        {"auto_find_batch_size": True},
        {"train_sampling_strategy": "group_by_length"},
    ],
)
def test_an_argument_that_asks_for_other_batches_is_refused(given, tmp_path):
    trainer = jobs.trainer_for(Tally(), tmp_path, loader(numbered(5).batch(2)), **given)
    with pytest.raises(ValueError, match=f"{next(iter(given))} .*leave it out"):
        trainer.train()


def test_a_collator_is_run_or_refused(tmp_path):
    def collator(rows):
        return {"row": torch.tensor([row["row"] + 1 for row in rows])}

    settings = {"max_steps": 2, "per_device_train_batch_size": 2, "dataloader_num_workers": 2}
    arguments = jobs.trainer_for(Tally(), tmp_path, **settings).args
    with pytest.raises(ValueError, match=r"dataset\.collate\(data_collator"):
        Trainer(Tally(), arguments, collator, loader(numbered(4).batch(2))).train()
    with pytest.warns(fl.FeedlineWarning, match="dataloader_num_workers"):
        Trainer(
            model := Tally(), arguments, collator, loader(numbered(4).collate(collator, 2))
        ).train()
    assert model.rows == [1, 2, 3, 4]


@pytest.mark.parametrize(("size", "cause"), [("sp", "sequence"), ("cp", "context")])
def test_parallelism_that_would_go_wrong_is_refused(size, cause, tmp_path, monkeypatch):
    trainer = jobs.trainer_for(tiny(), tmp_path)
    monkeypatch.setattr(type(trainer.args), "world_size", 2)
    monkeypatch.setattr(trainer, f"get_{size}_size", lambda: 2)
    with pytest.raises(ValueError, match=f"{cause} parallelism"):
        trainer.evaluate(loader(documents().pack(8).batch(2).for_causal_lm()))


# Resuming


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 4), (2, 4)])
@pytest.mark.parametrize("endless", [False, True])
def test_resuming_with_another_accumulation(before, after, endless, tmp_path):
    def run(accumulation, checkpoint=None):
        rows = numbered(64).repeat() if endless else numbered(11)
        settings = {"max_steps": 6} if endless else {"num_train_epochs": 2}
        settings |= {"gradient_accumulation_steps": accumulation, "save_steps": 3}
        trainer = jobs.trainer_for(Tally(), tmp_path, loader(rows.batch(1)), **settings)
        trainer.train(checkpoint)
        assert trainer.state.global_step == trainer.state.max_steps
        return trainer

    run(before)
    resumed, done = run(after, str(tmp_path / "checkpoint-3")), 3 * before
    left = range(done, done + 3 * after) if endless else [*range(done, 11), *range(11)]
    assert resumed.model.rows == list(left)
    assert run(after, str(tmp_path / f"checkpoint-{resumed.state.max_steps}")).model.rows == []


@pytest.mark.parametrize("size", [2, 8])
def test_resuming_with_another_batch_size(size, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(transformers.trainer.logger, "handlers", [caplog.handler])

    def trainer(size):
        batches = loader(numbered(48).shuffle().batch(size))
        return jobs.trainer_for(Tally(), tmp_path, batches, num_train_epochs=2, save_steps=2)

    (first := trainer(4)).train()
    with pytest.raises(ValueError, match="strict=False"):
        trainer(size).train(str(tmp_path / "checkpoint-2"))
    (second := trainer(size)).train(str(tmp_path / "checkpoint-2"), strict=False)
    assert f"the batch size was 4 and is {size}" in caplog.text
    rows = first.model.rows[:8] + second.model.rows
    assert sorted(rows[:48]) == sorted(rows[48:]) == list(range(48))
    assert second.state.global_step == second.state.max_steps == 2 + 88 // size


def preempted(folder):
    """Only the last rank gets the signal, in the middle of the second update."""

    def trainer():
        settings = {"optim": "sgd", "learning_rate": 1, "lr_scheduler_type": "constant"}
        settings |= {"gradient_accumulation_steps": 2, "num_train_epochs": 1, "max_grad_norm": 0}
        settings |= {"enable_jit_checkpoint": True, "save_strategy": "no"}
        return jobs.trainer_for(Tally(), folder / "jit", loader(numbered(16).batch(2)), **settings)

    def signal(module, args, kwargs):
        callbacks = first.callback_handler.callbacks
        (manager,) = (c.jit_manager for c in callbacks if hasattr(c, "jit_manager"))
        manager.is_checkpoint_requested |= 5 in kwargs["row"]

    first = trainer()
    first.model.register_forward_pre_hook(signal, with_kwargs=True)
    first.train()
    assert first.state.global_step == 2
    first.accelerator.wait_for_everyone()
    (second := trainer()).train(resume_from_checkpoint=True)
    step = 1 / 2 / int(os.environ.get("WORLD_SIZE", 1))
    assert second.model.weights[:16].tolist() == [step] * 16
