"""The attention benchmark on the CPU, in float32, against ONNX Runtime's fused operators."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import attention_models as models
from benchmarks import cpu_engines, report
from benchmarks.attention_models import Shape

PROMPTS = [
    Shape(8, 12, 128, 64),
    Shape(2, 12, 512, 64),
    Shape(1, 6, 1500, 64),
    Shape(1, 12, 2048, 64, True),
    Shape(1, 9, 1000, 64, True, 3),
    Shape(1, 16, 512, 128, True, 4),
]
DECODING = [
    Shape(1, 32, 2048, 128, queries=1),
    Shape(4, 12, 2048, 64, queries=1),
    Shape(1, 32, 2048, 128, group=4, queries=1),
    Shape(1, 9, 2048, 64, group=3, queries=1),
]

Feeds = dict[str, Any]


def operands(shape: Shape) -> Feeds:
    rng = np.random.default_rng(0)
    sizes = {"q": shape.of_queries(), "k": shape.of_keys(), "v": shape.of_keys()}
    return {name: rng.standard_normal(size, "float32") for name, size in sizes.items()}


def joined(x: Any) -> Any:
    return np.ascontiguousarray(x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1))


def microsoft_form(shape: Shape, feeds: Feeds) -> tuple[bytes, Feeds] | None:
    """The same as one of ONNX Runtime's own operators, where no cache has to be copied."""
    if shape.is_causal:
        feeds = {name: joined(x) for name, x in feeds.items()}
        feeds |= {
            "last": np.full(shape.batch, shape.keys - 1, "int32"),
            "total": np.int32([shape.keys]),
        }
        counts = f"num_heads={shape.heads}, kv_num_heads={shape.heads // shape.group}"
        operator = f"com.microsoft.GroupQueryAttention<{counts}>"
        body = f"y, keys, values = {operator}(q, k, v, , , last, total)"
    elif shape.group == 1:
        feeds = {
            name: joined(x) if name == "q" or not shape.queries else x for name, x in feeds.items()
        }
        body = f"y = com.microsoft.MultiHeadAttention<num_heads={shape.heads}>(q, k, v)"
    else:
        return None
    kinds = {"float32": "float", "int32": "int32"}
    ports = [f"{kinds[x.dtype.name]}{list(x.shape)} {name}" for name, x in feeds.items()]
    return models.parsed(ports, body), feeds


def against_onnxruntime(shapes: list[Shape], threads: int) -> report.Times:
    times = {}
    for shape in shapes:
        feeds, body = operands(shape), models.CAUSAL if shape.is_causal else models.FULL
        forms = {"Attention": (models.model_of(body, shape, "float32"), feeds)}
        if form := microsoft_form(shape, feeds):
            forms["com.microsoft"] = form
        for name, (model, inputs) in forms.items():
            calls = {
                engine: partial(cpu_engines.ENGINES[engine](model, threads), inputs)
                for engine in ("onnxfuse", "ONNX Runtime")
            }
            np.testing.assert_allclose(*(call()[0] for call in calls.values()), atol=1e-4)
            times[f"{name}, {shape}"] = cpu_engines.seconds_in_turns(calls, 0.9)
    return times


prompts = partial(against_onnxruntime, PROMPTS)
decoding = partial(against_onnxruntime, DECODING)


def masks(threads: int) -> report.Times:
    """Each mask beside our own attention with none."""
    times = {}
    for shape in (Shape(1, 12, 2048, 64), Shape(1, 8, 2048, 128)):
        for name, body in {"causal": models.CAUSAL, "window": models.WINDOW}.items():
            calls = {
                engine: partial(
                    cpu_engines.open_onnxfuse(models.model_of(text, shape, "float32"), threads),
                    operands(shape),
                )
                for engine, text in {"onnxfuse": body, "with no mask": models.FULL}.items()
            }
            times[f"{name}, {shape}"] = cpu_engines.seconds_in_turns(calls, 1.5)
    return times
