"""Clusters of two processes, and of two threads."""

import dask.array
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path_factory.mktemp("dask")),
    }
    with (
        # On a busy machine, the cluster would give up on a killed worker before it is back.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **local
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture
def threads(tmp_path):
    """A client whose workers are threads, which start and stop in no time."""
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    # Without a dashboard, a scheduler still opens the usual port, which the other cluster has.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {
        "distributed.scheduler.work-stealing-interval": "10ms",
        "distributed.worker.memory.pause": False,
        "temporary-directory": str(tmp_path),
    }
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client
