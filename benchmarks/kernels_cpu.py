"""One memory-bound workload on the CPU."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.cpu_engines import ENGINES, seconds_in_turns, seconds_per_call
from benchmarks.workloads import Shape, Workload


def copy_rate(size: int, threads: int) -> float:
    """Bytes read and written in a second, when `size` of them are."""
    pairs = [np.ones((2, size // threads // 2), np.uint8) for _ in range(threads)]
    if threads == 1:
        return size / seconds_per_call(partial(np.copyto, *pairs[0]))
    with ThreadPoolExecutor(threads) as pool:
        return size / seconds_per_call(lambda: list(pool.map(lambda pair: np.copyto(*pair), pairs)))


def _random(shape: Shape, dtype: str, layout: str, rng: np.random.Generator) -> Any:
    def dense(sizes: Shape) -> Any:
        if "float" in dtype:
            return rng.standard_normal(sizes, np.float32).astype(dtype)
        return rng.integers(0, 100, sizes, np.uint8).astype(dtype)

    if layout == "unaligned":
        return dense((np.prod(shape) + 1,))[1:].reshape(shape)
    if layout == "stepped" and len(shape) > 1:
        return dense((2 * shape[0], *shape[1:]))[::2]
    return dense(shape[::-1]).T if layout == "transposed" else dense(shape)


def _is_right(result: Any, expected: Any) -> bool:
    if "float" not in result.dtype.name:
        return bool(np.array_equal(result, expected.astype(result.dtype)))
    tolerance = max(4 * float(ml_dtypes.finfo(result.dtype).eps), 1e-3)
    typical = np.sqrt(np.mean(np.square(expected)))
    return np.allclose(result.astype(np.float64), expected, tolerance, tolerance * typical)


class CpuBench:
    def __init__(self, engines: list[str], threads: int, scale: int, dtype: str) -> None:
        if unknown := [name for name in engines if name not in ENGINES]:
            raise ValueError(f"unknown engines {unknown}; choose from {list(ENGINES)}")
        self.engines = engines or list(ENGINES)
        self.threads, self.scale, self.dtype = threads, scale, dtype
        self.copy_rate = copy_rate((512 << 20) // scale, threads)

    def measure(self, workload: Workload) -> dict[str, float]:
        rng = np.random.default_rng(0)
        dtype = self.dtype or workload.dtype
        feeds = {
            name: _random(shape, dtype, workload.layout if name == "x" else "dense", rng)
            for name, shape in workload.scaled(self.scale).items()
        }
        model = workload.onnx(self.scale, dtype).SerializeToString()
        exact = [x.astype(np.float64) if "float" in dtype else x for x in feeds.values()]
        expected = np.asarray(workload.expression(np, *exact))

        calls = {}
        for engine in self.engines:
            # A peer that cannot run a workload, or gets it wrong, is left out of its row.
            with contextlib.suppress(*([] if engine == "onnxfuse" else [Exception])):
                run = ENGINES[engine](model, self.threads)
                (result,) = run(feeds)
                if not _is_right(result, expected):
                    raise ValueError(f"{engine} gave a wrong result")
                size = result.nbytes + sum(x.nbytes for x in feeds.values())
                del result
                calls[engine] = partial(run, feeds)
        return {"floor": size / self.copy_rate} | seconds_in_turns(calls, 0.5)
