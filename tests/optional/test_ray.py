"""The example for Ray Data, on a local cluster of two nodes that loses one."""

import os
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download
from ray.cluster_utils import Cluster

import onnxfuse
from examples import rank_sentences
from support.programs import ROOT
from support.ray_clusters import on_loopback_alone

FILES, ROWS = 12, 200


@pytest.fixture
def cluster(monkeypatch, tmp_path_factory):
    for name, value in on_loopback_alone(tmp_path_factory.mktemp("home")).items():
        monkeypatch.setenv(name, value)
    head = {"num_cpus": 2, "num_gpus": 0, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(initialize_head=True, head_node_args=head)
    yield nodes
    nodes.shutdown()


def test_every_row_is_embedded_once_though_a_worker_is_lost(cluster, tmp_path):
    texts = rank_sentences.SENTENCES
    source, destination = tmp_path / "texts", tmp_path / "embeddings"
    source.mkdir()
    for file in range(FILES):
        ids = range(file * ROWS, (file + 1) * ROWS)
        table = pa.table({"id": ids, "text": [texts[i % len(texts)] for i in ids]})
        pq.write_table(table, source / f"{file}.parquet")

    worker = cluster.add_node(num_cpus=2, num_gpus=0, node_ip_address="127.0.0.1")
    with subprocess.Popen(
        [sys.executable, ROOT / "examples/embed_with_ray.py", source, destination, "--threads=1"],
        env=os.environ | {"RAY_ADDRESS": cluster.address},
    ) as job:
        while job.poll() is None and not any(destination.glob("*.parquet")):
            time.sleep(0.05)
        assert job.poll() is None
        cluster.remove_node(worker, allow_graceful=False)
        assert job.wait(600) == 0

    session = onnxfuse.Session(hf_hub_download(rank_sentences.REPOSITORY, "onnx/model.onnx"))
    feeds = rank_sentences.tokenize(rank_sentences.load_tokenizer(), texts)
    expected = rank_sentences.embed(session, feeds)
    written = pq.read_table(destination).sort_by("id")
    assert written["id"].to_pylist() == list(range(FILES * ROWS))
    embeddings = np.array(written["embedding"].to_pylist())
    np.testing.assert_allclose(
        embeddings, expected[np.arange(FILES * ROWS) % len(texts)], atol=1e-5
    )
