"""Memory-bound workloads, each as an ONNX graph and as the same array expression for peers.

`Workload.onnx(scale)` builds the graph; `scale` divides the largest dimension, for the CPU.
`Workload.expression(xp, *inputs)` takes `torch`, `jax.numpy` or `numpy` as `xp`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import onnx

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    dtype: str
    shapes: dict[str, Shape]
    body: str
    expression: Callable[..., Any]
    layout: str = "dense"  # Of the first input: or "unaligned", "stepped" or "transposed".

    def scaled(self, scale: int) -> dict[str, Shape]:
        largest = max(max(shape) for shape in self.shapes.values())
        return {
            name: tuple(max(d // scale, 1) if d == largest else d for d in shape)
            for name, shape in self.shapes.items()
        }

    def onnx(self, scale: int = 1, dtype: str = "") -> onnx.ModelProto:
        names = {"float32": "float", "float64": "double"}
        element = names.get(dtype or self.dtype, dtype or self.dtype)
        inputs = ", ".join(f"{element}{list(s)} {n}" for n, s in self.scaled(scale).items())
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : 22]> g ({inputs}) => (y) {{ {self.body} }}'
        )
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def reduce(op: str, axes: list[int], source: str = "x", out: str = "y", keep: int = 0) -> str:
    return (
        f"{out}_axes = Constant<value_ints={axes}>() "
        f"{out} = {op}<keepdims={keep}>({source}, {out}_axes) "
    )


def scalar(name: str, value: float, like: str = "x") -> str:
    return f"{name}_f = Constant<value_float={value}>() {name} = CastLike({name}_f, {like}) "


def softmax(xp: Any, x: Any) -> Any:
    if xp.__name__ == "torch":
        return xp.softmax(x, -1)
    e = xp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(xp: Any, x: Any, r: Any, w: Any, b: Any) -> Any:
    d = (x + r) - (x + r).mean(-1, keepdims=True)
    return d / xp.sqrt((d * d).mean(-1, keepdims=True) + 1e-5) * w + b


WORKLOADS: dict[str, Workload] = {
    "sum_all": Workload(
        "float32", {"x": (1 << 27,)}, reduce("ReduceSum", [0]), lambda xp, x: x.sum()
    ),
    "sum_rows": Workload(
        "float32", {"x": (32768, 4096)}, reduce("ReduceSum", [1]), lambda xp, x: x.sum(1)
    ),
    "sum_columns": Workload(
        "float32", {"x": (32768, 4096)}, reduce("ReduceSum", [0]), lambda xp, x: x.sum(0)
    ),
    "sum_short_rows": Workload(
        "float16", {"x": (1 << 24, 16)}, reduce("ReduceSum", [1]), lambda xp, x: x.sum(1)
    ),
    "sum_few_columns": Workload(
        "float32", {"x": (1 << 24, 6)}, reduce("ReduceSum", [0]), lambda xp, x: x.sum(0)
    ),
    "mean_channels": Workload(
        "float16",
        {"x": (512, 160, 56, 56)},
        reduce("ReduceMean", [0, 2, 3]),
        lambda xp, x: x.mean((0, 2, 3)),
    ),
    "max_middle": Workload(
        "bfloat16", {"x": (1024, 512, 512)}, reduce("ReduceMax", [1]), lambda xp, x: xp.amax(x, 1)
    ),
    "l2_odd_rows": Workload(
        "float16",
        {"x": (65536, 4095)},
        reduce("ReduceL2", [1]),
        lambda xp, x: xp.sqrt((x * x).sum(1)),
    ),
    "argmax_vocabulary": Workload(
        "float16",
        {"x": (2048, 128256)},
        "y = ArgMax<axis=1, keepdims=0>(x)",
        lambda xp, x: x.argmax(1),
    ),
    "argmin_classes": Workload(
        "float32",
        {"x": (1024, 21, 64, 64)},
        "y = ArgMin<axis=1, keepdims=0>(x)",
        lambda xp, x: x.argmin(1),
    ),
    "mean_of_four": Workload(
        "bfloat16",
        {"x": (32768, 4096), "a": (32768, 4096), "b": (4096,), "c": (32768, 1)},
        "y = Mean(x, a, b, c)",
        lambda xp, x, a, b, c: (x + a + b + c) / 4,
    ),
    "softplus": Workload(
        "float16",
        {"x": (1 << 27,)},
        "y = Softplus(x)",
        lambda xp, x: xp.logaddexp(x, xp.zeros_like(x)),
    ),
    "unary_chain": Workload(
        "float32",
        {"x": (1 << 26,)},
        "a = Abs(x) n = Neg(a) e = Exp(n) s = Sin(x) m = Mul(e, s) r = Round(x) y = Add(m, r)",
        lambda xp, x: xp.exp(-xp.abs(x)) * xp.sin(x) + xp.round(x),
    ),
    "band_mask": Workload(
        "float32",
        {"x": (32768, 4096), "low": (4096,), "high": (32768, 1)},
        "g = Greater(x, low) l = LessOrEqual(x, high) a = And(g, l) y = Not(a)",
        lambda xp, x, low, high: ~((x > low) & (x <= high)),
    ),
    "rms_norm": Workload(
        "bfloat16",
        {"x": (32768, 4096), "w": (4096,)},
        "q = Mul(x, x) "
        + reduce("ReduceMean", [1], "q", "m", 1)
        + scalar("eps", 0.00001)
        + "v = Add(m, eps) s = Sqrt(v) r = Reciprocal(s) n = Mul(x, r) y = Mul(n, w)",
        lambda xp, x, w: x * (1 / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)) * w,
    ),
    "residual_layer_norm": Workload(
        "float16",
        {"x": (131072, 768), "r": (131072, 768), "w": (768,), "b": (768,)},
        "s = Add(x, r) y = LayerNormalization(s, w, b)",
        layer_norm,
    ),
    "softmax_long_rows": Workload("float16", {"x": (2048, 65536)}, "y = Softmax(x)", softmax),
    "transposed_add": Workload(
        "float32",
        {"x": (8192, 6144), "a": (6144, 8192)},
        "t = Transpose(a) y = Add(x, t)",
        lambda xp, x, a: x + a.T,
    ),
}

# One row each, as in decoding, where latency is all that counts.
SMALL_WORKLOADS: dict[str, Workload] = {
    "argmax_one_row": replace(WORKLOADS["argmax_vocabulary"], shapes={"x": (1, 151936)}),
    "rms_norm_one_row": replace(WORKLOADS["rms_norm"], shapes={"x": (1, 4096), "w": (4096,)}),
}
