"""Ranks sentences by how near they are in meaning to a query, with all-MiniLM-L6-v2.

pip install huggingface_hub 'tokenizers<1' onnxruntime
python examples/rank_sentences.py "How do I bake bread?" --check
"""

import argparse
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import onnxfuse

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The central bank raised interest rates again.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "Our train was delayed by two hours because of the snow.",
    "A sourdough starter needs only flour, water and patience.",
    "The telescope found a planet orbiting a nearby star.",
    "She scored twice in the last ten minutes of the match.",
]

Feeds = dict[str, NDArray[np.int64]]


def load_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)
    return tokenizer


def tokenize(tokenizer: Tokenizer, texts: list[str]) -> Feeds:
    encodings = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([e.ids for e in encodings], np.int64),
        "attention_mask": np.array([e.attention_mask for e in encodings], np.int64),
        "token_type_ids": np.array([e.type_ids for e in encodings], np.int64),
    }


def embed(session: onnxfuse.Session, feeds: Feeds) -> NDArray[Any]:
    """The mean of each text's tokens, at unit length."""
    (tokens,) = session.run(None, feeds)
    pooled = (tokens * feeds["attention_mask"][:, :, None]).sum(1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def check(session: onnxfuse.Session, path: str, tokenizer: Tokenizer) -> None:
    import onnxruntime

    peer = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for batch, repeats in [(1, 1), (3, 1), (6, 4), (2, 30)]:
        feeds = tokenize(tokenizer, [" ".join([text] * repeats) for text in SENTENCES[:batch]])
        error = np.abs(session.run(None, feeds)[0] - peer.run(None, feeds)[0]).max()
        print(f"shape {feeds['input_ids'].shape}: at most {error:.1e} from ONNX Runtime")
        if not error <= 1e-4:
            raise SystemExit("the results differ")
    print(f"traces: {session.stats()['traces']}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--check", action="store_true", help="compare with ONNX Runtime")
    arguments = parser.parse_args()

    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = load_tokenizer()
    session = onnxfuse.Session(path, arguments.device)

    query, *sentences = embed(session, tokenize(tokenizer, [arguments.query, *SENTENCES]))
    for score, text in sorted(zip(sentences @ query, SENTENCES, strict=True), reverse=True):
        print(f"{score:6.3f}  {text}")
    if arguments.check:
        check(session, path, tokenizer)


if __name__ == "__main__":
    main()
