"""Each function over its whole domain."""

import math
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from test_operator_types import UNARY

import onnxfuse
from support.models import graph

FUNCTIONS = """Exp Log Sqrt Reciprocal Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
    Erf Sigmoid Softplus Floor Ceil Round"""


def domain(dtype):
    """Every value of a half type. Of float32, a million evenly spaced bit patterns, and the floats
    nearest to the zeros of the sine and cosine."""
    if dtype != "float32":
        return np.arange(1 << 16, dtype=np.uint16).view(dtype)
    patterns = np.arange(0, 1 << 32, 4099, np.int64).astype(np.uint32).view(np.float32)
    zeros = (np.arange(100_000) * (math.pi / 2)).astype(np.float32)
    return np.concatenate([patterns, zeros, np.float32([np.inf, -np.inf, -0.0])])


def ulps(actual, expected):
    limits = ml_dtypes.finfo(actual.dtype)
    rounded = expected.astype(actual.dtype).astype(np.float64)
    actual = actual.astype(np.float64)
    exponent = np.floor(np.log2(np.clip(np.abs(expected), float(limits.tiny), float(limits.max))))
    error = np.abs(actual - expected) / 2 ** (exponent - limits.nmant)
    agrees = (actual == rounded) | (np.isnan(actual) & np.isnan(expected))
    return np.where(agrees, 0, np.nan_to_num(error, nan=np.inf))


@pytest.mark.parametrize("name", FUNCTIONS.split())
@pytest.mark.parametrize(("dtype", "bound"), [("float16", 1), ("bfloat16", 1), ("float32", 4)])
def test_within_its_bound(device, name, dtype, bound):
    feeds = {"x": domain(dtype)}
    (y,) = device.run(graph(f"y = {name}(x)", feeds), feeds)
    with np.errstate(all="ignore"):
        errors = ulps(y, UNARY[name](feeds["x"].astype(np.float64)))
    assert errors.max() <= bound, feeds["x"][errors.argmax()]


@pytest.mark.parametrize(("dtype", "code"), [("float16", 10), ("bfloat16", 16)])
def test_narrowing_rounds_to_nearest_even(device, dtype, code):
    halves = np.sort(domain(dtype)[: 0x7C00 if code == 10 else 0x7F80].astype(np.float32))
    ties = halves[:-1] / 2 + halves[1:] / 2
    x = np.concatenate(
        [ties, -np.nextafter(ties, 0), np.nextafter(ties, np.inf), domain("float32")]
    )
    (y,) = device.run(graph(f"y = Cast<to={code}>(x)", {"x": x}), {"x": x})
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y.astype(np.float32), x.astype(dtype).astype(np.float32))


def lesser_instruction_sets():
    ladder = ["SSE4", "AVX2", "AVX3"]
    best = onnxfuse.devices()[0].detail.split()[-1]
    return (
        ladder[: ladder.index(best)] if best in ladder and "ONNXFUSE_SIMD" not in os.environ else []
    )


def test_the_instruction_set_of_the_cpu_outlasts_a_session():
    best = onnxfuse.devices()[0].detail
    feeds = {"x": np.ones((2, 2), np.float32)}
    onnxfuse.Session(graph("y = MatMul(x, x)", feeds), "cpu").run(None, feeds)
    assert onnxfuse.devices()[0].detail.endswith(os.environ.get("ONNXFUSE_SIMD", best))


@pytest.mark.parametrize("instruction_set", lesser_instruction_sets())
def test_every_instruction_set_of_this_processor(instruction_set, request):
    files = ["test_accuracy.py", "test_operator_types.py", "test_quantized.py", "test_schedules.py"]
    files += [
        "test_byte_products.py",
        "test_outliers.py",
        "test_score_programs.py",
        "test_fused_loops.py",
        "test_cpu_tiles.py",
        "test_work.py",
    ]
    settings = {
        "ONNXFUSE_SIMD": instruction_set,
        "ONNXFUSE_REQUIRE_CUDA": "0",  # The tests of greater instruction sets are rightly skipped.
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-x",
            "-k",
            "cpu or fused_loops",
            "-p",
            "no:cacheprovider",
            *files,
        ],
        cwd=request.path.parent,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-3000:]
