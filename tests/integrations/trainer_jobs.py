"""A training run for each trainer, as its users write one, and a launcher of real processes.

Each run takes three epochs of different lengths, saves after every step and every epoch, and logs
the rows and the learning rate of each step.
"""

import json
import multiprocessing
import os
import signal
import socket
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import feedline as fl

EPOCHS, BATCH, ROWS, SEED = 3, 8, 72, 9
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Ranks are forked from a server that has imported the frameworks, which is most of a launch's cost.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["lightning", "feedline.huggingface", "torch._dynamo", "torch.distributed.fsdp", "pytest"]
)


def write_rows(folder):
    fl.from_tensor_slices({"id": np.arange(ROWS)}).write_csv(folder / "rows", shards=4)


def batches(folder, streamed=False):
    """If `streamed`, each rank filters only its own streams, and knows only their cursors."""
    rows = fl.read_csv(folder / "rows-*.csv").shuffle()
    if streamed:
        return rows.repeat().filter(lambda row: row["id"] % 3).batch(BATCH).take(3)
    tossed = rows.map(lambda row, seed: {"id": row["id"], "coin": seed % 2}, seed=SEED)
    return tossed.filter(lambda row: row["coin"] == 0).select("id").batch(BATCH)


def epochs_of(dataset):
    loader = fl.Loader(dataset, rank=0, world_size=1)
    return [[batch["id"].tolist() for batch in loader] for _ in range(EPOCHS)]


@dataclass
class Job:
    data: Path
    folder: Path  # for checkpoints
    log: Path
    streamed: bool
    fatal_step: int | None = None  # All ranks are killed as this step begins.

    def loader(self):
        return fl.Loader(batches(self.data, self.streamed), to="torch")

    def record(self, step, ids, rate):
        if step == self.fatal_step:
            torch.distributed.barrier()  # Rank 0 has finished its checkpoint.
            os.kill(os.getpid(), signal.SIGKILL)
        with open(self.log / f"{os.environ['RANK']}.jsonl", "a") as file:
            print(json.dumps([step, ids.tolist(), round(rate, 9)]), file=file)

    def steps(self):
        """Each step's number, global batch and learning rate."""
        logs = [map(json.loads, p.read_text().splitlines()) for p in sorted(self.log.iterdir())]
        return [
            (ranks[0][0], [n for _, ids, _ in ranks for n in ids], ranks[0][2])
            for ranks in zip(*logs, strict=True)
        ]


def launch(function, world_size, *arguments):
    """Returns the ranks' exit codes."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    ranks = [
        PROCESSES.Process(target=_rank, args=(rank, world_size, port, function, arguments))
        for rank in range(world_size)
    ]
    try:
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(120)
        return [process.exitcode for process in ranks]
    finally:
        for process in ranks:
            process.kill()


def _rank(rank, world_size, port, function, arguments):
    variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world_size, "MASTER_PORT": port}
    os.environ |= {name: str(value) for name, value in variables.items()}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    os.environ |= {"LOCAL_WORLD_SIZE": str(world_size), "OMP_NUM_THREADS": "1"}
    torch.set_num_threads(1)  # It has been imported already, and reads no variable now.
    warnings.simplefilter("error", fl.FeedlineWarning)  # Such as that streams are replayed.
    function(*arguments)


def decay(optimizer, steps):
    return torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, steps)


def lightning(job):
    import lightning as L
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch, index):
            job.record(self.global_step, batch["id"], self.lr_schedulers().get_last_lr()[0])
            return self.weight * batch["id"].sum()

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            scheduler = decay(optimizer, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    saving = {"dirpath": job.folder, "filename": "last", "enable_version_counter": False}
    world_size, last = int(os.environ["WORLD_SIZE"]), job.folder / "last.ckpt"
    L.Trainer(
        accelerator="cpu",
        devices=world_size,
        strategy="ddp" if world_size > 1 else "auto",
        max_epochs=EPOCHS,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[ModelCheckpoint(every_n_train_steps=1, **saving)],
    ).fit(Model(), job.loader(), ckpt_path=last if last.exists() else None)


def accelerate(job):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader, model = job.loader(), torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scheduler = decay(optimizer, EPOCHS * len(loader))
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    accelerator.register_for_checkpointing(loader.all_ranks, scheduler)
    if job.folder.exists():
        accelerator.load_state(job.folder)
    while loader.epoch < EPOCHS:
        for batch in loader:
            job.record(scheduler.last_epoch, batch["id"], scheduler.get_last_lr()[0])
            accelerator.backward(model(batch["id"][:, None].float()).sum())
            optimizer.step()
            scheduler.step()
            accelerator.save_state(job.folder)


def plain(job):
    import torch.distributed as dist

    loader, step = job.loader(), 0  # made before the ranks have joined
    dist.init_process_group("gloo")
    job.folder.mkdir(exist_ok=True)
    if (path := job.folder / "last.pt").exists():
        step, state = torch.load(path)
        loader.load_state_dict(state)
    dist.barrier()
    for _ in range(loader.epoch, EPOCHS):
        for batch in loader:
            job.record(step, batch["id"], step)
            checkpoint = (step := step + 1), loader.all_ranks.state_dict()
            if dist.get_rank() == 0:
                torch.save(checkpoint, path)


def trainer_for(model, folder, train=None, evaluate=None, metrics=None, **settings):
    from transformers import TrainingArguments

    from feedline.huggingface import Trainer

    quiet = {"report_to": "none", "use_cpu": True, "disable_tqdm": True}
    arguments = TrainingArguments(str(folder), **quiet | settings)
    return Trainer(model, arguments, None, train, evaluate, compute_metrics=metrics)


def save_tiny_chat_model(folder):
    """A real tokenizer, and random weights that are large enough for attention to matter."""
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    for part in AutoModelForCausalLM.from_config(config), tokenizer:
        part.save_pretrained(folder)
    return tokenizer


def transformers(job):
    class Model(torch.nn.Linear):
        def forward(self, id):
            job.record(trainer.state.global_step, id, trainer.lr_scheduler.get_last_lr()[0])
            return {"loss": super().forward(id[:, None].float()).sum()}

    resume = any(job.folder.glob("checkpoint-*"))
    settings = {"num_train_epochs": EPOCHS, "save_steps": 1, "save_total_limit": 1}
    trainer = trainer_for(Model(1, 1), job.folder, job.loader(), learning_rate=0.1, **settings)
    trainer.train(resume_from_checkpoint=resume)
