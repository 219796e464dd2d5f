"""A Ray cluster of two nodes that speaks to nothing beyond loopback, and has no PyTorch."""

import os
import secrets
import shutil
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path

import psutil
import pytest
import ray
from ray._private import node, ray_constants, utils
from ray.cluster_utils import Cluster

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED": "1",
    # Otherwise, also on Linux, a node learns its address from the route to a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USE_TLS": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "TPU_DEVICE_PLUGIN_ADDR": "",
    "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",
    "RAY_worker_niceness": "0",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "300",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "300",
}
# A busy machine is not to look like a dead node.
SETTINGS = {
    "health_check_failure_threshold": 1000,
    "gcs_rpc_server_reconnect_timeout_s": 600,
    "worker_register_timeout_seconds": 600,
    "agent_register_timeout_ms": 600_000,
    "memory_monitor_refresh_ms": 0,
    "enable_metrics_collection": False,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}
NODE = {
    "node_ip_address": "127.0.0.1",
    # A node that finds a TPU asks the cloud's metadata service about it.
    "resources": {"TPU": 0, "whole_node": 1},
    "dashboard_agent_listen_port": 0,
    "include_log_monitor": False,
}


def processes(cluster):
    found = []
    for each in cluster.list_all_nodes():
        for info in chain.from_iterable(each.all_processes.values()):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(info.process.pid)
                found += [process, *process.children(recursive=True)]
    return found


@contextmanager
def two_nodes():
    with ExitStack() as stack:
        # Not one of pytest's folders, whose paths are too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "torch.py").write_text("raise ModuleNotFoundError('The workers lack torch.')")
        shutil.copy(Path(__file__).with_name("on_workers.py"), folder / "sitecustomize.py")
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        patch.setenv("RAY_TMPDIR", str(folder))
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        # It asks the clouds' metadata services, even with no dashboard and no usage statistics.
        patch.setattr(node.Node, "start_api_server", lambda *args, **kwargs: None)
        # Each node's agent then loads none of the dashboard.
        patch.setattr(utils, "get_dashboard_dependency_error", ImportError)

        cluster = Cluster()
        stack.callback(_stop, cluster)
        cluster.add_node(
            **NODE, num_cpus=3, include_dashboard=False, no_monitor=True, _system_config=SETTINGS
        )
        cluster.add_node(**NODE, num_cpus=1)
        ray.init(cluster.address, log_to_driver=False, _node_ip_address="127.0.0.1")
        yield cluster


def _stop(cluster):
    ray.shutdown()
    started = processes(cluster)
    for each in reversed(cluster.list_all_nodes()):
        cluster.remove_node(each, allow_graceful=False)
    cluster.shutdown()
    # Workers would take seconds to notice that their node has gone.
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + 120
    while left := list(filter(_is_alive, started)):
        assert time.monotonic() < deadline, left
        time.sleep(0.05)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
