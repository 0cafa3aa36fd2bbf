"""Each model is checked against its own plain run, and for which of its steps are packed."""

import json
import pickle

import numpy as np
import onnx
import pytest

import onnxfuse
from support import provider
from support.devices import Device
from support.models import assert_close, i64, noise, parse, type_name
from support.padding import (
    LENGTH,
    MASKS,
    assert_only_real_tokens_are_multiplied,
    obstacles,
    packed_attentions,
)
from support.programs import command

WIDTH = 16

CONSTANTS = {
    "table": noise((50, WIDTH)),
    "places": noise((LENGTH, WIDTH), seed=1),
    "bias": noise(WIDTH, seed=2),
    "taps": noise((WIDTH, WIDTH, 3), seed=3) / 4,
    "point": noise((WIDTH, WIDTH, 1), seed=4) / 4,
    "by_distance": noise((2 * LENGTH, 2), seed=5),
    "zero": np.int64(0),
    "one": np.int64(1),
    "minus_one": np.int64(-1),
    "five": np.int64(5),
    "zeros": i64(0),
    "ones": i64(1),
    "twos": i64(2),
    "middle": i64(1, 2),
    "heads": i64(0, 0, 2, WIDTH // 2),
    "whole": i64(0, 0, WIDTH),
    "flat": i64(-1, WIDTH),
    "nought": np.float32(0),
    "unit": np.float32(1),
    "penalty": np.float32(-10000),
    "mild": np.float32(-3),
    "lowest": np.finfo(np.float32).min,
} | {f"w{i}": noise((WIDTH, WIDTH), seed=10 + i) / 4 for i in range(4)}

# `x` has been through a product, `m` is the mask as float[b,n,1], and `keys` as bool[b,1,1,n].
START = """
    sizes = Shape(ids)  n = Gather(sizes, one)  counted = Range(zero, n, one)
    words = Gather(table, ids)  own = Gather(places, counted)  embedded = Add(words, own)
    x = MatMul(embedded, w0)
    floats = Cast<to=1>(mask)  m = Unsqueeze(floats, twos)
    flags = Cast<to=9>(mask)  keys = Unsqueeze(flags, middle)
"""


def attention(masking):
    """`masking` makes `masked` of `scores`."""
    return f"""
        q0 = MatMul(x, w1)  q1 = Reshape(q0, heads)  q = Transpose<perm=[0,2,1,3]>(q1)
        k0 = MatMul(x, w2)  k1 = Reshape(k0, heads)  k = Transpose<perm=[0,2,3,1]>(k1)
        v1 = Reshape(x, heads)  v = Transpose<perm=[0,2,1,3]>(v1)
        scores = MatMul(q, k)  {masking}  weights = Softmax(masked)
        a0 = MatMul(weights, v)  a1 = Transpose<perm=[0,2,1,3]>(a0)  a = Reshape(a1, whole)
        residual = Add(a, x)  normal = LayerNormalization(residual, bias)  h = MatMul(normal, w3)
    """


SELECTED = attention("masked = Where(keys, scores, lowest)")


def model_of(body, outputs="h", shape="b,n", mask_type="int64"):
    text = f"g (int64[{shape}] ids, {mask_type}[{shape}] mask) => ({outputs}) {{ {START} {body} }}"
    return parse(text, initializers=CONSTANTS)


def feeds_of(mask, dtype="int64"):
    return {"ids": np.random.default_rng(0).integers(0, 50, mask.shape), "mask": mask.astype(dtype)}


def check(device, model, feeds, atol=2e-5, **options):
    """Compares with a plain run, in which outputs of rank 3 have tokens. Gives the steps."""
    plain = onnxfuse.Session(model, "cpu", **options).run(None, feeds)
    session = device.session(model, skip_padding="mask", **options)
    for _ in range(2):
        for actual, expected in zip(session.run(None, feeds), plain, strict=True):
            if expected.ndim == 3:
                assert not actual[feeds["mask"] == 0].any()
                expected = np.where(feeds["mask"][..., None] != 0, expected, 0)
            assert_close(actual, expected, atol=atol)
    return session.explain(feeds).steps


def check_work(device, model, feeds):
    packed, plain = (device.session(model, skip_padding=name) for name in ("mask", None))
    assert_only_real_tokens_are_multiplied(packed, plain, feeds, feeds["mask"])


MASKINGS = {
    "a selection": "masked = Where(keys, scores, lowest)",
    "a penalty": """wide = Unsqueeze(floats, middle)  hidden = Sub(unit, wide)
        added = Mul(hidden, penalty)  masked = Add(scores, added)""",
    "a causal mask": """column = Unsqueeze(counted, ones)  before = LessOrEqual(counted, column)
        seen = And(before, keys)  added = Where(seen, nought, lowest)
        masked = Add(scores, added)""",
    "a bias by distance": """column = Unsqueeze(counted, ones)  apart = Sub(counted, column)
        looked_up = Gather(by_distance, apart)  by_head = Transpose<perm=[2,0,1]>(looked_up)
        biased = Add(scores, by_head)  masked = Where(keys, biased, lowest)""",
    "a gather of the flat mask": """b = Gather(sizes, zero)  rows = Range(zero, b, one)
        starts = Mul(rows, n)  column = Unsqueeze(starts, ones)  at = Add(column, counted)
        flat_flags = Flatten<axis=2>(flags)  found = Gather(flat_flags, at)
        picked = Squeeze(found, twos)  seen = Unsqueeze(picked, middle)
        masked = Where(seen, scores, lowest)""",
    "a term from the queries": """gate = MatMul(x, w3)  by_head = Reshape(gate, heads)
        turned = Transpose<perm=[0,2,1,3]>(by_head)  last = Constant<value_ints=[3]>()
        size = ReduceMax(turned, last)  ramp = Cast<to=1>(counted)  wave = Sin(ramp)
        term = Mul(size, wave)  biased = Add(scores, term)  masked = Where(keys, biased, lowest)""",
}


@pytest.mark.parametrize("mask", MASKS)
def test_only_real_tokens_are_computed(device, mask):
    model, feeds = model_of(SELECTED), feeds_of(MASKS[mask])
    steps = check(device, model, feeds)
    assert (packed_attentions(steps), obstacles(steps)) == (1, [])
    check_work(device, model, feeds)


@pytest.mark.parametrize("masking", list(MASKINGS)[1:])
@pytest.mark.parametrize("mask", ["right", "holes"])
def test_attention_is_packed_however_it_is_masked(device, masking, mask):
    model, feeds = model_of(attention(MASKINGS[masking])), feeds_of(MASKS[mask])
    assert packed_attentions(check(device, model, feeds)) == 1
    check_work(device, model, feeds)


@pytest.mark.parametrize("masking", ["a selection", "a gather of the flat mask"])
@pytest.mark.parametrize("shape", [(2, 16), (1, 16), (16, 16), (4, 150)])
def test_static_sizes_may_coincide_with_others(masking, shape):
    body = attention(MASKINGS[masking]) + "kept = Mul(h, m)  y = ReduceSum<keepdims=0>(kept, ones)"
    model = model_of(body, "h, y", "{},{}".format(*shape))
    feeds = feeds_of(np.arange(shape[1]) < 3 + np.arange(shape[0])[:, None] % 5)
    assert packed_attentions(check(Device("cpu"), model, feeds)) == 1


def test_grouped_heads_and_halves_are_packed(device):
    body = """q = MatMul(x, w1)  wide = MatMul(x, w2)  k, v = Split<axis=2, num_outputs=2>(wide)
        square = Concat<axis=0>(ones, ones, ns, ones)  ns = Unsqueeze(n, zeros)
        seen = Expand(keys, square)
        a = Attention<q_num_heads=2, kv_num_heads=1, is_causal=1>(q, k, v, seen)
        h = MatMul(a, w3)"""
    short = np.arange(8) <= np.arange(48)[:, None] % 8
    for mask in (MASKS["right"], MASKS["left"], short):
        steps = check(device, model_of(body), feeds_of(mask), atol=0.05, precision="float16")
        assert packed_attentions(steps) == 1


@pytest.mark.parametrize(
    ("mask", "scale", "flag", "packed"),
    [
        ("right", 1, "Identity(mask)", 1),
        ("right", 1, "Equal(mask, one)", 1),
        ("right", 1, "Equal(mask, zero)", 0),
        ("right", 2, "Identity(mask)", 0),
        ("left", 1, "Identity(mask)", 0),
    ],
)
def test_a_count_stands_for_the_mask_only_if_tokens_come_first(device, mask, scale, flag, packed):
    masking = f"""flag = {flag}  each = Cast<to=7>(flag)  count = ReduceSum(each, ones)
        bound = Unsqueeze(count, middle)
        seen = Less(counted, bound)  masked = Where(seen, scores, lowest)"""
    steps = check(device, model_of(attention(masking)), feeds_of(scale * MASKS[mask]))
    assert packed_attentions(steps) == packed


POOLINGS = {
    "mean": """kept = Mul(h, m)  total = ReduceSum<keepdims=0>(kept, ones)
        count = ReduceSum<keepdims=0>(m, ones)  some = Max(count, unit)  y = Div(total, some)""",
    "maximum": """real = Cast<to=9>(m)  kept = Where(real, h, lowest)
        y = ReduceMax<keepdims=0>(kept, ones)""",
    "product": "row = Unsqueeze(floats, ones)  pooled = MatMul(row, h)  y = Squeeze(pooled, ones)",
    "first": "token = Gather<axis=1>(h, zero)  y = MatMul(token, w1)",
    "last": "y = Gather<axis=1>(h, minus_one)",
}


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooled_results_are_those_of_a_plain_run(device, pooling):
    model = model_of(SELECTED + POOLINGS[pooling], "y")
    for name, mask in MASKS.items():
        steps = check(device, model, feeds_of(mask), atol=1e-4)
        assert not obstacles(steps)
        if name == ("left" if pooling == "last" else "right"):
            assert packed_attentions(steps) == 1


TOKENWISE = {
    "flat rows": """rows = Reshape(x, flat)  out = Gemm<transB=1>(rows, w1, bias)
        shape = Shape(x)  h = Reshape(out, shape)""",
    "positions first": """turned = Transpose<perm=[1,0,2]>(x)  out = MatMul(turned, w1)
        h = Transpose<perm=[1,0,2]>(out)""",
    "channels first": """turned = Transpose<perm=[0,2,1]>(x)  left = MatMul(w1, turned)
        out = Conv(left, point)  h = Transpose<perm=[0,2,1]>(out)""",
    "rotation": """a, b = Split<axis=2, num_outputs=2>(x)  minus = Neg(b)
        turned = Concat<axis=2>(minus, a)  wave = Sin(own)  h = Mul(turned, wave)""",
    "choices": """k = Constant<value_ints=[4]>()  top, at = TopK(x, k)
        again = GatherElements<axis=2>(x, at)  two = Constant<value_int=2>()
        h = CumSum(again, two)""",
    "a number for each row": "count = ReduceSum(m, ones)  scaled = Mul(x, count)  h = Tanh(scaled)",
}


@pytest.mark.parametrize("body", TOKENWISE)
def test_any_step_that_treats_positions_alike_is_packed(device, body):
    model, feeds = model_of(TOKENWISE[body]), feeds_of(MASKS["holes"])
    assert not obstacles(check(device, model, feeds, atol=3e-4))
    check_work(device, model, feeds)


CONVOLVED = """turned = Transpose<perm=[0,2,1]>({})  mixed = Conv<pads=[1,1]>(turned, taps)
    back = Transpose<perm=[0,2,1]>(mixed)  h = MatMul(back, w1)"""
MIXING = {
    "a convolution": (CONVOLVED.format("x"), "Conv", "mixes"),
    "a mean of all": ("h = ReduceMean<keepdims=0>(x, ones)", "ReduceMean", "mixes"),
    "a running sum": ("h = CumSum(x, one)", "CumSum", "mixes"),
    "a token in the middle": ("h = Gather<axis=1>(x, five)", "", "mixes"),
    "attention to all": (attention("masked = Identity(scores)"), "Softmax", "hide"),
    "a mild penalty": (attention("masked = Where(keys, scores, mild)"), "Softmax", "hide"),
    "a mask on the queries": (
        attention("asks = Transpose<perm=[0,1,3,2]>(keys)  masked = Where(asks, scores, lowest)"),
        "Softmax",
        "hide",
    ),
}


@pytest.mark.parametrize("case", MIXING)
def test_a_step_that_reads_padding_gets_it_and_is_named(device, case):
    body, operator, reason = MIXING[case]
    steps = check(device, model_of(body), feeds_of(MASKS["right"]), atol=2e-4)
    (noted,) = (step for step in steps if obstacles([step]))
    assert reason in obstacles([noted])[0]
    assert operator in " ".join(noted.nodes)


def test_work_is_packed_on_both_sides_of_a_convolution_that_is_masked(device):
    model, feeds = model_of("kept = Mul(x, m)" + CONVOLVED.format("kept")), feeds_of(MASKS["holes"])
    assert len(obstacles(check(device, model, feeds))) == 1
    check_work(device, model, feeds)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float16", "float32"])
def test_a_mask_has_any_type_and_strides(dtype):
    model = model_of(SELECTED, shape="?,?", mask_type=type_name(dtype))
    feeds = feeds_of(MASKS["right"], dtype)
    feeds["mask"] = np.asfortranarray(feeds["mask"])
    assert packed_attentions(check(Device("cpu"), model, feeds)) == 1


@pytest.mark.parametrize(
    "mask", [np.ones((2, 9)), np.zeros((2, 9)), np.array([[1], [0]]), np.zeros((0, 9))], ids=str
)
def test_masks_with_nothing_to_skip_or_nothing_to_compute(device, mask):
    check(device, model_of(SELECTED), feeds_of(mask))


def test_outputs_of_a_later_stage_are_zero_at_padding(device):
    body = """top = ReduceMax<keepdims=0>(x)  any = Greater(top, lowest)
        h = If(any) <then_branch = t () => (a) { a = MatMul(x, w1) },
                     else_branch = e () => (b) { b = Neg(x) }>"""
    check(device, model_of(body, "float[b,n,16] h"), feeds_of(MASKS["holes"]))


def test_new_lengths_need_no_new_plan_and_the_reference_agrees():
    model = model_of(SELECTED + POOLINGS["first"], "h, y")
    session = pickle.loads(pickle.dumps(onnxfuse.Session(model, "cpu", skip_padding="mask")))
    reference = onnxfuse.Session(model, "reference", skip_padding="mask")
    session.warm({"b": 3, "n": 20})
    traces, skipped = session.stats()["traces"], session.stats()["skipped_tokens"]
    rng = np.random.default_rng(0)
    for rows, length in rng.integers(1, (5, 20), (12, 2)):
        feeds = feeds_of(np.arange(length) < rng.integers(1, length + 1, (rows, 1)))
        skipped += np.sum(feeds["mask"] == 0)
        for pair in zip(session.run(None, feeds), reference.run(None, feeds), strict=True):
            assert_close(*pair, atol=2e-5)
    assert (session.stats()["traces"], session.stats()["skipped_tokens"]) == (traces, skipped)


def test_bad_ids_at_padding_are_not_read_and_real_ones_are_refused(device):
    session, feeds = (
        device.session(model_of(SELECTED), skip_padding="mask"),
        feeds_of(MASKS["right"]),
    )
    feeds["ids"][1, -1] = 99
    assert np.isfinite(session.run(None, feeds)[0]).all()
    feeds["ids"][1, 0] = 99
    with pytest.raises(onnxfuse.InputError, match="index 99"):
        session.run(None, feeds)


def test_a_batcher_skips_the_padding_that_it_adds(device):
    session = device.session(model_of(SELECTED + POOLINGS["first"], "h, y"), skip_padding="mask")
    requests = [feeds_of(np.ones((1, length))) for length in [100, 3, 40, 7] * 50]
    with onnxfuse.Batcher(session, {"ids": 0, "mask": 0}) as batcher:
        futures = [batcher.submit(None, feeds) for feeds in requests]
    assert session.stats()["skipped_tokens"] > 0
    for feeds, future in zip(requests[-8:], futures[-8:], strict=True):
        for pair in zip(future.result(), session.run(None, feeds), strict=True):
            assert_close(*pair, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("masc", 'the model\'s inputs are "x", "past"'),
        ("x", r"float32\[n\]; name a mask of \[rows, positions\]"),
        ("", "give the name of a mask"),
        ("past", "cannot carry state"),
    ],
)
def test_a_wrong_mask_is_refused(name, message):
    model = parse(
        "g (float[n] x, float[1,4] past) => (float[1,4] present, y) {{ {} }}".format(
            "present = Neg(past)  y = Neg(x)"
        )
    )
    with pytest.raises(onnxfuse.InputError, match=message):
        onnxfuse.State(onnxfuse.Session(model, "cpu", skip_padding=name)).run(None, {"x": noise(2)})


def test_the_command_takes_the_option(tmp_path):
    onnx.save(model_of(SELECTED), tmp_path / "model.onnx")
    np.savez(tmp_path / "feeds.npz", **feeds_of(MASKS["right"]))
    arguments = [
        tmp_path / "model.onnx",
        "--input",
        tmp_path / "feeds.npz",
        "--skip-padding",
        "mask",
    ]
    assert ", packed" in json.dumps(json.loads(command("explain", *arguments, "--json")))


def test_the_plugin_takes_the_option_only_with_the_whole_model():
    model, feeds = model_of(SELECTED, "float[b,n,16] h"), feeds_of(MASKS["right"])
    foreign = model_of(SELECTED + "text = Cast<to=8>(h)", "string[b,n,16] text")
    with provider.registered():
        (actual,) = provider.open_session(model, skip_padding="mask").run(None, feeds)
        with pytest.raises(Exception, match="needs the whole model"):
            provider.open_session(foreign, is_whole=False, skip_padding="mask")
    expected = onnxfuse.Session(model, "cpu", skip_padding="mask").run(None, feeds)[0]
    assert_close(actual, expected, atol=2e-5)
