"""Serves all-MiniLM-L6-v2 at an OpenAI-style /v1/embeddings, from several replicas on Ray Serve.

    pip install 'ray[serve]' huggingface_hub 'tokenizers<1'
    python examples/serve_embeddings.py --replicas 2
    curl localhost:8000/v1/embeddings -d '{"input": ["How do I bake bread?"]}'

It joins the cluster at RAY_ADDRESS, or else starts one here. Every node needs onnxfuse.
"""

import argparse
import asyncio
import base64
import contextlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic
import rank_sentences
import ray
from huggingface_hub import hf_hub_download
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse
from tokenizers import Tokenizer

import onnxfuse

MOST_TEXTS = 2048  # In one request.


class Query(pydantic.BaseModel, extra="forbid"):
    input: str | pydantic.conlist(str, min_length=1, max_length=MOST_TEXTS)
    encoding_format: Literal["float", "base64"] = "float"
    model: str | None = None
    user: str | None = None


def refusal(status: int, kind: str, message: str) -> JSONResponse:
    return JSONResponse({"error": {"type": kind, "message": message}}, status)


def encoded(vector: np.ndarray, encoding: str) -> Any:
    if encoding == "base64":
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()
    return vector.tolist()


# A replica has to hold many requests at once, or its batcher has none to join.
@serve.deployment(max_ongoing_requests=256)
class Embeddings:
    def __init__(
        self, model: ray.ObjectRef, tokenizer: Tokenizer, device: str, threads: int
    ) -> None:
        session = onnxfuse.Session(ray.get(model), device, threads, skip_padding="attention_mask")
        session.warm({"batch_size": [1, 8], "sequence_length": 16})
        self.batcher = onnxfuse.Batcher(session, {port.name: 0 for port in session.get_inputs()})
        self.tokenizer = tokenizer

    async def embed(self, texts: list[str]) -> list[np.ndarray]:
        """Each text's tokens. A text is a request of its own, so that none comes with padding."""
        requests = await asyncio.to_thread(
            lambda: [rank_sentences.tokenize(self.tokenizer, [text]) for text in texts]
        )
        futures = []
        try:
            for feeds in requests:
                futures.append(self.batcher.submit(None, feeds))
            return [(await asyncio.wrap_future(future))[0][0] for future in futures]
        finally:
            # If the queue filled up or the client left, nobody waits for the rest.
            for future in futures:
                future.cancel()

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            query = Query.model_validate_json(await request.body())
            texts = await self.embed([query.input] if isinstance(query.input, str) else query.input)
        except pydantic.ValidationError as error:
            causes = [": ".join([*map(str, e["loc"][:1]), e["msg"]]) for e in error.errors()]
            return refusal(400, "invalid_request_error", "; ".join(causes))
        except onnxfuse.QueueFullError as error:
            return refusal(429, "rate_limit_error", str(error))

        sums = [tokens.sum(0) for tokens in texts]
        vectors = [encoded(each / np.linalg.norm(each), query.encoding_format) for each in sums]
        count = sum(map(len, texts))
        return JSONResponse(
            {
                "object": "list",
                "model": rank_sentences.REPOSITORY,
                "data": [
                    {"object": "embedding", "index": index, "embedding": vector}
                    for index, vector in enumerate(vectors)
                ],
                "usage": {"prompt_tokens": count, "total_tokens": count},
            },
            headers={"x-replica": serve.get_replica_context().replica_id.unique_id},
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each replica, without GPUs")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()

    ray.init(include_dashboard=False)
    ray.cloudpickle.register_pickle_by_value(rank_sentences)
    gpus = int(ray.cluster_resources().get("GPU", 0))
    # With fewer GPUs than replicas, they share.
    share = {"num_gpus": 1 / -(-arguments.replicas // gpus)} if gpus else {}
    deployment = Embeddings.options(
        num_replicas=arguments.replicas,
        ray_actor_options=share or {"num_cpus": arguments.threads},
    )
    # Through Ray's store, for the other nodes may not see this one's files.
    model = Path(hf_hub_download(rank_sentences.REPOSITORY, "onnx/model.onnx")).read_bytes()
    application = deployment.bind(
        ray.put(model),
        rank_sentences.load_tokenizer(),
        "auto" if gpus else "cpu",
        arguments.threads,
    )
    serve.start(http_options={"host": arguments.host, "port": arguments.port})
    with contextlib.suppress(KeyboardInterrupt):
        serve.run(application, route_prefix="/v1/embeddings", blocking=True)


if __name__ == "__main__":
    main()
