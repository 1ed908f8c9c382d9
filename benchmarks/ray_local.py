"""A Ray cluster on this machine that talks only to loopback. The tests use it too."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.offline import OFFLINE


def start(nodes: int = 1, cpus: int | None = None) -> Any:
    """Starts a `ray.cluster_utils.Cluster` and connects to it. It stops when this process ends.

    Call it before importing Ray. It points HOME at a scratch folder, because Ray asks cloud
    metadata addresses where it is unless it finds a bootstrap file there.

    Args:
        nodes: The number of nodes.
        cpus: Those of each node; by default, one for each core.
    """
    scratch = Path(tempfile.mkdtemp(prefix="ray-"))  # short, since it will hold sockets
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    (scratch / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    os.environ |= OFFLINE | {
        "HOME": str(scratch),
        "RAY_TMPDIR": str(scratch),
        "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    }
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for _ in range(nodes):
        cluster.add_node(
            num_cpus=cpus or os.cpu_count(),
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            object_store_memory=1 << 30,
        )
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1", logging_level="error")
    atexit.register(ray.shutdown)  # It runs before the nodes are stopped.
    return cluster
