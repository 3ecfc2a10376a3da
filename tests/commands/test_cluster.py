"""Dask failures and resource transfer, on clusters that the tests start on 127.0.0.1."""

import pickle
import socket
import threading
import time
from pathlib import Path

import pytest

import mlnqa
from mlnqa.errors import MlnqaError, UsageError
from mlnqa.utils.parallel import map_in_order

distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("mlnqa.utils.cluster")


@pytest.fixture
def local_cluster(monkeypatch):
    monkeypatch.setattr(cluster, "POLL_INTERVAL", 0.1)
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 2)
    monkeypatch.setattr(cluster, "RESPONSE_TIMEOUT", 2)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as started:
        yield started


def test_connect_times_out_without_handshake(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(UsageError, match="cannot reach a Dask scheduler"):
            list(map_in_order(abs, [1], scheduler=address))


def test_cluster_raises_on_lost_scheduler(local_cluster):
    results = map_in_order(abs, range(1000), scheduler=local_cluster.scheduler_address)
    next(results)
    local_cluster.close()
    with pytest.raises(MlnqaError, match="lost the Dask scheduler"):
        list(results)


def test_cluster_logs_loss_of_all_workers(local_cluster, caplog):
    def restart_worker():
        deadline = time.monotonic() + 20
        while "waiting for a worker" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.05)
        local_cluster.scale(1)

    results = map_in_order(abs, range(30), scheduler=local_cluster.scheduler_address)
    next(results)
    local_cluster.scale(0)
    local_cluster.sync(local_cluster._correct_state)
    threading.Thread(target=restart_worker).start()
    assert list(results) == list(range(1, 30))
    assert "waiting for a worker" in caplog.text


def test_cluster_uploads_client_resources(local_cluster):
    Path("lexicon").mkdir()
    Path("lexicon/word").write_text("client")
    model = mlnqa.Model("P(thing)\n", resources={"lexicon": "lexicon", "language": "en"})

    def generate_items():
        Path("lexicon/word").write_text("worker")  # after the upload
        yield 0

    def read_resources(_):
        return Path(
            model.state.spec.resources["lexicon"], "word"
        ).read_text(), model.state.spec.resources["language"]

    results = map_in_order(read_resources, generate_items(), 1, local_cluster.scheduler_address)
    assert list(results) == [("client", "en")]


def test_large_resource_requires_matching_checksum(monkeypatch):
    monkeypatch.setattr(cluster, "MAX_UPLOAD_SIZE", 1)
    path = Path("scores.csv").resolve()
    path.write_text("client")
    data = pickle.dumps(cluster._Resource(path))
    assert pickle.loads(data).get_local_path() == path
    path.write_text("worker")
    with pytest.raises(UsageError, match="different on a Dask worker"):
        pickle.loads(data).get_local_path()


def test_worker_rejects_version_mismatch():
    with pytest.raises(UsageError, match=r"a Dask worker has mlnqa .*, not 0\.0\.0"):
        cluster._Function(pickle.dumps(abs), "0.0.0").load_function()
