"""Greedy decoding with SmolLM2-135M's architecture, at lengths that were never seen before.

python -m benchmarks.decoding --device cuda --half
python -m benchmarks.decoding --device cpu --tokens 64
"""

import argparse
import itertools
import time
from pathlib import Path

import torch

import onnxfuse
from benchmarks import cpu_engines, zoo
from examples.generate_text import empty_cache, export, generate

PROMPT = list(range(100, 132))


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
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export(
            zoo.llama().module.model.to(torch.float16 if arguments.half else torch.float32), path
        )
    if arguments.export_only:
        return

    session = onnxfuse.Session(path, arguments.device, arguments.threads)
    runs = {"onnxfuse": lambda feeds: session.run(None, feeds)}
    if arguments.device == "cpu":
        runs["ONNX Runtime"] = cpu_engines.open_onnxruntime(str(path), arguments.threads)
    results = []
    for engine, run in runs.items():
        stream = generate(run, PROMPT, empty_cache(session))
        start = time.perf_counter()
        tokens = list(itertools.islice(stream, 2))
        warm = time.perf_counter()
        results.append(tokens + list(itertools.islice(stream, arguments.tokens)))
        each = (time.perf_counter() - warm) / arguments.tokens
        print(f"{engine}: {warm - start:.2f} s for two tokens, then {each * 1e3:.2f} ms a token")
    if results[0] != results[-1]:
        raise ValueError("the engines chose different tokens")
    print({name: session.stats()[name] for name in ("traces", "bindings", "compilations")})


if __name__ == "__main__":
    main()
