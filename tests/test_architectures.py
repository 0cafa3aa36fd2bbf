"""The hungriest kernels fit every GPU that the manual names. No GPU is needed."""

import re

import ml_dtypes
import numpy as np
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import graph, i64, noise

pytestmark = pytest.mark.skipif(not HAS_NVRTC, reason="no NVRTC")

# Shared memory for a block in KiB, and threads for a multiprocessor, from NVIDIA's guide.
# The compiler itself enforces the limits on registers and on static shared memory.
LIMITS = {
    "sm_75": (64, 1024),
    "sm_80": (163, 2048),
    "sm_86": (99, 1536),
    "sm_89": (99, 1536),
    "sm_90": (227, 2048),
    "sm_100": (227, 2048),
    "sm_120": (99, 1536),
}


def plan(architecture, body, outputs="y", dtype="float32", **shapes):
    feeds = {name: noise(shape, dtype) for name, shape in shapes.items()}
    model = graph(body, feeds, outputs, first=i64(0), k=i64(5))
    return onnxfuse.Session(model, "cpu").explain(feeds, architecture).steps


def assert_fits(source, architecture):
    shared_kib, resident_threads = LIMITS[architecture]
    for shared in re.findall(r"kSharedBytes = (\d+)", source):
        assert int(shared) <= shared_kib << 10
    for threads, blocks in re.findall(r"__launch_bounds__\((\d+)(?:, (\d+))?\)", source):
        assert int(threads) <= 1024
        assert int(threads) * int(blocks or 1) <= resident_threads
    assert "__cluster_dims__" not in source or int(architecture[3:]) >= 90


@pytest.mark.parametrize("architecture", LIMITS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_attention_at_every_size_of_head(architecture, dtype):
    fused = []
    for size in range(8, 273, 8):
        steps = plan(architecture, "y = Attention(x, x, x)", dtype=dtype, x=(64, 8, 65, size))
        for step in steps:
            for source in step.sources:
                assert_fits(source, architecture)
        fused += [step.sources[0] for step in steps if step.kind == "attention"]
    assert len(fused) >= 14
    # Which also proves that the kernel takes what the host reserves for it.
    onnxfuse.check_cuda_source(fused[-1], architecture)


KERNELS = {
    "long rows": ("y = Softmax(x)", "y", "float32", (64, 32768)),
    "longest rows": ("y = Softmax(x)", "y", "float16", (8, 262144)),
    "many partials": (
        "a = ArgMax(x) b = ArgMin(x) c = ReduceSum(x, first) d = ReduceMax(x, first)",
        "a, b, c, d",
        "float64",
        (4096, 512),
    ),
    "transposition": ("y = Transpose(x)", "y", "float32", (4096, 2048)),
    "sort": ("y, z = TopK(x, k)", "y, z", "float64", (3, 9000)),
    "scan": ("y = CumSum(x, first)", "y", "float32", (70000,)),
}


@pytest.mark.parametrize("architecture", LIMITS)
@pytest.mark.parametrize("name", KERNELS)
def test_other_kernels(architecture, name):
    body, outputs, dtype, shape = KERNELS[name]
    sources = {
        s for step in plan(architecture, body, outputs, dtype, x=shape) for s in step.sources
    }
    assert sources
    for source in sources:
        assert_fits(source, architecture)
        onnxfuse.check_cuda_source(source, architecture)


def product_models():
    def of(body, shape, dtype="float16", **weights):
        feeds = {"x": noise(shape, dtype)}
        return graph(body, feeds, dynamic=True, **weights), feeds

    w, filters = noise((512, 512), "float16"), noise((64, 64, 3, 3), "float16")
    four_bits = {"w": noise((512, 16, 16), "uint8"), "s": noise((512, 16), "float16")}
    n_bits = "y = com.microsoft.MatMulNBits<K=512, N=512, bits=4, block_size=32>(x, w, s)"
    levels = {"w": noise(512 * 256, "uint8"), "s": noise(512 * 8, "bfloat16")}
    looked_up = "y = com.microsoft.MatMulBnb4<K=512, N=512, block_size=64, quant_type=1>(x, w, s)"
    eights = "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)"
    float8 = {"w": w.astype(ml_dtypes.float8_e4m3fn), "s": np.float16(1)}
    pairs = noise((300, 512), "float16").astype(ml_dtypes.float8_e4m3fn)
    limits = {"most": i64(9), "b": noise((1, 300, 4))}
    return {
        "few rows": of("p = MatMul(x, w) y = Gelu(p)", (8, 512), w=w),
        "one row of int4": of(n_bits, (1, 512), **four_bits),
        "many rows of int4": of(n_bits, (600, 512), **four_bits),
        "levels in bfloat16": of(looked_up, (8, 512), "bfloat16", **levels),
        "bytes": of("y = MatMulInteger(x, w)", (300, 512), "uint8", w=noise((512, 512), "int8")),
        "float8": (graph(eights, {"x": pairs}, **float8), {"x": pairs}),
        "convolution": of("c = Conv(x, w) y = Relu(c)", (4, 64, 30, 30), w=filters),
        "depthwise": of("y = Conv<group=64>(x, w)", (4, 64, 30, 30), w=filters[:, :1]),
        "suppression": of("y = NonMaxSuppression(b, x, most)", (1, 2, 300), "float32", **limits),
    }


@pytest.mark.parametrize("architecture", LIMITS)
@pytest.mark.parametrize("name", product_models())
def test_products_and_their_kin(architecture, name):
    model, feeds = product_models()[name]
    steps = onnxfuse.Session(model, "cpu").explain(feeds, architecture).steps
    sources = {s for step in steps if step.kind != "pointwise" for s in step.sources}
    # Before there are tensor cores for it, float8 is widened for cuBLASLt.
    assert sources or (name == "float8" and int(architecture[3:]) < 89)
    for source in sources:
        assert_fits(source, architecture)
        onnxfuse.check_cuda_source(source, architecture)


def test_an_unknown_architecture_is_refused():
    with pytest.raises(onnxfuse.InputError, match=", ".join(LIMITS)):
        plan("sm_70", "y = Neg(x)", x=(3,))
