"""Makes tests/golden/4fddd52. Run it as a script, with the release 4fddd52 installed."""

import gzip
import json
import lzma
import os
import shutil
import tempfile
import warnings
from itertools import cycle, islice, pairwise
from pathlib import Path

import pipelines_4fddd52 as pipelines
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pipelines_4fddd52 import FOLDER, digest, global_batches, ids_in, ids_of, tokens_of
from torchdata.stateful_dataloader import StatefulDataLoader

import feedline as fl

PASSES = 3  # of an endless pipeline


def write_library_files(folder):
    folder.mkdir(parents=True)
    for number, ids in enumerate(ids_of(8, [200, 93])):
        pq.write_table(pa.table({"n": ids}), folder / f"groups-{number}.parquet", row_group_size=17)
    pq.write_table(pa.table({"n": ids_of(9, [281])[0]}), folder / "one-group.parquet")
    tables = {f"zipped-{k}.csv": ids for k, ids in enumerate(ids_of(10, [140, 30, 101]))}
    tables["one.csv"] = ids_of(11, [263])[0]
    texts = {name: "n\n" + "".join(f"{n}\n" for n in ids) for name, ids in tables.items()}
    texts["one.jsonl"] = "".join(json.dumps({"n": tokens_of(12, d)}) + "\n" for d in range(240))
    for name, text in texts.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    records = fl.from_tensor_slices({"n": list(ids_of(13, [271])[0])})
    records.write_tfrecord(folder / "records", shards=3)
    documents = fl.from_arrow(pa.table({"input_ids": [tokens_of(14, d) for d in range(330)]}))
    documents.write_tokens(folder / "tokens")
    for index in folder.glob(".*.index.json"):
        index.unlink()


def differences(ids):
    """They compress far better than ids do."""
    return [after - before for before, after in pairwise([0, *ids])]


def every_id(case, endless):
    """The ids of an epoch without a loader or batches, or of one pass if there is no end."""
    ids = [n for row in islice(case.rows().iterator(0), 10_000) for n in ids_in(row)]
    return sorted(set(ids) if endless else ids)


def order_of(case, epoch, most_ids):
    (loader,), batches = case.loaders(1), []
    loader.set_epoch(epoch)
    for batch in global_batches([loader]):
        batches.append(batch)
        if sum(map(len, batches)) > most_ids:
            break
    return batches


def stopped(loader, epoch, step):
    loader.set_epoch(epoch)
    assert len(list(islice(loader, step))) == step
    return loader


def record_loaders():
    forms = cycle(
        [
            (1, "one"),
            (2, "list"),
            (4, "one"),
            (2, "all_ranks"),
            (4, "list"),
            (2, "one"),
            (1, "all_ranks"),
        ]
    )
    for number, (name, case) in enumerate(pipelines.LOADERS.items()):
        every, endless = every_id(case, "endless" in name), ": endless" in name
        orders = [order_of(case, epoch, PASSES * len(every)) for epoch in (0, 1)]
        steps = [len(order) // (PASSES if endless else 1) for order in orders]
        # The third place is at an edge, or for an endless pipeline in its second pass.
        edges = [(0, 0), (0, 1), (1, 0), (0, steps[0] - 1), (0, steps[0])]
        third = (0, steps[0] * 3 // 2) if endless else edges[number % len(edges)]
        stops = []
        for epoch, step in (0, steps[0] * 2 // 5), (1, steps[1] * 3 // 5), third:
            world, form = next(forms)
            ranks = [stopped(loader, epoch, step) for loader in case.loaders(world)]
            state = [rank.state_dict() for rank in ranks]
            if form == "one":
                state = state[number % world]
            elif form == "all_ranks":  # With two ranks, `gather_states` replaces this.
                state = ranks[0].all_ranks.state_dict()
            stops.append(
                {"world": world, "form": form, "epoch": epoch, "step": step, "state": state}
            )
        orders = [list(map(differences, order)) for order in orders]
        yield (
            name,
            {"endless": endless, "ids": differences(every), "orders": orders, "stops": stops},
        )


def gather_states(rank, files, loaders):
    """Runs in each of two processes, so that `all_ranks` has a group to gather from."""
    pipelines.FILES, os.environ["GLOO_SOCKET_IFNAME"] = files, "lo"
    warnings.simplefilter("ignore", fl.FeedlineWarning)
    torch.distributed.init_process_group("gloo", f"file://{files}.group", rank=rank, world_size=2)
    for name, recorded in loaders.items():
        for stop in recorded["stops"]:
            if (stop["world"], stop["form"]) == (2, "all_ranks"):
                loader = stopped(pipelines.LOADERS[name].loader(), stop["epoch"], stop["step"])
                stop["state"] = loader.all_ranks.state_dict()
    if rank == 0:
        store("loaders", loaders)
    torch.distributed.destroy_process_group()


def record_iterators():
    for name, build in pipelines.ITERATORS.items():
        orders = [list(islice(build().iterator(epoch), pipelines.MOST_STEPS)) for epoch in (0, 1)]
        stops = []
        for epoch, step in (0, len(orders[0]) // 3), (1, len(orders[1]) * 3 // 4):
            with build().iterator(epoch) as iterator:
                list(islice(iterator, step))
                rest = digest(orders[epoch][step:])
                stops.append({"step": step, "state": iterator.state_dict(), "rest": rest})
        yield name, {"orders": list(map(digest, orders)), "stops": stops}


def record_distributed():
    for number, (name, build) in enumerate(pipelines.DISTRIBUTED.items()):
        orders = [[digest(build(r, 3).iterator(epoch)) for r in range(3)] for epoch in (0, 1)]
        ranks = [build(rank, 3).iterator(number % 2) for rank in range(3)]
        for rank in ranks:
            list(islice(rank, 4))
        states = [rank.state_dict() for rank in ranks]
        rests = {world: pipelines.resumed_world(build, world, states) for world in (1, 2, 3, 4)}
        assert rests[3] == list(map(digest, ranks))
        yield name, {"orders": orders, "states": states, "rests": rests}


def record_torch():
    for name, build in pipelines.TORCH.items():
        for workers in None, 0, 2:
            batches = build().to_torch()
            if workers is not None:
                batches = StatefulDataLoader(batches, None, num_workers=workers)
            list(batches)
            iterator = iter(batches)
            list(islice(iterator, 3))
            state = json.loads(json.dumps(batches.state_dict()))
            recorded = {"state": state, "rest": digest(iterator), "next": digest(batches)}
            yield f"{name}, {workers} workers", {"pipeline": name, "workers": workers, **recorded}


def record_estimators(scratch):
    for name, build in pipelines.ESTIMATORS.items():
        whole = fl.Estimator(pipelines.Remembering)
        ends = [whole.train(build).step for _ in range(3)]
        fl.Estimator(pipelines.Remembering, scratch / name).train(build, steps=ends[0] + 3)
        (checkpoint,) = (scratch / name).glob("*.zip")
        (folder := FOLDER / "models" / name.replace(" ", "-")).mkdir(parents=True)
        shutil.copy(checkpoint, folder)
        yield name, {"ends": ends, "batches": whole.model.batches}


def store(name, recorded):
    text = json.dumps(dict(recorded), separators=(",", ":"))
    (FOLDER / f"{name}.json.xz").write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    warnings.simplefilter("ignore", fl.FeedlineWarning)
    for folder in "files", "models":
        shutil.rmtree(FOLDER / folder, ignore_errors=True)
    write_library_files(FOLDER / "files")
    with tempfile.TemporaryDirectory() as scratch:
        pipelines.FILES = pipelines.lay_out(Path(scratch) / "files")
        store("iterators", record_iterators())
        store("distributed", record_distributed())
        store("torch", record_torch())
        store("estimators", record_estimators(Path(scratch)))
        torch.multiprocessing.spawn(gather_states, (pipelines.FILES, dict(record_loaders())), 2)
