"""Reductions and pointwise chains, beside the peers and the speed of a copy.

python -m benchmarks.kernels --device cuda
python -m benchmarks.kernels --device cpu --threads 2 --scale 8 --dtype float32
"""

import argparse
import re
from pathlib import Path
from typing import Protocol

import onnxfuse
from benchmarks import report
from benchmarks.sweep import sweep
from benchmarks.workloads import SMALL_WORKLOADS, WORKLOADS, Workload

LARGE_BYTES = 256 << 20


class Bench(Protocol):
    copy_rate: float

    def measure(self, workload: Workload) -> dict[str, float]: ...


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--sets", nargs="+", choices=["main", "small", "sweep"], default=["main", "small", "sweep"]
    )
    parser.add_argument("--engines", nargs="+", default=[], help="by default, all")
    parser.add_argument("--only", default="", help="a pattern for the workloads' names")
    parser.add_argument("--threads", type=int, default=2, help="on the CPU")
    parser.add_argument("--scale", type=int, default=8, help="divides the sizes on the CPU")
    parser.add_argument("--dtype", default="float32", help="of the main and small sets on the CPU")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    return parser.parse_args()


def make_bench(arguments: argparse.Namespace, name: str) -> Bench:
    # Compiling 200 graphs would take the other peers an hour.
    if arguments.device == "cuda":
        from benchmarks.kernels_gpu import GpuBench

        return GpuBench(arguments.engines or (["onnxfuse", "PyTorch"] if name == "sweep" else []))
    from benchmarks.kernels_cpu import CpuBench

    engines = arguments.engines or (["onnxfuse", "ONNX Runtime"] if name == "sweep" else [])
    scale = arguments.scale if name == "main" else 1
    return CpuBench(engines, arguments.threads, scale, "" if name == "sweep" else arguments.dtype)


def main() -> None:
    arguments = parse_arguments()
    large_bytes = LARGE_BYTES // (arguments.scale if arguments.device == "cpu" else 1)
    sets = {
        "main": WORKLOADS,
        "small": SMALL_WORKLOADS,
        "sweep": sweep(200, large_bytes, arguments.seed),
    }
    hardware = next(d.detail for d in onnxfuse.devices() if d.name.startswith(arguments.device))
    for name in arguments.sets:
        bench = make_bench(arguments, name)
        times = {
            key: bench.measure(workload)
            for key, workload in sets[name].items()
            if re.search(arguments.only, key)
        }
        if not times:
            continue
        print(f"\n{name}: {hardware}; copies run at {bench.copy_rate / 1e9:.0f} GB/s\n")
        report.print_times(times, "µs")
        print()
        if name == "sweep":
            print(f"Of those that move {large_bytes >> 20} MB or more:\n")
            report.print_ratios(
                {
                    k: row
                    for k, row in times.items()
                    if row["floor"] * bench.copy_rate >= large_bytes
                }
            )
        else:
            report.print_ratios(times)

        stem = arguments.output / f"kernels-{arguments.device}-{name}"
        settings = {key: str(value) for key, value in vars(arguments).items()}
        content = {
            "hardware": hardware,
            "copy_rate": bench.copy_rate,
            "settings": settings,
            "seconds": times,
        }
        report.write_json(stem.with_suffix(".json"), content)
        if name == "main":
            report.write_chart(stem.with_suffix(".svg"), times, hardware.split(",")[0])


if __name__ == "__main__":
    main()
