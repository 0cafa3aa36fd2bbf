"""Each function gives a model and its feeds. Together they reach every kind of step."""

import numpy as np

from support import transformer
from support.models import graph, i64, noise, parse

MODELS = {}


def planned(make):
    MODELS[make.__name__] = make
    return make


def case(body, feeds, outputs="y", **options):
    return graph(body, feeds, outputs, **options), feeds


@planned
def layer_norm():
    feeds = {"x": noise((64, 768)), "skip": noise((64, 768))}
    body = "s = Add(x, skip) y = LayerNormalization(s, gain, shift)"
    return case(body, feeds, gain=noise(768), shift=noise(768))


@planned
def long_softmax():
    return case("y = Softmax(x)", {"x": noise((4, 65536), "float16")})


@planned
def column_statistics():
    body = "m = ReduceMean(x, first) top = ArgMax<axis=0>(x)"
    return case(body, {"x": noise((20_011, 17))}, "m, top", first=i64(0))


@planned
def ragged_sums():
    return case("y = ReduceSum(x, last)", {"x": noise((65, 1025))}, dynamic=True, last=i64(1))


@planned
def transposed_gate():
    feeds = {"a": noise((5, 48, 64), "float16"), "b": noise((5, 64, 48), "float16")}
    return case("t = Transpose<perm=[0,2,1]>(a) s = Sigmoid(b) y = Mul(t, s)", feeds)


@planned
def embedding():
    feeds = {"ids": np.zeros((2, 9), np.int64)}
    body = "e = Gather(table, ids) y = RMSNormalization(e, gain)"
    return case(body, feeds, dynamic=True, table=noise((100, 64)), gain=noise(64))


@planned
def perceptron():
    body = "p = Gemm(x, w1, b1) h = Relu(p) q = Gemm(h, w2, b2) y = Gelu(q)"
    weights = {"w1": noise((40, 96)), "b1": noise(96), "w2": noise((96, 24)), "b2": noise(24)}
    return case(body, {"x": noise((32, 40))}, **weights)


@planned
def one_row():
    body = "g = MatMul(x, gate) u = MatMul(x, up) s = Sigmoid(g) a = Mul(g, s) y = Mul(a, u)"
    weights = {name: noise((128, 256), "float16", len(name)) for name in ("gate", "up")}
    return case(body, {"x": noise((1, 128), "float16")}, **weights)


@planned
def odd_vocabulary():
    feeds = {"x": noise((8, 32), "float16")}
    return case("y = MatMul(x, w)", feeds, w=noise((32, 1027), "float16"))


@planned
def batched_product():
    feeds = {"a": noise((3, 4, 20, 8)), "b": noise((4, 30, 8))}
    return case("t = Transpose<perm=[0,2,1]>(b) y = MatMul(a, t)", feeds, dynamic=True)


@planned
def four_bit_weights():
    body = "y = com.microsoft.MatMulNBits<K=128, N=96, bits=4, block_size=32>(x, w, s)"
    return case(body, {"x": noise((5, 128))}, w=noise((96, 4, 16), "uint8"), s=noise((96, 4)))


@planned
def dynamic_quantization():
    body = """q, scale, zero = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, zero)
        r = Cast<to=1>(p) y = Mul(r, scale)"""
    return case(body, {"x": noise((16, 300))}, w=noise((300, 64), "int8"))


@planned
def residual_block():
    body = """c = Conv<pads=[1,1,1,1]>(x, w1, b) r = Relu(c) d = Conv<pads=[1,1,1,1]>(r, w2, b)
        s = Add(d, r) t = Relu(s) y = GlobalAveragePool(t)"""
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "b": 16}
    weights = {name: noise(shape, "float16") for name, shape in shapes.items()}
    return case(body, {"x": noise((2, 3, 20, 20), "float16")}, **weights)


@planned
def separable_convolution():
    body = """d = Conv<group=24, pads=[1,1,1,1], strides=[2,2]>(x, w1) h = HardSwish(d)
        p = Conv(h, w2) y = MaxPool<kernel_shape=[2,2]>(p)"""
    weights = {"w1": noise((24, 1, 3, 3)), "w2": noise((40, 24, 1, 1))}
    return case(body, {"x": noise((1, 24, 17, 17))}, **weights)


@planned
def encoder():
    return transformer.model(), transformer.feeds(3, 11)


@planned
def cached_attention():
    model = parse(
        """g (float16[1,8,s,64] q, float16[1,2,s,64] x, float16[1,2,t,64] keys,
            float16[1,2,t,64] values) => (y, more_keys, more_values) {
            y, more_keys, more_values = Attention<is_causal=1>(q, x, x, , keys, values) }"""
    )
    shapes = {"q": (8, 1), "x": (2, 1), "keys": (2, 900), "values": (2, 900)}
    return model, {name: noise((1, *shape, 64), "float16") for name, shape in shapes.items()}


@planned
def wide_heads():
    return case("y = Attention(x, x, x)", {"x": noise((1, 1, 40, 512))})


@planned
def recurrent():
    body = "y = GRU<hidden_size=16>(x, w, r)"
    return case(body, {"x": noise((7, 2, 8))}, w=noise((1, 48, 8)), r=noise((1, 48, 16)))


@planned
def sampling():
    body = "v, i = TopK(x, k) p = Softmax(v) y = CumSum(p, axis)"
    return case(body, {"x": noise((2, 5000))}, "y, i", k=i64(40), axis=np.int64(1))


@planned
def scattered_sums():
    feeds = {"x": noise((10, 8)), "rows": np.zeros((30, 1), np.int64), "more": noise((30, 8))}
    return case('y = ScatterND<reduction="add">(x, rows, more)', feeds)


@planned
def two_stages():
    body = "kept = Compress<axis=0>(x, keep) y = ReduceMax(kept)"
    return case(body, {"x": noise((50, 4)), "keep": noise(50, bool)})
