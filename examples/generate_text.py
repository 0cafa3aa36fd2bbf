"""Generates text with SmolLM2, whose key-value cache stays on the device and grows at every step.

    python examples/generate_text.py "Why is the sky blue?" [--check]

The first run exports the model with PyTorch. Needs torch, transformers and onnxscript.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import onnxfuse

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Run = Callable[[dict[str, Any]], list[Any]]


class Decoder(torch.nn.Module):
    """Takes and gives the cache as plain tensors, and picks the likeliest next token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, past: list[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(
            ids, mask, past_key_values=cache, use_cache=True, logits_to_keep=1
        ).logits
        return logits.argmax(-1), *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(model: Any, path: Path) -> None:
    config = model.config
    count = 2 * config.num_hidden_layers
    shape = (2, config.num_key_value_heads, 7, config.head_dim)
    past = [torch.zeros(shape, dtype=model.dtype) for _ in range(count)]
    torch.onnx.export(
        Decoder(model).eval(),
        (torch.ones(2, 5, dtype=torch.int64), torch.ones(2, 12, dtype=torch.int64), past),
        path,
        input_names=["ids", "mask", *(f"past.{i}" for i in range(count))],
        output_names=["token", *(f"present.{i}" for i in range(count))],
        dynamic_shapes=(
            {0: "batch", 1: "new"},
            {0: "batch", 1: "total"},
            [{0: "batch", 2: "past"}] * count,
        ),
        verbose=False,
    )


def empty_cache(session: onnxfuse.Session) -> dict[str, Any]:
    """On the session's device, so that the results stay there too."""
    cache = {}
    for port in session.get_inputs()[2:]:
        _, heads, _, size = port.shape
        empty = np.zeros((1, heads, 0, size), port.dtype)
        cache[port.name] = (
            empty if session.device == "cpu" else onnxfuse.Tensor(empty, session.device)
        )
    return cache


def generate(run: Run, prompt: list[int], cache: dict[str, Any]) -> Iterator[int]:
    ids = np.array([prompt])
    for total in itertools.count(len(prompt)):
        ids, *present = run({"ids": ids, "mask": np.ones((1, total), np.int64), **cache})
        cache = dict(zip(cache, present, strict=True))
        yield np.asarray(ids).item()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=64, help="at most")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--file", type=Path, default=Path("build/smollm2.onnx"), help="for the export"
    )
    parser.add_argument("--check", action="store_true", help="compare the tokens with PyTorch's")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    if not arguments.file.exists():
        arguments.file.parent.mkdir(parents=True, exist_ok=True)
        export(model, arguments.file)
    chat = [{"role": "user", "content": arguments.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]

    session = onnxfuse.Session(arguments.file, arguments.device)
    stream = generate(lambda feeds: session.run(None, feeds), prompt, empty_cache(session))
    tokens = []
    for token in itertools.islice(stream, arguments.tokens):
        tokens.append(token)
        if token == tokenizer.eos_token_id:
            break
        print(tokenizer.decode(token), end="", flush=True)
    print(f"\n\n{len(tokens)} tokens on {session.device}, {session.stats()['traces']} traces")

    if arguments.check:
        expected = model.generate(
            torch.tensor([prompt]), max_new_tokens=len(tokens), do_sample=False
        )
        if expected[0, len(prompt) :].tolist() != tokens:
            sys.exit("the tokens differ from PyTorch's")
        print("the tokens match PyTorch's")


if __name__ == "__main__":
    main()
