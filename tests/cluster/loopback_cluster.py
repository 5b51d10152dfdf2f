"""A two-node Ray cluster for the tests. It runs in a network namespace that has only loopback, and obeys its input."""

import json
import sys

from ray.cluster_utils import Cluster

cluster = Cluster()
head = cluster.add_node(
    num_cpus=1, num_gpus=1, include_dashboard=True, dashboard_port=8265, object_store_memory=100 << 20
)
other = cluster.add_node(num_cpus=1, object_store_memory=100 << 20)
print(json.dumps({"address": cluster.address}), flush=True)
for _ in sys.stdin:
    other.kill_all_processes(check_alive=False, allow_graceful=False)
    print("killed", flush=True)
cluster.shutdown()
