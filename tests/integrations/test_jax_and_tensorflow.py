import os
import socket
import subprocess
import sys
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pytest
from models import Recorder, batches
from support import elements

import feedline as fl


@pytest.fixture
def jax():
    import jax

    return jax


def shuffled():
    return fl.range(23).shuffle(8).batch(3)


@pytest.mark.parametrize("prefetch", [0, 2, 50])
def test_jax_epochs_and_resume(jax, prefetch):
    batches = shuffled().to_jax(prefetch=prefetch)
    assert [batch.tolist() for batch in batches] == elements(shuffled(), 0)
    first, second = iter(batches), iter(shuffled().to_jax(sharding=jax.devices()[0]))
    head = list(islice(first, 3))
    first.close()
    second.load_state_dict(first.state_dict())
    assert isinstance(head[0], jax.Array)
    assert [batch.tolist() for batch in [*head, *second]] == elements(shuffled(), 1)
    assert list(first) == []


def test_jax_never_wraps_an_integer_and_raises_in_turn(jax):
    dataset = fl.from_tensor_slices({"id": [1, 2, 2**31, 4]}).batch(1)
    batches = iter(dataset.to_jax())
    assert [int(batch["id"][0]) for batch in islice(batches, 2)] == [1, 2]
    with pytest.raises(OverflowError, match="'id' holds 2147483648.*jax_enable_x64"):
        next(batches)
    with jax.enable_x64(True):
        assert [int(batch["id"][0]) for batch in dataset.to_jax()] == [1, 2, 2**31, 4]


def test_jax_rounds_measurements_and_refuses_to_merge_timestamps():
    assert len(list(fl.from_tensor_slices(np.array([0.5, np.nan])).to_jax())) == 2
    assert list(fl.from_tensor_slices(np.array([0.1, 2e9 / 3])).to_jax()) == list(
        np.float32([0.1, 2e9 / 3])
    )
    times = fl.from_tensor_slices({"x": 1.7e9 + np.arange(20)})
    for dataset in times, times.batch(20):
        with pytest.raises(ValueError, match="field 'x' as float32, which would merge"):
            list(dataset.to_jax())


SHARDED = """
import jax, feedline as fl
from jax.sharding import Mesh, NamedSharding, PartitionSpec
sharding = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
for batch in fl.from_tensor_slices([[1], [2, 3]]).ragged_batch(2).to_jax(sharding=sharding):
    print([shard.data.tolist() for shard in batch["offsets"].addressable_shards])
for batch in fl.range(5).batch(4).to_jax(sharding=sharding):
    print([shard.data.tolist() for shard in batch.addressable_shards])
"""


def test_jax_shards_a_batch_over_two_devices():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    result = subprocess.run(
        [sys.executable, "-c", SHARDED], env=environment, capture_output=True, text=True
    )
    assert result.stdout == "[[0, 1, 3], [0, 1, 3]]\n[[0, 1], [2, 3]]\n"
    assert "drop_remainder=True" in result.stderr


HOST = """
import sys, jax, feedline as fl
from jax.experimental.multihost_utils import process_allgather
batches = fl.range(200).shuffle().repeat().filter(lambda n: n % 3).batch(8)
address = "127.0.0.1:" + sys.argv[2]
jax.distributed.initialize(address, 2, int(sys.argv[1]), coordinator_bind_address=address)
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))
loader = fl.Loader(batches, to="jax", device=sharding)
alone = fl.Loader(batches, rank=0, world_size=1)
ours, expected = iter(loader), [batch.tolist() for batch, _ in zip(alone, range(3))]
assert [process_allgather(next(ours), tiled=True).tolist() for _ in range(2)] == expected[:2]
alone.load_state_dict(loader.all_ranks.state_dict())
assert next(iter(alone)).tolist() == expected[2]
replicas = fl.Loader(batches, to="jax", device=jax.NamedSharding(sharding.mesh, jax.P()))
assert next(iter(replicas)).addressable_data(0).tolist() == expected[0]
"""


def test_two_jax_hosts_make_global_arrays_and_gather_their_states():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, host, port], stderr=subprocess.PIPE, text=True
        )
        for host in "01"
    ]
    try:
        for host in hosts:
            errors = host.communicate(timeout=200)[1]
            assert host.returncode == 0 and "FeedlineWarning" not in errors, errors
    finally:
        for host in hosts:
            host.kill()


def test_tf_epochs_and_length(tf):
    dataset = shuffled().to_tf()
    assert dataset.element_spec == tf.TensorSpec([None], tf.int64)
    assert len(dataset) == 8
    for epoch in range(2):
        assert [batch.numpy().tolist() for batch in dataset] == elements(shuffled(), epoch)
    assert fl.range(2).repeat().to_tf().cardinality() == tf.data.INFINITE_CARDINALITY


def test_tf_text_bytes_and_ragged(tf):
    rows = {"text": ["é", "b\0"], "raw": [b"a\0", b""], "words": [["a"], ["b", "c"]]}
    dataset = fl.from_tensor_slices((rows, np.eye(2)))
    ((batch, matrix),) = dataset.ragged_batch(2).to_tf()
    assert batch["text"].numpy().tolist() == ["é".encode(), b"b\0"]
    assert batch["raw"].numpy().tolist() == rows["raw"]
    assert batch["words"].to_list() == [[b"a"], [b"b", b"c"]]
    assert (matrix.dtype, matrix.numpy().tolist()) == (tf.float64, [[1, 0], [0, 1]])
    assert [row["raw"].numpy() for row, _ in dataset.to_tf()] == rows["raw"]


def test_tf_padded_batches_of_different_widths(tf):
    dataset = fl.range(600).map(lambda n: np.arange(1 + n // 500)).padded_batch(2)
    assert [batch.numpy().tolist() for batch in dataset.to_tf()] == elements(dataset)


class Moments(NamedTuple):
    count: Any
    mean: Any


def test_a_custom_models_jax_state_comes_back_as_it_was(jax, tmp_path):
    half = jax.numpy.ones(2, "bfloat16")
    state = [jax.random.key(3), Moments(jax.numpy.int32(1), half), np.asarray(half)]
    estimator = fl.Estimator(Recorder, tmp_path)
    estimator.model.state["extra"] = state
    estimator.train(batches)
    assert repr(fl.Estimator(Recorder, tmp_path).model.state["extra"]) == repr(state)


def test_a_jax_loader_resumes_past_what_it_sent_ahead(jax):
    first, second = (fl.Loader(shuffled(), to="jax") for _ in range(2))
    head = list(islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert isinstance(head[0], jax.Array)
    assert [b.tolist() for b in [*head, *second]] == [b.tolist() for b in fl.Loader(shuffled())]


def test_packs_come_to_jax_without_pytorchs_arguments():
    packs = fl.from_tensor_slices({"input_ids": [[1, 2], [3]]}).pack(3).batch(1).for_causal_lm()
    for arrays in packs.to_jax(), fl.Loader(packs, to="jax"):
        assert next(iter(arrays)).keys() == {"input_ids", "labels", "position_ids"}
