"""Embeds the "text" column of a Parquet data set with all-MiniLM-L6-v2, on a Ray cluster.

    pip install 'ray[data]' huggingface_hub 'tokenizers<1'
    python examples/embed_with_ray.py texts/ embeddings/

It joins the cluster at RAY_ADDRESS, or else starts one here. Every node needs onnxfuse.
"""

import argparse
from pathlib import Path
from typing import Any

import rank_sentences
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnxfuse


class Embedder:
    """A session is opened again where it is unpickled, on the device that Ray gave the actor."""

    def __init__(self, session: onnxfuse.Session, tokenizer: Tokenizer) -> None:
        self.session, self.tokenizer = session, tokenizer

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        feeds = rank_sentences.tokenize(self.tokenizer, list(batch["text"]))
        return batch | {"embedding": rank_sentences.embed(self.session, feeds)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("source")
    parser.add_argument("destination")
    parser.add_argument("--threads", type=int, default=2, help="for each actor, without GPUs")
    parser.add_argument("--batch", type=int, default=64)
    arguments = parser.parse_args()

    ray.init()
    ray.cloudpickle.register_pickle_by_value(rank_sentences)
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0))
    # One core is left for reading and writing.
    actors = gpus or max((int(resources["CPU"]) - 1) // arguments.threads, 1)

    # As bytes, for the other nodes may not see this one's files.
    model = Path(hf_hub_download(rank_sentences.REPOSITORY, "onnx/model.onnx")).read_bytes()
    session = onnxfuse.Session(model, "auto" if gpus else "cpu", arguments.threads)
    ray.data.read_parquet(arguments.source).map_batches(
        Embedder,
        fn_constructor_args=(session, rank_sentences.load_tokenizer()),
        batch_size=arguments.batch,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=actors, initial_size=actors),
        **({"num_gpus": 1} if gpus else {"num_cpus": arguments.threads}),
    ).write_parquet(arguments.destination)


if __name__ == "__main__":
    main()
