from functools import partial

import joblib
import pytest
import torch

from vidrift.extraction.cluster import map_on_cluster


@pytest.mark.parametrize(("worker_count", "expected"), [(1, 6), (2, 3)])
def test_workers_share_the_cores_of_their_host(monkeypatch, request, worker_count, expected):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as Dask's nanny does
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    with distributed.LocalCluster(
        n_workers=worker_count,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        counts = map_on_cluster(cluster.scheduler_address, lambda _: torch.get_num_threads(), "ab")
        assert list(counts) == [expected] * 2
