"""Greedy decoding with SmolLM2-135M's architecture, as PyTorch's exporter writes it.

python -m benchmarks.decoding --device cuda --half
python -m benchmarks.decoding --device cpu --tokens 64
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

import onnxfuse
from benchmarks import cpu_engines, zoo
from examples.generate_text import export

PROMPT = list(range(100, 132))


@torch.inference_mode()
def generate_in_torch(model: Any, prompt: list[int]) -> Iterator[int]:
    ids, cache = torch.tensor([prompt], device=model.device), None
    while True:
        output = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        ids, cache = output.logits.argmax(-1), output.past_key_values
        yield int(ids.item())


def generate_in_onnxruntime(path: Path, threads: int, prompt: list[int]) -> Iterator[int]:
    run = cpu_engines.open_onnxruntime(str(path), threads)
    cache = {}
    for port in onnx.load(path, load_external_data=False).graph.input[2:]:
        _, heads, _, size = (dim.dim_value for dim in port.type.tensor_type.shape.dim)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        cache[port.name] = np.zeros((1, heads, 0, size), dtype)
    ids = np.array([prompt])
    for total in itertools.count(len(prompt)):
        mask = np.ones((1, total), np.int64)
        logits, *present = run({"input_ids": ids, "attention_mask": mask, **cache})
        ids, cache = logits.argmax(-1), dict(zip(cache, present, strict=True))
        yield ids.item()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--half", action="store_true", help="export in float16")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--file", type=Path, help="the export, which is made if it is missing")
    parser.add_argument("--export-only", action="store_true")
    arguments = parser.parse_args()
    path = arguments.file or Path(f"build/benchmarks/decoder{'-half' * arguments.half}.onnx")
    model = zoo.llama().module.model.to(torch.float16 if arguments.half else torch.float32)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export(model, path)
    if arguments.export_only:
        return

    generator = onnxfuse.Generator(path, arguments.device, arguments.threads)
    torch.set_num_threads(arguments.threads)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would make a plan for each new length.
    streams = {
        "onnxfuse": generator.generate(PROMPT, arguments.tokens + 2, stop=()),
        "PyTorch": generate_in_torch(model.to(arguments.device), PROMPT),
    }
    if arguments.device == "cpu":
        streams["ONNX Runtime"] = generate_in_onnxruntime(path, arguments.threads, PROMPT)
    results = []
    for engine, stream in streams.items():
        start = time.perf_counter()
        tokens = list(itertools.islice(stream, 2))
        warm = time.perf_counter()
        results.append(tokens + list(itertools.islice(stream, arguments.tokens)))
        each = (time.perf_counter() - warm) / arguments.tokens
        print(f"{engine}: {warm - start:.2f} s for two tokens, then {each * 1e3:.2f} ms a token")
    steps = zip(*results, strict=True)
    agreed = len(list(itertools.takewhile(lambda tokens: len(set(tokens)) == 1, steps)))
    print(f"the engines agree on the first {agreed} of {len(results[0])} tokens")
    # In float16, rounding may break a near tie, and from there on the texts differ.
    if agreed < (1 if arguments.half else len(results[0])):
        raise ValueError("the engines chose different tokens")
    print({name: generator.stats()[name] for name in ("traces", "bindings", "compilations")})


if __name__ == "__main__":
    main()
