"""Attention is one step, however it is spelt, and gives what the graph defines."""

import numpy as np
import pytest

import onnxfuse
from support.attention import assert_attends, attend
from support.devices import needs_capability
from support.models import assert_close, exact, graph, i64, noise, parse

PRODUCT = "kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt)"
MIX = "y = MatMul(p, v)"
ZEROING = "n = IsNaN(p) z = Where(n, zero, p) y = MatMul(z, v)"

SPELLINGS = {
    "bare": f"{PRODUCT} p = Softmax(s) {MIX}",
    "scaled_operands": f"""a = Mul(q, half) kt = Transpose<perm=[0,1,3,2]>(k) b = Mul(kt, half)
        s = MatMul(a, b) m = Where(mask, zero, nothing) t = Add(s, m) p = Softmax(t) {ZEROING}""",
    "undefined_rows": f"""{PRODUCT} m = Where(mask, zero, nothing) t = Add(m, s)
        p = Softmax(t) {MIX}""",
    "replaced_by_lowest": f"""{PRODUCT} d = Div(s, four) t = Where(mask, d, lowest)
        p = Softmax(t) {MIX}""",
    "masked_then_biased": f"""{PRODUCT} hidden = Not(mask) t = Where(hidden, nothing, s)
        u = Sub(t, slopes) w = Mul(u, half) p = Softmax(w) {ZEROING}""",
    "transposed_by_reshapes": f"""flat = Reshape(k, merged) swapped = Transpose<perm=[0,2,1]>(flat)
        kt = Reshape(swapped, parted) s = MatMul(q, kt) p = Softmax(s) {MIX}""",
    "softmax_in_float32": f"{PRODUCT} w = Cast<to=1>(s) e = Softmax(w) p = CastLike(e, q) {MIX}",
    "second_product_in_float32": f"""{PRODUCT} w = Cast<to=1>(s) p = Softmax(w) u = Cast<to=1>(v)
        m = MatMul(p, u) y = CastLike(m, q)""",
    "first_product_in_float32": f"""a = Cast<to=1>(q) b = Cast<to=1>(k)
        kt = Transpose<perm=[0,1,3,2]>(b) s = MatMul(a, kt) e = Softmax(s)
        p = CastLike(e, q) {MIX}""",
    "soft_cap": f"{PRODUCT} d = Div(s, four) t = Tanh(d) c = Mul(t, four) p = Softmax(c) {MIX}",
    "negated": f"{PRODUCT} n = Neg(s) p = Softmax(n) {MIX}",
    "softmax_spelt_out": f"""{PRODUCT} top = ReduceMax(s, last) d = Sub(s, top) e = Exp(d)
        total = ReduceSum(e, last) p = Div(e, total) {MIX}""",
    "grouped_heads": """k2 = Slice(k, first, second, heads) k5 = Unsqueeze(k2, second)
        ke = Expand(k5, repeats) whole = Shape(k) kr = Reshape(ke, whole)
        v2 = Slice(v, first, second, heads) v5 = Unsqueeze(v2, second)
        ve = Expand(v5, repeats) vr = Reshape(ve, whole)
        kt = Transpose<perm=[0,1,3,2]>(kr) s = MatMul(q, kt) p = Softmax(s) y = MatMul(p, vr)""",
    "einsum": """s = Einsum<equation="bhsd,bhtd->bhst">(q, k) p = Softmax(s)
        y = Einsum<equation="bhst,bhtd->bhsd">(p, v)""",
    "einsum_of_keys_and_queries": """s = Einsum<equation="bhtd,bhsd->bhst">(k, q) p = Softmax(s)
        y = Einsum<equation="bhst,bhtd->bhsd">(p, v)""",
    "weights_on_the_right": f"""{PRODUCT} p = Softmax(s) pt = Transpose<perm=[0,1,3,2]>(p)
        vt = Transpose<perm=[0,1,3,2]>(v) yt = MatMul(vt, pt) y = Transpose<perm=[0,1,3,2]>(yt)""",
    "flattened_softmax": f"""{PRODUCT} f = Flatten<axis=3>(s) e = Softmax(f) whole = Shape(s)
        p = Reshape(e, whole) {MIX}""",
    "operator": "y = Attention<is_causal=1>(q, k, v, slopes)",
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_one_step(device, name, dtype):
    feeds = {key: noise((2, 4, n, 16), dtype, n) for key, n in [("q", 5), ("k", 21)]}
    feeds["q"] /= 4
    feeds |= {"v": noise((2, 4, 21, 16), dtype), "mask": noise((2, 1, 5, 21), bool)}
    feeds["mask"][0, 0, 2] = False
    numbers = {"zero": 0, "half": 0.5, "four": 4, "nothing": -np.inf, "lowest": np.finfo(dtype).min}
    constants = {key: np.array(value, dtype) for key, value in numbers.items()} | {
        "slopes": noise((4, 1, 21), dtype, 1),
        "merged": i64(-1, 21, 16),
        "parted": i64(2, 4, 16, 21),
        "repeats": i64(1, 1, 2, 1, 1),
        "last": i64(-1),
        "first": i64(0),
        "heads": i64(1),
        "second": i64(2),
    }
    model = graph(SPELLINGS[name], feeds, **constants)
    session = device.session(model)
    (expected,) = onnxfuse.Session(model, "reference").run(None, feeds)
    # The reference rounds every score and every weight.
    assert_close(session.run(None, feeds)[0], expected, atol=6e-3 if dtype == "float16" else 1e-5)
    (step,) = [step for step in session.explain(feeds).steps if step.kind != "pointwise"]
    assert step.kind == "attention"
    assert ("groups of 2" in step.schedule) == (name == "grouped_heads")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("depth", "width"), [(64, 64), (7, 13), (128, 40)])
def test_any_lengths_with_no_new_compilation(device, dtype, depth, width):
    if (device.name, dtype, depth) == ("cuda", "float32", 128):
        needs_capability(8.0)  # For its shared memory.
    kind = "float" if dtype == "float32" else dtype
    session = device.session(
        parse(f"""g ({kind}[b,6,s,{depth}] q, {kind}[b,2,t,{depth}] k, {kind}[b,2,t,{width}] v,
            float[b,1,s,t] bias) => (y) {{ y = Attention(q, k, v, bias) }}""")
    )
    sources = set()
    lengths = [(2, 3, 2), (1, 1, 1), (1, 64, 64), (3, 65, 129), (1, 1, 1501), (1, 130, 700)]
    for batch, queries, keys in lengths:
        feeds = {
            "q": noise((batch, 6, queries, depth), dtype),
            "k": noise((batch, 2, keys, depth), dtype, 1),
            "v": noise((batch, 2, keys, width), dtype, 2),
            "bias": noise((batch, 1, queries, keys), seed=3),
        }
        feeds["bias"][..., : keys // 2] = -np.inf
        expected = attend(feeds["q"], feeds["k"], feeds["v"], bias=feeds["bias"])
        assert_attends(session.run(None, feeds)[0], expected)
        steps = session.explain(feeds).steps
        sources |= {frozenset(step.sources) for step in steps if step.kind == "attention"}
    assert len(sources) == 1


@pytest.mark.parametrize("queries", [1, 70])
def test_float32_keeps_its_digits_over_many_keys(device, queries):
    """With values of one sign, sums that were truncated would drift."""
    feeds = {"q": noise((1, 2, queries, 64)), "k": noise((1, 2, 4000, 64), seed=1)}
    feeds["v"] = 1 + np.abs(noise((1, 2, 4000, 64), seed=2))
    (y,) = device.run(graph("y = Attention(q, k, v)", feeds, opset=23), feeds)
    np.testing.assert_allclose(y, attend(*feeds.values()), rtol=3e-6)


def test_infinite_keys_and_values_give_what_plain_arithmetic_does(device):
    feeds = {name: np.abs(noise((1, 1, 40, 16), seed=seed)) for seed, name in enumerate("qkv")}
    feeds["k"][0, 0, 5, 3], feeds["v"][0, 0, 9, 2] = -np.inf, np.inf
    (y,) = device.run(graph("y = Attention(q, k, v)", feeds, opset=23), feeds)
    assert np.isposinf(y[..., 2]).all()
    np.testing.assert_allclose(y, attend(*feeds.values()), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "queries"), [("float16", 65), ("bfloat16", 197)])
def test_a_batch_that_fills_a_gpu(device, dtype, queries):
    lengths = {"q": queries, "k": 70, "v": 70}
    feeds = {name: noise((45, 6, n, 64), dtype, ord(name)) for name, n in lengths.items()}
    (y,) = device.run(graph("y = Attention(q, k, v)", feeds), feeds)
    assert_attends(y, attend(*feeds.values()))


@pytest.mark.parametrize("body", ["y = Attention(q, k, v)", "y = Attention<is_causal=1>(q, k, v)"])
def test_nothing_the_size_of_the_scores_is_stored(device, body):
    feeds = {name: noise((1, 2, 1500, 8), seed=seed) for seed, name in enumerate("qkv")}
    session = device.session(graph(body, feeds))
    session.run(None, feeds)
    (stage,) = session.explain(feeds).stages
    assert stage.arena_bytes + session.stats()["weight_bytes"] < 1500 * 1500


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        ("p = Softmax<axis=2>(s)", "not simply a softmax over the last axis"),
        ("w = Cast<to=11>(s) e = Softmax(w) p = Cast<to=1>(e)", "softmax is in float64"),
        ("w = Transpose<perm=[1,0,2,3]>(s) p = Softmax(w)", "not a pointwise function"),
        ("e = Softmax(s) m = Less(s, zero) p = Where(m, zero, e)", "masked after the softmax"),
    ],
)
def test_explain_says_why_a_softmax_was_not_matched(device, middle, reason):
    feeds = {name: noise((2, 2, 9, 8), seed=ord(name)) for name in "qkv"}
    model = graph(f"{PRODUCT} {middle} {MIX}", feeds, zero=np.float32(0))
    explanation = device.session(model).explain(feeds)
    (note,) = [note for step in explanation.steps for note in step.notes]
    assert reason in note
    assert note in str(explanation)


def test_sibling_products_are_merged_on_the_gpu(device):
    feeds = {"x": noise((3, 7, 40))}
    widths = {"q": 24, "k": 8, "v": 8}
    weights = {f"w{name}": noise((40, n), seed=ord(name)) for name, n in widths.items()}
    body = "p = MatMul(x, wq) q = Add(p, b) k = MatMul(x, wk) v = MatMul(x, wv)"
    model = graph(body, feeds, "q, k, v", dynamic=True, b=noise(24), **weights)
    session = device.session(model)
    for x in (feeds["x"], feeds["x"][:1, :1]):
        q, k, v = session.run(None, {"x": x})
        for y, weight in zip([q - noise(24), k, v], weights.values(), strict=True):
            assert_close(y, exact(x) @ weight, atol=1e-5)
        kinds = [step.kind for step in session.explain({"x": x}).steps if step.kind != "pointwise"]
        on_gpu = ["matmul"] if x.size > 40 else ["reduction"]
        assert kinds == (on_gpu if device.name == "cuda" else ["matmul"] * 3)


def test_a_growing_cache_is_not_traced_again(device):
    session = device.session(
        parse("""g (float[1,4,s,8] q, float[1,2,s,8] x, float[1,2,t,8] keys, float[1,2,t,8] values)
            => (y, more_keys, more_values) {
            y, more_keys, more_values = Attention<is_causal=1>(q, x, x, , keys, values) }""")
    )
    q, x = noise((1, 4, 40, 8)), noise((1, 2, 40, 8), seed=1)
    expected = attend(q, x, x, np.tri(40, dtype=bool))
    keys = values = x[:, :, :0]
    for start, end in [(0, 9), *((i, i + 1) for i in range(9, 40))]:
        step = {"q": q[:, :, start:end].copy(), "x": x[:, :, start:end].copy()}
        y, keys, values = session.run(None, step | {"keys": keys, "values": values})
        assert_close(y, expected[:, :, start:end], atol=1e-5)
    assert session.stats()["traces"] <= 2
