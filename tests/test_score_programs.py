"""Masks and biases are computed inside attention, and the tiles that they hide are skipped."""

import numpy as np
import pytest

import onnxfuse
from support.attention import assert_attends, attend, runs_wgmma
from support.devices import needs_capability
from support.models import exact, graph, i64, noise, parse, type_name

BATCH, HEADS, KEY_HEADS = 3, 12, 4

# Queries and keys, on both sides of the edges of cells and tiles.
LENGTHS = [(129, 129), (192, 256), (255, 385), (63, 65), (1, 700), (5, 128), (2, 2)]

POSITIONS = """qs = Shape<start=2, end=3>(q) ks = Shape<start=2, end=3>(k)
    s = Squeeze(qs) t = Squeeze(ks) past = Sub(t, s)
    own = Range(past, t, one) i = Unsqueeze(own, last) j = Range(nought, t, one)"""
PRODUCTS = """k5 = Unsqueeze(k, second) ke = Expand(k5, repeats) kr = Reshape(ke, all_heads)
    v5 = Unsqueeze(v, second) ve = Expand(v5, repeats) vr = Reshape(ve, all_heads)
    kt = Transpose<perm=[0,1,3,2]>(kr) raw = MatMul(q, kt) x = Mul(raw, scale)"""
SOFTMAX = "p = Softmax(z) y = MatMul(p, vr)"
ZEROING = "p = Softmax(z) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, vr)"


class Case:
    """Random operands at some lengths, and what NumPy makes of their positions."""

    def __init__(self, dtype, queries, keys, depth=16, width=16):
        rng = np.random.default_rng(queries + keys)
        self.q = noise((BATCH, HEADS, queries, depth), dtype, 1)
        self.k = noise((BATCH, KEY_HEADS, keys, depth), dtype, 2)
        self.v = noise((BATCH, KEY_HEADS, keys, width), dtype, 3)
        self.i, self.j = np.arange(keys - queries, keys)[:, None], np.arange(keys)
        self.lengths = i64(keys, keys // 3 + 1, 0)
        self.padding = (self.j < self.lengths[:, None, None, None]).astype(np.int64)
        self.documents = np.sort(rng.integers(0, 3, (BATCH, 1, 1, keys)), 3)
        blocks = rng.integers(0, 3, (BATCH, 1, queries // 64 + 1, keys // 64 + 1))
        blocks = blocks.repeat(64, 2).repeat(64, 3)[..., :queries, :keys]
        self.mask = (blocks == 1) | ((blocks == 2) & (rng.random(blocks.shape) < 0.5))
        self.bias = noise((1, HEADS, queries, keys), dtype, 4)
        self.penalties = np.where(self.mask, self.bias[:, :1], -np.inf).astype(dtype)

    def attend(self, visible=True, bias=0.0, **options):
        return attend(self.q, self.k, self.v, visible, bias, **options)

    def attend_or_mix_evenly(self, visible):
        sees_a_key = np.broadcast_to(visible, (BATCH, 1, len(self.i), len(self.j))).any(3)
        return np.where(
            sees_a_key[..., None], self.attend(visible), attend(0 * self.q, self.k, self.v)
        )


INPUTS = {
    "padding": "int64[3,1,1,t]",
    "documents": "int64[3,1,1,t]",
    "lengths": "int64[3]",
    "mask": "bool[3,1,s,t]",
    "bias": "{T}[1,12,s,t]",
    "penalties": "{T}[3,1,s,t]",
}
SLOPES = 2.0 ** -np.arange(3, 3 + HEADS).reshape(-1, 1, 1)
SINKS = np.linspace(-2, 5, HEADS).reshape(1, -1, 1, 1).astype(np.float16).astype(np.float64)
TABLE = noise((9, HEADS), "float16", 5).astype(np.float64)

# The graph, its further input, its definition, and words of its schedule.
SKIPS = "masked tiles skipped"
FORMS = {
    "causal": (
        f"m = LessOrEqual(j, i) z = Where(m, x, nothing) {SOFTMAX}",
        None,
        lambda c: c.attend(c.j <= c.i),
        SKIPS,
    ),
    "causal_square_after_a_past": (
        f"""r = Range(nought, s, one) c = Unsqueeze(r, last) m = LessOrEqual(r, c)
        square = Where(m, zero, lowest) n = Sub(ks, qs) wide = Concat<axis=0>(qs, n)
        before = Expand(zero, wide) b = Concat<axis=1>(before, square) u = Add(x, b)
        z = Max(u, lowest) {SOFTMAX}""",
        None,
        lambda c: c.attend(c.j <= c.i),
        SKIPS,
    ),
    "causal_by_running_sums": (
        f"""both = Concat<axis=0>(qs, ks) ones = Expand(one, both) r = CumSum(ones, nought)
        c = CumSum(ones, one) m = GreaterOrEqual(r, c) z = Where(m, x, nothing) {SOFTMAX}""",
        None,
        lambda c: c.attend(c.j <= c.i - c.i[0]),
        SKIPS,
    ),
    "window_as_a_bias": (
        f"""d = Sub(i, j) a = Abs(d) m = Greater(a, reach) b = Where(m, lowest, zero)
        z = Add(x, b) {SOFTMAX}""",
        None,
        lambda c: c.attend(abs(c.i - c.j) <= 70),
        SKIPS,
    ),
    "padding_that_leaves_nothing": (
        f"m = Cast<to=9>(padding) b = Where(m, zero, nothing) z = Add(x, b) {ZEROING}",
        "padding",
        lambda c: c.attend(c.padding == 1),
        SKIPS,
    ),
    "padding_that_mixes_evenly": (
        f"m = Cast<to=9>(padding) z = Where(m, x, lowest) {SOFTMAX}",
        "padding",
        lambda c: c.attend_or_mix_evenly(c.padding == 1),
        SKIPS,
    ),
    "causal_with_padding_on_the_left": (
        f"""a = Equal(padding, nought) b = LessOrEqual(j, i) m = And(a, b) z = Where(m, x, lowest)
        {SOFTMAX}""",
        "padding",
        lambda c: c.attend_or_mix_evenly((c.padding == 0) & (c.j <= c.i)),
        SKIPS,
    ),
    "documents": (
        f"""mine = Gather<axis=3>(documents, own) a = Transpose<perm=[0,1,3,2]>(mine)
        m = Equal(a, documents) z = Where(m, x, nothing) {SOFTMAX}""",
        "documents",
        lambda c: c.attend(c.documents[..., c.i[:, 0]].swapaxes(2, 3) == c.documents),
        SKIPS,
    ),
    "given_mask": ("y = Attention(q, k, v, mask)", "mask", lambda c: c.attend(c.mask), SKIPS),
    "given_penalties": (
        "y = Attention(q, k, v, penalties)",
        "penalties",
        lambda c: c.attend(bias=c.penalties),
        SKIPS,
    ),
    "given_bias": (
        "y = Attention(q, k, v, bias)",
        "bias",
        lambda c: c.attend(bias=c.bias),
        "a score program",
    ),
    "filled_lengths": (
        "y = Attention<is_causal=1>(q, k, v, , , , lengths)",
        "lengths",
        lambda c: c.attend(c.j <= c.i + (c.lengths - len(c.j)).reshape(-1, 1, 1, 1)),
        "a length for each batch",
    ),
    "alibi_with_a_soft_cap": (
        f"""h = Tanh(x) d = Sub(j, i) f = CastLike(d, q) b = Mul(f, slopes) u = Add(h, b)
        m = Greater(d, nought) z = Where(m, nothing, u) {SOFTMAX}""",
        None,
        lambda c: c.attend(c.j <= c.i, (c.j - c.i) * SLOPES, squeeze=np.tanh),
        f"a score program, {SKIPS}",
    ),
    "table_of_distances": (
        f"""d = Sub(j, i) a = Abs(d) r = Mod(a, nine) g = Gather(table, r)
        b = Transpose<perm=[2,0,1]>(g) z = Add(x, b) {SOFTMAX}""",
        None,
        lambda c: c.attend(bias=TABLE[abs(c.j - c.i) % 9].transpose(2, 0, 1)),
        "a score program",
    ),
    "sinks": (
        """m = LessOrEqual(j, i) u = Where(m, x, nothing) rows = Shape<end=3>(q)
        column = Concat<axis=0>(rows, unit) e = Expand(sinks, column) c = Concat<axis=-1>(u, e)
        top = ReduceMax(c, last) z = Sub(c, top) p = Softmax(z) w = Slice(p, start, last, last)
        y = MatMul(w, vr)""",
        None,
        lambda c: c.attend(c.j <= c.i, sinks=SINKS),
        f"{SKIPS}, sinks",
    ),
}


def model_of(name, dtype, depth=16, width=16):
    body, extra = FORMS[name][:2]
    ports = f"{{T}}[3,12,s,{depth}] q, {{T}}[3,4,t,{depth}] k, {{T}}[3,4,t,{width}] v"
    ports += f", {INPUTS[extra]} {extra}" if extra else ""
    floats = {"zero": 0, "nothing": -np.inf, "scale": depth**-0.5, "slopes": SLOPES}
    floats |= {"sinks": SINKS, "table": TABLE, "lowest": np.finfo(np.float16).min}
    constants = {key: np.asarray(value).astype(dtype) for key, value in floats.items()}
    constants |= {"nought": i64(0)[0], "one": i64(1)[0], "nine": i64(9)[0], "reach": i64(70)[0]}
    constants |= {"start": i64(0), "unit": i64(1), "second": i64(2), "last": i64(-1)}
    constants |= {"repeats": i64(1, 1, 3, 1, 1), "all_heads": i64(3, 12, -1, depth)}
    prologue = "" if "Attention" in body else f"{POSITIONS} {PRODUCTS}"
    text = f"g ({ports.format(T=type_name(dtype))}) => (y) {{ {prologue} {body} }}"
    return parse(text, 24, constants)


def feeds_of(session, case):
    return {port.name: getattr(case, port.name) for port in session.get_inputs()}


def attention_step(session, feeds):
    (step,) = [step for step in session.explain(feeds).steps if step.kind == "attention"]
    return step


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_its_definition_at_every_length(device, name, dtype):
    definition, words = FORMS[name][2:]
    session = device.session(model_of(name, dtype))
    sources = set()
    for queries, keys in LENGTHS:
        case = Case(dtype, queries, keys)
        feeds = feeds_of(session, case)
        # The graphs round each score to its type, which the definition does not.
        assert_attends(session.run(None, feeds)[0], definition(case), rounds_scores=True)
        step = attention_step(session, feeds)
        assert words in step.schedule
        if queries > 128:
            assert ("wgmma" in step.schedule) == runs_wgmma(device, dtype)
        sources.add(frozenset(step.sources))
    assert len(sources) == 1


@pytest.mark.parametrize("name", [name for name in FORMS if not name.startswith("given")])
def test_the_workspace_grows_with_the_length_and_not_its_square(device, name):
    session = device.session(model_of(name, "float16"))

    def workspace(length):
        case = Case("float16", 1, length)
        case.q = np.zeros((BATCH, HEADS, length, 16), np.float16)
        (stage,) = session.explain(feeds_of(session, case)).stages
        return stage.arena_bytes

    # A long reduction may take a few pages for its partial results.
    assert workspace(20480) <= 10 * workspace(2048) + 16384 < 2048 * 2048


@pytest.mark.parametrize("name", ["padding_that_mixes_evenly", "documents", "given_penalties"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_hidden_tiles_are_not_read(device, name, dtype):
    """Were one multiplied, even by weights of zero, its NaN would show."""
    session = device.session(model_of(name, dtype))
    case = Case(dtype, 256, 640)
    hole = slice(128, 384)
    case.padding[:], case.documents[:] = 1, 0
    case.padding[..., hole], case.documents[..., hole] = 0, 1
    case.penalties[..., hole] = -np.inf
    expected = FORMS[name][2](case)
    case.k[:, :, hole] = case.v[:, :, hole] = np.nan
    assert_attends(session.run(None, feeds_of(session, case))[0], expected, rounds_scores=True)


@pytest.mark.parametrize(("queries", "keys"), [(1, 3000), (130, 300)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_unused_part_of_a_cache_is_neither_read_nor_copied(device, dtype, queries, keys):
    session = device.session(model_of("filled_lengths", dtype))
    case = Case(dtype, queries, keys)
    expected = FORMS["filled_lengths"][2](case)
    for batch, length in enumerate(case.lengths):
        case.k[batch, :, length:] = case.v[batch, :, length:] = np.nan
    assert_attends(session.run(None, feeds_of(session, case))[0], expected)
    (step,) = session.explain(feeds_of(session, case)).steps
    if queries == 1:
        assert ("keys read in place" if device.name == "cpu" else "keys split") in step.schedule


@pytest.mark.parametrize(
    ("dtype", "depth", "width"),
    [
        *[("float16", size, size) for size in (32, 40, 72, 80, 96, 128, 256)],
        ("bfloat16", 64, 64),
        ("bfloat16", 192, 128),
        ("float16", 64, 136),
    ],
)
def test_every_size_of_head(device, dtype, depth, width):
    if (device.name, depth) == ("cuda", 256):
        needs_capability(8.0)  # For its shared memory.
    session = device.session(model_of("filled_lengths", dtype, depth, width))
    for queries, keys in [(200, 333), (2, 333)]:
        case = Case(dtype, queries, keys, depth, width)
        feeds = feeds_of(session, case)
        assert_attends(session.run(None, feeds)[0], FORMS["filled_lengths"][2](case))
        is_wgmma = "wgmma" in attention_step(session, feeds).schedule
        assert is_wgmma == (runs_wgmma(device, dtype) and queries > 2)


@pytest.mark.parametrize("name", ["causal", "given_mask", "sinks"])
def test_long_halves_on_the_kernel_for_other_gpus(device, monkeypatch, name):
    monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", "flash_attention")
    session = device.session(model_of(name, "float16"))
    case = Case("float16", 255, 385)
    feeds = feeds_of(session, case)
    assert_attends(session.run(None, feeds)[0], FORMS[name][2](case), rounds_scores=True)
    assert "wgmma" not in attention_step(session, feeds).schedule


def test_an_index_that_goes_by_distance_is_computed_once_for_each():
    """As DeBERTa looks up each query's own terms, with batches and heads as one axis."""
    body = f"""{POSITIONS} kt = Transpose<perm=[0,1,3,2]>(k) x = MatMul(q, kt)
        d = Sub(i, j) a = Abs(d) r = Mod(a, nine) merged = Concat<axis=0>(six, qs, ks)
        e = Expand(r, merged) g = GatherElements<axis=2>(terms, e) whole = Shape(x)
        b = Reshape(g, whole) z = Add(x, b) p = Softmax(z) y = MatMul(p, v)"""
    feeds = {name: noise((2, 3, 100, 1), seed=ord(name)) for name in "qkv"}
    feeds["terms"] = noise((6, 100, 9))
    scalars = {"nought": np.int64(0), "one": np.int64(1), "nine": np.int64(9)}
    session = onnxfuse.Session(graph(body, feeds, last=i64(-1), six=i64(6), **scalars), "cpu")
    i, j = np.ogrid[:100, :100]
    bias = feeds["terms"][:, i, abs(i - j) % 9].reshape(2, 3, 100, 100)
    assert_attends(session.run(None, feeds)[0], attend(*map(feeds.get, "qkv"), bias=bias))
    (plan,) = session.explain_ir(feeds, after="plan")
    assert "Rem" not in plan.text.partition("attention")[2]
    assert session.explain(feeds).stages[0].arena_bytes < 100 * 100


def test_a_moderate_penalty_hides_nothing(device):
    case = Case("float32", 130, 256)
    case.penalties[:] = np.where(case.j < 128, 0, -10_000)
    case.q[..., 0], case.k[:, :, 200] = 1, np.eye(16)[0] * 50_000
    session = device.session(model_of("given_penalties", "float32"))
    (y,) = session.run(None, feeds_of(session, case))
    assert_attends(y, exact(case.v[:, :, 200:201]).repeat(3, 1).repeat(130, 2))


def test_the_thread_count_changes_no_bit():
    model, case = model_of("documents", "float32"), Case("float32", 200, 300)
    sessions = [onnxfuse.Session(model, "cpu", threads) for threads in (1, 2, 7)]
    assert len({each.run(None, feeds_of(each, case))[0].tobytes() for each in sessions}) == 1
