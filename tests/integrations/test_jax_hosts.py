"""Two hosts with four devices each. Their global arrays must hold the right rows, or be refused."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import feedline as fl

ROWS = np.arange(48 * 8, dtype=np.int32).reshape(48, 8)


def check_host(host):
    import jax

    from feedline.integrations.jax import DevicePut, data_parallel_rank
    from feedline.sharing.ranks import can_gather

    def sharded(devices, *spec):
        return jax.NamedSharding(jax.sharding.Mesh(devices, ("data", "model")), jax.P(*spec))

    def check(array, expected):
        assert array.shape == expected.shape
        for shard in array.addressable_shards:
            assert shard.data.tolist() == expected[shard.index].tolist()

    assert can_gather()
    devices, rows = np.array(jax.devices()), fl.from_tensor_slices(ROWS)
    apart, replicas = devices.reshape(2, 4), devices.reshape(2, 4).T
    for sharding, ranks in [
        (sharded(apart, "data"), (host, 2)),
        (sharded(apart[::-1], "data"), (1 - host, 2)),
        (sharded(apart, ("data", "model")), (host, 2)),
        (sharded(apart, "data", "model"), (host, 2)),
        (sharded(apart), (0, 1)),
        (sharded(replicas, "data"), (0, 1)),
        (sharded(replicas, "data", "model"), (0, 1)),  # The hosts divide each row.
    ]:
        assert data_parallel_rank(sharding) == ranks
        (rank, world), batches = ranks, rows.batch(24)
        loader = fl.Loader(batches, to="jax", device=sharding, rank=rank, world_size=world)
        check(next(iter(loader)), ROWS[:24])
        own = rows.distribute(rank, world).batch(48 // world)
        check(next(iter(own.to_jax(sharding=sharding))), ROWS)

    local = sharded(np.array(jax.local_devices()).reshape(4, 1), "data")
    assert [data_parallel_rank(s) for s in (None, jax.local_devices()[0], local)] == [None] * 3
    assert len(list(rows.distribute().batch(8).to_jax(sharding=local))) == 3
    assert len(list(rows.distribute().batch(8).to_jax(sharding=sharded(apart[::-1], "data")))) == 3
    with pytest.raises(ValueError, match="pass rank=0, world_size=1"):
        rows.distribute().batch(8).to_jax(sharding=sharded(replicas, "data"))
    with pytest.raises(ValueError, match=f"pass rank={host}, world_size=2"):
        DevicePut(sharded(apart, "data"), (0, 1))
    with pytest.raises(ValueError, match="would not form one array"):
        fl.range(9).distribute(remainder="keep").batch(4).to_jax(sharding=sharded(apart, "data"))
    with pytest.raises(ValueError, match="unequal or overlapping"):
        data_parallel_rank(sharded(devices[1:7].reshape(3, 2), "data"))
    with pytest.raises(ValueError, match=f"no device of process {host}"):
        data_parallel_rank(sharded(apart[1 - host].reshape(4, 1), "data"))


def test_the_sharding_decides_which_rows_a_host_needs():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    hosts = [
        subprocess.Popen(
            [sys.executable, __file__, address, host], env=variables, stderr=subprocess.PIPE
        )
        for host in "01"
    ]
    try:
        for host in hosts:
            errors = host.communicate(timeout=100)[1]
            assert host.returncode == 0, errors.decode()
    finally:
        for host in hosts:
            host.kill()


if __name__ == "__main__":
    import jax

    address, host = sys.argv[1], int(sys.argv[2])
    jax.config.update("jax_cpu_collectives_implementation", None)  # Nothing is exchanged.
    jax.distributed.initialize(address, 2, host, coordinator_bind_address=address)
    check_host(host)
