"""`onnxfuse.Generator` on decoders with random weights, on the CPU beside onnxruntime-genai.

python -m benchmarks.generation smollm-135m llama-1b --int4 --contexts 128 2048
python -m benchmarks.generation llama-8b --int4 --device cuda --callers 8
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import onnxfuse
from benchmarks import decoders, report

ROUNDS, TOKENS = 5, 8

Start = Callable[[list[int]], Iterator[int]]


def open_onnxfuse(folder: Path, device: str, threads: int) -> Start:
    generator = onnxfuse.Generator(folder, device, threads, kept_caches=0)
    return lambda prompt: generator.generate(prompt, 4 * ROUNDS * TOKENS, stop=())


def open_genai(folder: Path) -> Start:
    import onnxruntime_genai as genai

    model = genai.Model(str(folder))

    def start(prompt: list[int]) -> Iterator[int]:
        settings = genai.GeneratorParams(model)
        length = len(prompt) + 4 * ROUNDS * TOKENS
        settings.set_search_options(min_length=length, max_length=length)
        generator = genai.Generator(model, settings)
        generator.append_tokens(np.array(prompt, np.int32))
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return start


def seconds_for(streams: list[Iterator[int]], count: int) -> float:
    time.sleep(0.05)  # The other engine's threads spin for a while.
    start = time.perf_counter()
    for stream in streams:
        list(itertools.islice(stream, count))
    return time.perf_counter() - start


def measure(
    engines: dict[str, Start], prompt: list[int]
) -> tuple[dict[str, float], dict[str, float]]:
    """The least time to the first token, and the median for each later one. Engines take turns."""
    firsts, streams = {engine: float("inf") for engine in engines}, {}
    for _, (engine, start) in itertools.product(
        range(3 if len(prompt) < 1000 else 1), engines.items()
    ):
        streams[engine] = start(prompt)
        firsts[engine] = min(firsts[engine], seconds_for([streams[engine]], 1))
    rounds = [
        [seconds_for([stream], TOKENS) / TOKENS for stream in streams.values()]
        for _ in range(ROUNDS)
    ]
    return firsts, dict(
        zip(engines, map(statistics.median, zip(*rounds, strict=True)), strict=True)
    )


def step_for_callers(start: Start, prompt: list[int], callers: int) -> float:
    streams = [start(prompt) for _ in range(callers)]
    seconds_for(streams[-1:], 2)
    return statistics.median(seconds_for(streams[-1:], TOKENS) / TOKENS for _ in range(ROUNDS))


def check(engines: dict[str, Start]) -> None:
    """With random weights many logits nearly tie, so quantised engines may part on some prompts."""
    firsts = [{next(start([token, 5, 9])) for start in engines.values()} for token in range(1, 9)]
    if sum(len(tokens) == 1 for tokens in firsts) < 5:
        raise ValueError(f"the engines chose different tokens: {firsts}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=decoders.ARCHITECTURES)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--int4", action="store_true")
    parser.add_argument("--contexts", nargs="+", type=int, default=[128])
    parser.add_argument("--callers", type=int, help="also time a step for so many at once")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    dtype = "float32" if arguments.device == "cpu" else "float16"
    times: report.Times = {}
    for name in arguments.models:
        folder = arguments.output / f"{name}-{dtype}{'-int4' * arguments.int4}"
        decoders.write(
            decoders.ARCHITECTURES[name], folder, dtype, arguments.int4, arguments.threads
        )
        engines = {"onnxfuse": open_onnxfuse(folder, arguments.device, arguments.threads)}
        if arguments.device == "cpu":
            engines["onnxruntime-genai"] = open_genai(folder)
        check(engines)
        for context in arguments.contexts:
            prompt = list(range(1, context + 1))
            rows = f"{name}, a prompt of {context}", f"{name}, a token after {context}"
            times.update(zip(rows, measure(engines, prompt), strict=True))
            if arguments.callers:
                step = step_for_callers(engines["onnxfuse"], prompt, arguments.callers)
                case = f"{name}, a step for {arguments.callers} callers after {context}"
                print(f"{case}: {step * 1e3:.3g} ms")
    report.print_times(times, "ms")
    report.print_ratios(times)


if __name__ == "__main__":
    main()
