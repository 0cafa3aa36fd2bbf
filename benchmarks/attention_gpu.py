"""The attention benchmark on a GPU, in float16. Every call is replayed from a CUDA graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import onnxfuse
from benchmarks import attention_models as models
from benchmarks import report
from benchmarks.attention_models import Shape
from benchmarks.gpu_timing import device_seconds, seconds_per_queued_call

PROMPTS = [
    Shape(32, 12, 512, 64),
    Shape(8, 16, 1500, 64),
    Shape(2, 24, 4096, 128),
    Shape(2, 32, 4096, 128, True),
    Shape(1, 32, 16384, 64, True),
    Shape(2, 8, 4096, 256, True),
    Shape(64, 12, 197, 64),
    Shape(16, 12, 384, 32),
    Shape(2, 8, 4096, 40),
    Shape(8, 16, 729, 72),
    Shape(4, 32, 2048, 80, True),
    Shape(1, 32, 3000, 96, True),
    Shape(4, 9, 2048, 64, True, 3),
    Shape(1, 32, 1024, 128, True, 4),
]
DECODING = [
    *(Shape(8, 32, keys, 128, group=4, queries=1) for keys in (4096, 8192, 32768)),
    Shape(8, 32, 4096, 64, group=4, queries=1),
    Shape(8, 32, 5000, 96, queries=1),
    Shape(8, 28, 16384, 128, group=7, queries=1),
    Shape(8, 8, 8192, 256, group=2, queries=1),
]
BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}

Calls = dict[str, Callable[[], Any]]


def operands(shape: Shape) -> dict[str, Tensor]:
    sizes = {"q": shape.of_queries(), "k": shape.of_keys(), "v": shape.of_keys()}
    return {
        name: torch.randn(size, dtype=torch.half, device="cuda") for name, size in sizes.items()
    }


def ours(body: str, shape: Shape, feeds: dict[str, Tensor]) -> Calls:
    session = onnxfuse.Session(models.model_of(body, shape, "float16"), "cuda")
    return {"onnxfuse": lambda: session.run(None, feeds, stream=torch.cuda.current_stream())[0]}


def theirs(shape: Shape, feeds: dict[str, Tensor]) -> Calls:
    def call(backend: SDPBackend) -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                *(feeds[name] for name in "qkv"),
                is_causal=shape.is_causal,
                enable_gqa=shape.group > 1,
            )

    return {name: partial(call, backend) for name, backend in BACKENDS.items()}


def measure(calls: Calls, count: int = 4) -> dict[str, float]:
    """Each call's better of two turns, for a hot GPU slows down."""
    first, *others = (torch.from_dlpack(call()) for call in calls.values())
    for other in others:
        torch.testing.assert_close(first, other, rtol=4e-3, atol=4e-3)
    turns = [{name: device_seconds(call, count) for name, call in calls.items()} for _ in range(2)]
    return {name: min(turn[name] for turn in turns) for name in calls}


def prompts() -> report.Times:
    times = {}
    for shape in PROMPTS:
        feeds, body = operands(shape), models.CAUSAL if shape.is_causal else models.FULL
        times[str(shape)] = measure(ours(body, shape, feeds) | theirs(shape, feeds))
    return times


def masked_calls(body: str, shape: Shape) -> Calls:
    """FlexAttention's table of blocks is made beforehand. Ours is made within each call."""
    feeds = operands(shape)
    lengths = torch.linspace(shape.keys / 8, shape.keys, shape.batch, device="cuda").long()

    def is_visible(batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        if body == models.PADDED:
            return key < lengths[batch]
        return (key <= query) & (query - key < models.WINDOW_KEYS)

    blocks = create_block_mask(is_visible, shape.batch, None, shape.keys, shape.keys)
    flex = partial(torch.compile(flex_attention, dynamic=False), *feeds.values(), block_mask=blocks)
    if body == models.PADDED:
        feeds["mask"] = (torch.arange(shape.keys, device="cuda") < lengths[:, None]).long()
    return ours(body, shape, feeds) | {"FlexAttention": flex}


MASKS = [
    ("window", models.WINDOW, Shape(2, 16, 8192, 64)),
    ("window", models.WINDOW, Shape(1, 32, 8192, 128)),
    ("padded", models.PADDED, Shape(32, 12, 512, 64)),
    ("padded", models.PADDED, Shape(8, 16, 2048, 128)),
]


def masks() -> report.Times:
    return {f"{name}, {shape}": measure(masked_calls(body, shape)) for name, body, shape in MASKS}


def decoding() -> report.Times:
    """The floor is the cache's bytes at the rate of a large copy."""
    source, target = (torch.zeros(1 << 28, dtype=torch.half, device="cuda") for _ in range(2))
    rate = 2 * source.nbytes / seconds_per_queued_call(lambda: target.copy_(source))
    times = {}
    for shape in DECODING:
        feeds = operands(shape) | {"lengths": torch.full([shape.batch], shape.keys, device="cuda")}
        times[str(shape)] = measure(ours(models.FILLED, shape, feeds) | theirs(shape, feeds), 20)
        times[str(shape)]["floor"] = 2 * feeds["k"].nbytes / rate
    return times
