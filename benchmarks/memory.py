"""Peak memory on the CPU, each engine in a process of its own; and memory over many shapes.

python -m benchmarks.memory model.onnx other.onnx --shape batch=8 length=128
python -m benchmarks.memory --runs 100000 examples/demo/model.onnx --shape batch=8 length=512
"""

import argparse
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import onnxfuse
from benchmarks import report
from benchmarks.cpu_engines import ENGINES, Feeds


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def ones(ports: list[onnxfuse.ValueInfo], sizes: dict[str, int]) -> Feeds:
    return {
        port.name: np.ones([sizes.get(size, size) for size in port.shape], port.dtype)
        for port in ports
    }


def peak_of(engine: str, model: str, feeds: Feeds) -> float:
    import onnxruntime  # noqa: F401 - so that every engine starts from the same libraries

    before = megabytes("VmRSS")
    run = ENGINES[engine](model, 2)
    for _ in range(3):
        run(feeds)
    return megabytes("VmHWM") - before


def compare_peaks(models: list[str], sizes: dict[str, int]) -> None:
    engines, rows = ["onnxfuse", "ONNX Runtime"], []
    for model in models:
        feeds = ones(onnxfuse.Session(model, "cpu").get_inputs(), sizes)
        rows.append([Path(model).stem])
        for engine in engines:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                rows[-1].append(f"{child.submit(peak_of, engine, model, feeds).result():.0f}")
    report.print_table(["Peak MiB", *engines], rows)


def watch(session: onnxfuse.Session, largest: dict[str, int], runs: int) -> None:
    rng = np.random.default_rng(0)
    for done in range(1, runs + 1):
        sizes = {name: rng.integers(1, size + 1) for name, size in largest.items()}
        session.run(None, ones(session.get_inputs(), sizes))
        if done % max(runs // 5, 1) == 0:
            held = session.stats()["bytes_held"] / 2**20
            print(f"{done} runs: {megabytes('VmRSS'):.1f} MiB resident, {held:.1f} MiB held")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+")
    parser.add_argument("--shape", nargs="+", default=["batch=1", "length=128"])
    parser.add_argument("--runs", type=int, help="at random sizes up to those of --shape")
    parser.add_argument("--device", default="cpu", help="for --runs")
    arguments = parser.parse_args()
    sizes = {name: int(size) for name, size in (item.split("=") for item in arguments.shape)}
    if arguments.runs is None:
        compare_peaks(arguments.models, sizes)
        return
    for model in arguments.models:
        watch(onnxfuse.Session(model, arguments.device), sizes, arguments.runs)


if __name__ == "__main__":
    main()
