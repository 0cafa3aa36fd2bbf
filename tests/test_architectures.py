"""The hungriest kernels fit every GPU that the manual names. No GPU is needed."""

import re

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


def test_an_unknown_architecture_is_refused():
    with pytest.raises(onnxfuse.InputError, match=", ".join(LIMITS)):
        plan("sm_70", "y = Neg(x)", x=(3,))
