"""The example for Ray Serve, through OpenAI's own client, on a local cluster."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import psutil
import pytest
from huggingface_hub import hf_hub_download

import onnxfuse
from examples import rank_sentences
from support.programs import ROOT
from support.ray_clusters import on_loopback_alone

TEXTS = [*rank_sentences.SENTENCES, "", " ".join(rank_sentences.SENTENCES)]
PATIENCE = 240  # Seconds.


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.2)


class Service:
    def __init__(self, process, port):
        self.process = process
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{port}/v1", api_key="none", timeout=PATIENCE, max_retries=5
        )

    def embed(self, texts, **options):
        """The response, and the replica that gave it."""
        raw = self.client.embeddings.with_raw_response.create(model="any", input=texts, **options)
        return raw.parse(), raw.headers["x-replica"]

    def is_up(self):
        assert self.process.poll() is None
        try:
            return bool(self.embed("ready?"))
        except (openai.APIConnectionError, openai.NotFoundError):
            return False

    def replica_processes(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        return [each for each in children if each.name().startswith("ray::ServeRepl")]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, ROOT / "examples/serve_embeddings.py", f"--port={port}"]
    settings = on_loopback_alone(tmp_path_factory.mktemp("home")) | {"RAY_ADDRESS": "local"}
    with subprocess.Popen(command, env=os.environ | settings) as process:
        try:
            running = Service(process, port)
            wait_until(running.is_up)
            yield running
        finally:
            process.terminate()  # A shell's background job ignores SIGINT.


@pytest.fixture(scope="module")
def expected():
    session = onnxfuse.Session(hf_hub_download(rank_sentences.REPOSITORY, "onnx/model.onnx"))
    feeds = rank_sentences.tokenize(rank_sentences.load_tokenizer(), TEXTS)
    return rank_sentences.embed(session, feeds), feeds["attention_mask"].sum()


# By default the client asks for base64, and decodes it.
@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_each_text_gets_its_embedding(service, expected, options):
    response, _ = service.embed(TEXTS, **options)
    assert [item.index for item in response.data] == list(range(len(TEXTS)))
    np.testing.assert_allclose([item.embedding for item in response.data], expected[0], atol=1e-5)
    assert response.usage.total_tokens == expected[1]


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [([], {}, "at least 1 item"), ([1, 2], {}, "string"), ("a", {"dimensions": 8}, "dimensions")],
)
def test_a_bad_request_is_refused_with_its_cause(service, texts, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        service.embed(texts, **options)


def test_every_request_is_answered_though_a_replica_is_lost(service, expected):
    replicas, is_over = set(), False

    def keep_asking(index):
        while not is_over:
            response, replica = service.embed(TEXTS[index])
            np.testing.assert_allclose(response.data[0].embedding, expected[0][index], atol=1e-5)
            replicas.add(replica)

    def await_replicas(count):
        wait_until(lambda: len(replicas) >= count or any(each.done() for each in clients))

    with ThreadPoolExecutor(len(TEXTS)) as pool:
        clients = [pool.submit(keep_asking, index) for index in range(len(TEXTS))]
        try:
            await_replicas(2)
            service.replica_processes()[0].kill()
            await_replicas(3)
        finally:
            is_over = True
    for client in clients:
        client.result()
    assert len(replicas) == 3
