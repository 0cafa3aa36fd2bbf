"""Single layers for the benchmark of products, in float16."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx

# Depth and columns, from MiniLM, BERT, ViT-L and Llamas.
LAYERS = [
    (384, 1536),
    (768, 2304),
    (768, 768),
    (768, 3072),
    (3072, 768),
    (1024, 4096),
    (4096, 1024),
    (2048, 8192),
    (4096, 4096),
]
ROWS = [512, 2048, 4096, 16384]
LARGE_WEIGHTS = [(4096, 4096), (2048, 16384), (4096, 28672), (14336, 4096), (5120, 13824)]
PERIOD = 251  # Of the columns of quantised weights.

BARE = "y = MatMul(x, w)"
GELU = "p = MatMul(x, w) q = Add(p, b) y = Gelu(q)"
SWIGLU = "g = MatMul(x, w) u = MatMul(x, v) s = Sigmoid(g) a = Mul(g, s) y = Mul(a, u)"


class Convolution(NamedTuple):
    side: int
    channels: int
    filters: int
    window: int
    stride: int = 1
    times: int = 1  # That the network has it.
    has_residual: bool = False
    groups: int = 1

    def __str__(self) -> str:
        text = f"{self.side}², {self.channels} to {self.filters}, {self.window} x {self.window}"
        return text + f", stride {self.stride}" * (self.stride > 1) + " + r" * self.has_residual


def resnet50() -> list[Convolution]:
    layers = [Convolution(224, 3, 64, 7, 2)]
    before = 64
    for side, width, blocks in [(56, 64, 3), (28, 128, 4), (14, 256, 6), (7, 512, 3)]:
        stride = 1 if side == 56 else 2
        layers += [
            Convolution(side * stride, before, width, 1),
            Convolution(side * stride, width, width, 3, stride),
            Convolution(side * stride, before, 4 * width, 1, stride),
            Convolution(side, 4 * width, width, 1, times=blocks - 1),
            Convolution(side, width, width, 3, times=blocks - 1),
            Convolution(side, width, 4 * width, 1, times=blocks, has_residual=True),
        ]
        before = 4 * width
    return layers


DEPTHWISE = [
    Convolution(side, channels, channels, window, stride, groups=channels)
    for side, channels, window, stride in [
        (56, 96, 7, 1),
        (28, 192, 7, 1),
        (14, 384, 7, 1),
        (7, 768, 7, 1),
        (64, 128, 7, 1),
        (28, 120, 5, 1),
        (56, 72, 5, 2),
        (112, 32, 3, 1),
        (112, 96, 3, 2),
        (14, 672, 3, 1),
    ]
]


def normal(*shape: int, scale: float = 1, seed: int = 0) -> Any:
    """Repeats after a prime number of elements, which is much quicker to make."""
    numbers = np.random.default_rng(sum(shape) + seed).standard_normal(1_000_003) * scale
    return np.resize(numbers.astype(np.float16), shape)


def model_of(ports: str, body: str, **weights: Any) -> bytes:
    head = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{head} g ({ports}) => (y) {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model.SerializeToString()


def dense(body: str, depth: int, columns: int, seed: int = 0) -> bytes:
    weights = {"w": normal(depth, columns, scale=depth**-0.5, seed=seed)}
    if body == GELU:
        weights["b"] = normal(columns)
    if body == SWIGLU:
        weights["v"] = -weights["w"][::-1]
    return model_of(f"float16[n,{depth}] x", body, **weights)


def quantized(depth: int, columns: int, seed: int) -> bytes:
    """With 4 bits in blocks of 32."""
    codes, scales = blocks(depth, columns, seed)
    body = f"y = com.microsoft.MatMulNBits<K={depth}, N={columns}, block_size=32>(x, w, s)"
    return model_of(f"float16[n,{depth}] x", body, w=codes, s=scales)


def dequantized(depth: int, columns: int, seed: int) -> bytes:
    codes, scales = blocks(depth, PERIOD, seed)
    levels = np.arange(-8, 8, dtype=np.half)[np.stack([codes & 15, codes >> 4], -1)]
    weights = np.resize(levels.reshape(PERIOD, -1, 32) * scales[..., None], (columns, depth))
    return model_of(f"float16[n,{depth}] x", "y = Gemm<transB=1>(x, w)", w=weights)


def blocks(depth: int, columns: int, seed: int) -> tuple[Any, Any]:
    codes = np.random.default_rng(seed).integers(0, 256, (PERIOD, depth // 32, 16), np.uint8)
    scales = normal(PERIOD, depth // 32, scale=depth**-0.5 / 4, seed=seed)
    return np.resize(codes, (columns, depth // 32, 16)), np.resize(scales, (columns, depth // 32))


def float8(depth: int, columns: int) -> tuple[bytes, bytes]:
    """With both operands in float8; and the same weights in float16."""
    codes, scale = normal(depth, columns).astype(ml_dtypes.float8_e4m3fn), 2**-6
    body = "a = DequantizeLinear(x, r) b = DequantizeLinear(w, s) y = MatMul(a, b)"
    return (
        model_of(f"float8e4m3fn[n,{depth}] x", body, w=codes, r=np.half(1), s=np.half(scale)),
        model_of(f"float16[n,{depth}] x", BARE, w=codes.astype(np.half) * scale),
    )


def convolution(layer: Convolution) -> bytes:
    """With a bias and a ReLU. Images have their channels last, as they do within a network."""
    side, channels, filters, window, stride, _, has_residual, groups = layer
    ports = f"float16[n,{side},{side},{channels}] x"
    ports += f", float16[n,{side},{side},{filters}] r" * has_residual
    pads = ",".join([str(window // 2)] * 4)
    last = "s = Add(u, r) y = Relu(s)" if has_residual else "y = Relu(u)"
    body = f"""t = Transpose<perm=[0,3,1,2]>(x)
        c = Conv<strides=[{stride},{stride}], pads=[{pads}], group={groups}>(t, w, b)
        u = Transpose<perm=[0,2,3,1]>(c) {last}"""
    shape = (filters, channels // groups, window, window)
    weights = {"w": normal(*shape, scale=np.prod(shape[1:]) ** -0.5), "b": normal(filters)}
    return model_of(ports, body, **weights)
