"""Answers a question with SmolLM2, as PyTorch's own exporter writes it.

    python examples/generate_text.py "Why is the sky blue?" [--check]

The first run exports the model with PyTorch. Needs torch, transformers and onnxscript.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

import onnxfuse

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Decoder(torch.nn.Module):
    """Takes and gives the cache as plain tensors."""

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
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(model: Any, path: Path) -> None:
    """With the names by which a generator knows the inputs and outputs."""
    config = model.config
    count = 2 * config.num_hidden_layers
    shape = (2, config.num_key_value_heads, 7, config.head_dim)
    past = [torch.zeros(shape, dtype=model.dtype) for _ in range(count)]
    torch.onnx.export(
        Decoder(model).eval(),
        (torch.ones(2, 5, dtype=torch.int64), torch.ones(2, 12, dtype=torch.int64), past),
        path,
        input_names=["input_ids", "attention_mask", *(f"past.{i}" for i in range(count))],
        output_names=["logits", *(f"present.{i}" for i in range(count))],
        dynamic_shapes=(
            {0: "batch", 1: "new"},
            {0: "batch", 1: "total"},
            [{0: "batch", 2: "past"}] * count,
        ),
        verbose=False,
    )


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

    generator = onnxfuse.Generator(arguments.file, arguments.device)
    tokens = []
    for token in generator.generate(prompt, arguments.tokens, stop=[tokenizer.eos_token_id]):
        tokens.append(token)
        print(tokenizer.decode(token, skip_special_tokens=True), end="", flush=True)
    print(f"\n\n{len(tokens)} tokens on {generator.device}")

    if arguments.check:
        expected = model.generate(
            torch.tensor([prompt]), max_new_tokens=len(tokens), do_sample=False
        )
        if expected[0, len(prompt) :].tolist() != tokens:
            sys.exit("the tokens differ from PyTorch's")
        print("the tokens match PyTorch's")


if __name__ == "__main__":
    main()
