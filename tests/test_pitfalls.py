"""Small models on which inference engines are known to go wrong."""

import numpy as np
import pytest

from support.models import assert_close, exact, graph, i64, noise, parse

INF, NAN = np.inf, np.nan
ROWS, COLUMNS = i64(1), i64(0)


def f32(*values):
    return np.array(values, np.float32)


@pytest.fixture
def check(device):
    """Runs `body` on `feeds`, and compares the outputs with `expected`, in order."""

    def run(body, feeds, expected, ulps=0, atol=0.0, **options):
        model = graph(body, feeds, ", ".join(expected), **options)
        for y, wanted in zip(device.run(model, feeds), expected.values(), strict=True):
            assert_close(y, wanted, ulps, atol)

    return run


def test_extremes_are_nan_wherever_the_nan_lies(check):
    x = noise((38, 37))
    np.fill_diagonal(x, NAN)
    body = """a = ReduceMax<keepdims=0>(x, rows) b = ReduceMin<keepdims=0>(x, rows)
        c = ReduceMax<keepdims=0>(x, columns)"""
    check(body, {"x": x}, {"a": x.max(1), "b": x.min(1), "c": x.max(0)}, rows=ROWS, columns=COLUMNS)


def test_min_and_max_are_nan_if_either_operand_is(check):
    feeds = {"x": noise(19), "bound": f32(0.25), "bad": f32(NAN)}
    feeds["x"][::9] = NAN
    x = feeds["x"]
    expected = {"a": np.minimum(x, 0.25), "b": np.maximum(x, 0.25), "c": x * NAN}
    check("a = Min(x, bound) b = Max(bound, x) c = Max(x, bad)", feeds, expected)


def test_a_half_mean_survives_a_sum_and_a_count_past_65504(check):
    x = noise((1, 2, 300, 300), "float16") + np.float16(3)
    expected = {"y": exact(x).mean((2, 3), keepdims=True)}
    check("y = ReduceMean(x, axes)", {"x": x}, expected, ulps=1, axes=i64(2, 3))


def test_int64_reductions_keep_every_bit(check):
    big = 2**60
    feeds = {"x": i64(big + 1, -big, big + 6), "f": i64(3**13, -(3**12), 3**11)}
    expected = {"a": i64(big + 7), "b": i64(3 * big + 7), "c": i64(big + 6), "d": i64(-(3**36))}
    check("a = ReduceSum(x) b = ReduceL1(x) c = ReduceMax(x) d = ReduceProd(f)", feeds, expected)


def test_log_sum_exp_neither_overflows_nor_underflows(check):
    x = f32([310, 312, 309], [-420, -421, -419], [-500, 0, 500])
    expected = {"y": np.logaddexp.reduce(exact(x), 1, keepdims=True)}
    check("y = ReduceLogSumExp(x, rows)", {"x": x}, expected, ulps=4, rows=ROWS)


@pytest.mark.parametrize("axes", ["", ", none"])
def test_a_reduction_of_no_axes_keeps_its_other_steps(check, axes):
    x = f32([[-3, 0.5]], [[4, -1.5]])
    expected = {"SumSquare": x * x, "L1": abs(x), "L2": abs(x), "Sum": x, "Mean": x, "Prod": x}
    attributes = "<noop_with_empty_axes=1, keepdims=0>"
    body = " ".join(f"{name} = Reduce{name}{attributes}(x{axes})" for name in expected)
    body += f" log = ReduceLogSum{attributes}(L1{axes})"
    check(body, {"x": x}, expected | {"log": np.log(abs(exact(x)))}, ulps=4, none=i64())


@pytest.mark.parametrize("dynamic", [True, False])
def test_an_empty_axis_gives_the_identity(check, dynamic):
    body = """a = ReduceSum(x, rows) b = ReduceProd(x, rows) c = ReduceMax(x, rows)
        d = ReduceSum(x, last)"""
    expected = {name: f32([x], [x]) for name, x in zip("abcd", [0, 1, -INF, 0], strict=True)}
    check(body, {"x": noise((2, 0))}, expected, dynamic=dynamic, rows=ROWS, last=i64(-1))


def test_axes_fed_at_run_time_may_be_negative_and_unsorted(check):
    feeds = {"x": noise((2, 3, 4)), "axes": i64(-1, 0)}
    expected = {"y": exact(feeds["x"]).mean((0, 2), keepdims=True)}
    check("y = ReduceMean(x, axes)", feeds, expected, atol=1e-7)


def test_a_row_of_infinities_has_its_extremes_first(check):
    body = "a = ArgMax<axis=1, keepdims=0>(x) b = ArgMin<axis=1, keepdims=0>(x)"
    check(body, {"x": f32([-INF] * 45, [INF] * 45)}, {"a": i64(0, 0), "b": i64(0, 0)})


def test_ties_far_apart_go_by_position(check):
    x = noise(5003)
    x[[15, 16, 2047, 4096]], x[[31, 1024, 4999, 5002]] = 9, -9
    body = """a = ArgMax(x) b = ArgMax<select_last_index=1>(x)
        c = ArgMin(x) d = ArgMin<select_last_index=1>(x)"""
    check(body, {"x": x}, {"a": i64(15), "b": i64(4096), "c": i64(31), "d": i64(5002)})


def test_top_k_lists_equal_values_by_position(check):
    body = "a, b = TopK(x, k) c, d = TopK<largest=0>(x, k)"
    expected = {"b": i64(1, 4, 7, 0), "d": i64(2, 6, 0, 3), "c": np.int32([-2, -2, 4, 4])}
    check(body, {"x": np.int32([4, 9, -2, 4, 9, 4, -2, 9])}, expected, k=i64(4))


def test_variadic_operators_broadcast_constants(check):
    constants = {"s": np.float32(2), "row": f32(1, -4, 7), "column": f32([3], [-6])}
    stack = np.stack(np.broadcast_arrays(*constants.values()))
    body = "a = Sum(s, row, column) b = Mean(s, row, column) c = Min(s, row, column) d = Max(row)"
    expected = {"a": stack.sum(0), "b": stack.mean(0), "c": stack.min(0), "d": constants["row"]}
    check(body, {}, expected, ulps=1, **constants)


def test_round_takes_only_exact_halves_to_even(check):
    x = f32(0.5, 6.5, 7.5, -10.5, -11.5, 0.5 - 2**-25, 2**23 + 1, 3e30)
    check("y = Round(x)", {"x": x}, {"y": f32(0, 6, 8, -10, -12, 0, 2**23 + 1, 3e30)})


def test_sigmoid_and_softplus_keep_their_tails(check):
    x = f32(-70, -35, -19, -16.5, -13, -9, 0, 15, 92, 650, 1e30)
    expected = {"a": 1 / (1 + np.exp(-exact(x))), "b": np.logaddexp(0, exact(x))}
    check("a = Sigmoid(x) b = Softplus(x)", {"x": x}, expected, ulps=4)


def test_comparisons_with_nan_are_false(check):
    a, b = f32(NAN, 3, NAN, INF, -0.0).repeat(4), f32(3, NAN, NAN, 3, 0.0).repeat(4)
    body = """gt = Greater(a, b) ge = GreaterOrEqual(a, b) le = LessOrEqual(a, b) eq = Equal(a, b)
        lt = Less(a, b) nlt = Not(lt)"""
    expected = {"gt": a > b, "ge": a >= b, "le": a <= b, "eq": a == b, "nlt": ~(a < b)}
    check(body, {"a": a, "b": b}, expected)


def test_integer_division_truncates_and_modulo_follows_the_divisor(check):
    feeds = {"a": i64(-11, 11, -11, -1, 2**62 + 5, -(2**63)), "b": i64(5, -5, -5, 6, 2, -1)}
    expected = {
        "q": i64(-2, -2, 2, 0, 2**61 + 2, -(2**63)),
        "quarter": i64(-2, 2, -2, 0, 2**60 + 1, -(2**61)),
        "m": i64(4, -4, -1, 5, 1, 0),
    }
    check("q = Div(a, b) quarter = Div(a, four) m = Mod(a, b)", feeds, expected, four=i64(4))


def test_chains_of_casts_are_not_shortened(check):
    feeds = {"f": f32(0.375, 1 + 2**-15, 8193, -1e6), "d": np.array([1 + 2**-40, 2**30 + 1, 1e60])}
    body = """whole = Cast<to=6>(f) a = Cast<to=9>(whole) half = Cast<to=10>(f) b = Cast<to=1>(half)
        single = Cast<to=1>(d) c = Cast<to=11>(single)"""
    expected = {"a": np.arange(4) > 0, "b": f32(0.375, 1, 8192, -INF), "c": f32(1, 2**30, INF)}
    check(body, feeds, expected)


def test_means_that_broadcast_the_other_way_are_no_layer_norm(check):
    x = f32([1, 2, 6], [-4, 0, 1], [9, 5, 10])
    body = """m = ReduceMean<axes=[-1], keepdims=0>(x) c = Sub(x, m) q = Pow(c, two)
        v = ReduceMean<axes=[-1], keepdims=0>(q) s = Sqrt(v) y = Div(c, s)"""
    centred = exact(x) - exact(x).mean(-1)
    expected = {"y": centred / np.sqrt((centred**2).mean(-1))}
    check(body, {"x": x}, expected, ulps=4, opset=17, two=f32(2))


def test_layer_normalization_centres_before_it_squares(check):
    offsets = np.array([-3, 1, 0, 2, -1, 4, -2, -1])
    feeds = {"x": f32(offsets + 30_000, offsets - 250_000), "gain": np.ones(8, np.float32)}
    row = offsets / np.sqrt(offsets.var() + 1e-5)
    check("y = LayerNormalization(x, gain)", feeds, {"y": np.stack([row, row])}, ulps=4)


def test_zeros_from_a_pad_take_part_in_a_max_pool(check):
    body = "p = Pad(x, pads) y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p)"
    x = -np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4)
    expected = {"y": f32([[[0, 0, 0], [0, -6, 0], [0, 0, 0]]])}
    check(body, {"x": x}, expected, pads=i64(0, 0, 1, 1, 0, 0, 1, 1))


def test_softmax_flattens_before_opset_13(check):
    x = noise((2, 2, 5))
    raised = np.exp(exact(x))
    expected = {"y": raised / raised.sum((1, 2), keepdims=True)}
    check("y = Softmax(x)", {"x": x}, expected, ulps=8, opset=11)


def test_zeros_are_quantised_with_a_scale_of_one(check):
    expected = {"y": np.zeros(3, "u1"), "s": np.float32(1), "z": np.uint8(0)}
    check("y, s, z = DynamicQuantizeLinear(x)", {"x": f32(0, -0.0, 0)}, expected)


def test_a_real_signal_may_lack_its_last_axis(check):
    x = noise((2, 60))
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(exact(x), 20, 1)[:, ::5])
    expected = {"y": np.stack([spectra.real, spectra.imag], -1)}
    check('y = STFT(x, step, "", size)', {"x": x}, expected, atol=1e-5, step=5, size=20)


@pytest.mark.parametrize("is_given", [False, True])
def test_a_loop_body_may_declare_its_scalars_as_vectors(device, is_given):
    model = parse(f"""
        g (int64 n, bool c, float[3,2] x) => (y, flags) <float[1,2] zero = {{0, 0}}> {{
            y, flags = Loop(n, {"c" * is_given}, zero) <body = b
                (int64[1] i, bool[1] go, float[1,2] sum)
                => (bool[1] again, float[1,2] more, bool[1] flag) {{
                    again = Identity(go)  flag = Identity(go)
                    row = Gather(x, i)  more = Add(sum, row) }}> }}""")
    x = noise((3, 2))
    y, flags = device.run(model, {"n": np.array(3), "c": np.array(True), "x": x})
    assert_close(y, exact(x).sum(0, keepdims=True))
    assert_close(flags, np.ones((3, 1), bool))


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("window", [1, 2])
@pytest.mark.parametrize("source", ["constant", "outside a loop"])
def test_precision_leaves_integer_convolutions_exact(device, precision, window, source):
    x, w = np.full((1, 4, 3, 3), 201, "u1"), np.full((1, 4, window, window), 201, "u1")
    if source == "constant":
        feeds = {"w": w}
        model = graph("y = ConvInteger(x, w)", feeds, x=x)
    else:
        feeds = {"x": x, "w": w}
        body = """last, y = Loop(n, "", w) <body = b (int64 i, bool c, v) => (d, u, r) {
            d = Identity(c)  u = Identity(v)  r = ConvInteger(x, v) }>"""
        model = graph(body, feeds, n=2)
    (y,) = device.session(model, precision=precision).run(None, feeds)
    assert set(y.ravel()) == {4 * window**2 * 201**2}


def test_an_input_and_a_constant_may_be_outputs(check):
    x = f32(1.25, -6)
    body = "fixed = Constant<value=float[2] {8, 9}>() copy = Identity(x) negated = Neg(x)"
    check(body, {"x": x}, {"fixed": f32(8, 9), "x": x, "copy": x, "negated": -x})


def test_an_initializer_that_is_an_input_is_only_a_default(device):
    model = parse("""g (float[2] x, float[2] fed, float[2] unfed) => (y)
        <float[2] fed = {1, 1}, float[2] unfed = {100, 200}>
        { s = Add(fed, unfed) y = Mul(x, s) }""")
    session = device.session(model)
    for more, expected in [({}, f32(202, 603)), ({"fed": f32(5, -5)}, f32(210, 585))] * 2:
        assert_close(session.run(None, {"x": f32(2, 3)} | more)[0], expected, ulps=0)
