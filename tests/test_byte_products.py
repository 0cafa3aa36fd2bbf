"""Products and convolutions of bytes, however they are spelt, are exact and run on the bytes."""

import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, exact, graph, noise

BYTE_ROWS = {
    row.name
    for row in onnxfuse.implementations()
    if row.device == "cpu" and row.name.endswith(("_bytes", "_byte_images"))
}

# The image, the filters and the attributes.
CONVOLUTIONS = {
    "padded": ((2, 20, 9, 11), (19, 20, 3, 3), {"pads": [1, 2, 1, 0]}),
    "three_channels": ((1, 3, 17, 15), (8, 3, 7, 5), {"pads": [3, 2, 3, 2], "strides": [2, 2]}),
    "odd_groups": ((1, 15, 12), (9, 5, 3), {"group": 3, "pads": [2, 2], "dilations": [2]}),
    "one_tap": ((2, 33, 5, 4), (70, 33, 1, 1), {}),
    "one_padded_tap": ((1, 6, 3, 3), (12, 6, 1, 1), {"pads": [1, 0, 0, 1]}),
    "depthwise": ((1, 10, 6, 7), (10, 1, 3, 3), {"group": 10, "pads": [1, 1, 1, 1]}),
    "wide_depthwise": (
        (2, 37, 9, 23),
        (37, 1, 5, 5),
        {"group": 37, "pads": [2, 2, 1, 0], "strides": [1, 2]},
    ),
}


def spelt(attributes):
    listed = ", ".join(f"{name}={value}" for name, value in attributes.items())
    return f"<{listed}>" if listed else ""


def convolve(image, filters, attributes):
    """In float64, which holds every sum exactly."""
    feeds = {"x": image.astype(np.float64), "w": filters.astype(np.float64)}
    model = graph(f"y = Conv{spelt(attributes)}(x, w)", feeds)
    return onnxfuse.Session(model, "reference").run(None, feeds)[0]


def by_filter(values, filters):
    return np.reshape(values, (-1, *[1] * (filters.ndim - 1)))


def runs_on_bytes(session, feeds):
    return any(BYTE_ROWS & set(step.implementations) for step in session.explain(feeds).steps)


@pytest.mark.parametrize(("left", "right"), [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_integer_convolution(device, name, left, right):
    image, filters, attributes = CONVOLUTIONS[name]
    x, p = noise(image, left), noise((), left, 1)
    w, q = noise(filters, right, 2), noise(filters[0], right, 3)
    expected = convolve(x.astype(int) - p, w.astype(int) - by_filter(q, w), attributes)
    feeds = {"x": x, "p": p}
    model = graph(f"y = ConvInteger{spelt(attributes)}(x, w, p, q)", feeds, w=w, q=q)
    assert_close(device.run(model, feeds)[0], expected.astype(np.int32))
    assert runs_on_bytes(device.session(model), feeds) == (device.name == "cpu")


def test_extreme_bytes_in_a_convolution(device):
    feeds = {"x": np.full((1, 130, 5, 5), 255, "uint8")}
    w = np.tile(np.array([-128, 127], "int8").reshape(2, 1, 1, 1), (9, 130, 3, 3))
    (y,) = device.run(graph("y = ConvInteger(x, w)", feeds, w=w), feeds)
    assert_close(y, convolve(feeds["x"], w, {}).astype(np.int32))


@pytest.mark.parametrize(("taps", "is_on_bytes"), [(512, True), (1031, False)])
def test_extreme_bytes_in_a_long_depthwise_filter(taps, is_on_bytes):
    feeds = {"x": np.full((1, 18, taps + 9), 255, "uint8")}
    w = np.tile(np.array([-128, 127], "int8").reshape(2, 1, 1), (9, 1, taps))
    session = onnxfuse.Session(graph("y = ConvInteger<group=18>(x, w)", feeds, w=w), "cpu")
    expected = convolve(feeds["x"], w, {"group": 18}).astype(np.int32)
    assert_close(session.run(None, feeds)[0], expected)
    rows = {row for step in session.explain(feeds).steps for row in step.implementations}
    assert ("depthwise_bytes" in rows) == is_on_bytes


PICKS = {
    "pool": "m = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(d)",
    "concatenation": "t = Transpose<perm=[0,1,3,2]>(d) m = Concat<axis=1>(d, t)",
    "padding": "m = Pad(d, pads)",
    "rectifier": "m = Relu(d)",
}


@pytest.mark.parametrize("stored", ["uint8", "int8"])
@pytest.mark.parametrize(("scale", "keeps_bytes"), [(0.37, True), (0.5, False)])
@pytest.mark.parametrize("name", PICKS)
def test_what_only_picks_moves_the_codes(device, name, scale, keeps_bytes, stored):
    feeds = {"x": noise((2, 5, 9, 9), stored)}
    body = f"d = DequantizeLinear(x, s, p) {PICKS[name]} y = QuantizeLinear(m, second, p)"
    constants = {"s": np.float32(0.37), "second": np.float32(scale), "p": np.array(11, stored)}
    model = graph(body, feeds, pads=np.array([0, 0, 1, 2, 0, 0, 2, 1]), **constants)
    (expected,) = onnxfuse.Session(model, "reference").run(None, feeds)
    assert_close(device.run(model, feeds)[0], expected)
    (listing,) = device.session(model).explain_ir(feeds, after="keep_bytes")
    assert ("Round" not in listing.text) == keeps_bytes


@pytest.mark.parametrize("stored", ["uint8", "int8"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_dequantised_convolution(device, name, stored):
    image, filters, attributes = CONVOLUTIONS[name]
    feeds = {"x": noise(image, stored)}
    w, p = noise(filters, "int8", 2), noise((), stored, 1)
    s, t = np.float32(0.02), abs(noise(filters[0], seed=3)) / 100
    body = f"""a = DequantizeLinear(x, s, p) b = DequantizeLinear<axis=0>(w, t, q)
        y = Conv{spelt(attributes)}(a, b)"""
    model = graph(body, feeds, w=w, p=p, s=s, t=t, q=np.zeros(filters[0], "int8"))
    expected = convolve((feeds["x"] - float(p)) * exact(s), w * by_filter(exact(t), w), attributes)
    assert_close(device.run(model, feeds)[0], expected, atol=1e-6 * abs(expected).max())
    # A single tap is a matmul, which then has padded floats for its rows.
    is_on_bytes = device.name == "cpu" and name != "one_padded_tap"
    assert runs_on_bytes(device.session(model), feeds) == is_on_bytes


@pytest.mark.parametrize(("axis", "is_on_bytes"), [(1, True), (0, False)])
def test_dequantised_matmul_needs_scales_that_hold_along_the_depth(device, axis, is_on_bytes):
    feeds, w = {"x": noise((2, 7, 101), "uint8")}, noise((101, 77), "uint8", 1)
    t, q = noise(w.shape[axis], seed=2), noise(w.shape[axis], "uint8", 3)
    body = (
        f"a = DequantizeLinear(x, s, p) b = DequantizeLinear<axis={axis}>(w, t, q) y = MatMul(a, b)"
    )
    model = graph(body, feeds, w=w, t=t, q=q, s=np.float32(0.5), p=np.uint8(9))
    zeros, scales = (np.expand_dims(each.astype(np.float64), 1 - axis) for each in (q, t))
    expected = (feeds["x"] - 9.0) * 0.5 @ ((w - zeros) * scales)
    assert_close(device.run(model, feeds)[0], expected, atol=1e-6 * abs(expected).max())
    assert runs_on_bytes(device.session(model), feeds) == (device.name == "cpu" and is_on_bytes)


def test_activations_stay_bytes_between_layers():
    feeds = {"x": noise((1, 32, 40, 40), "uint8")}
    body = """a = DequantizeLinear(x, s, p) b = DequantizeLinear(w, s)
        c = Conv<pads=[1,1,1,1]>(a, b) r = Relu(c) m = QuantizeLinear(r, wide, p)
        d = DequantizeLinear(m, wide, p) e = Conv<pads=[1,1,1,1]>(d, b) f = Add(e, d)
        y = QuantizeLinear(f, wide, p)"""
    constants = {"s": np.float32(2**-6), "wide": np.float32(2), "p": np.uint8(100)}
    model = graph(body, feeds, w=noise((32, 32, 3, 3), "int8"), **constants)
    session = onnxfuse.Session(model, "cpu")
    # With powers of two for scales, the floats are exact as well.
    assert_close(
        session.run(None, feeds)[0], onnxfuse.Session(model, "reference").run(None, feeds)[0]
    )
    (stage,) = session.explain(feeds).stages
    assert stage.arena_bytes < 3 * feeds["x"].nbytes


def divisions_in(session, feeds):
    (plan,) = session.explain_ir(feeds, after="plan")
    return plan.text.count("= Div ") + plan.text.count("= Round ")


@pytest.mark.parametrize("scale", [0.02, 0.25, 3.0, 1e-30, 1e-42, 1e30])
@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 128), ("int8", -3)])
def test_quantising_rounds_as_a_division_does(device, scale, dtype, zero):
    scale = np.float32(scale)
    halves = ((np.arange(-300, 300) + 0.5) * scale).astype(np.float32)
    extremes = np.float32([0, -0.0, 3e38, -3e38, np.inf, -np.inf, 1e-45])
    x = np.concatenate([halves, *(np.nextafter(halves, to) for to in extremes[4:6]), extremes])
    feeds = {"x": x, "scale": np.array(scale)}
    model = graph("y = QuantizeLinear(x, scale, zero)", feeds, zero=np.array(zero, dtype))
    with np.errstate(over="ignore"):
        expected = (np.rint(x / scale) + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    session = device.session(model)
    np.testing.assert_array_equal(session.run(None, feeds)[0], expected.astype(dtype))
    assert "Round" not in session.explain_ir(feeds, after="shorten_quantization")[0].text


def test_requantising_a_product_divides_nothing(device):
    feeds = {"x": noise((37, 64), "uint8")}
    constants = {
        "w": noise((64, 48), "int8", 1),
        "b": noise((48,), seed=2),
        "small": np.float32(0.01),
        "large": np.float32(0.07),
        "middle": np.uint8(128),
        "zero": np.int8(0),
    }
    model = graph(
        """a = DequantizeLinear(x, small, middle) f = DequantizeLinear(w, small, zero)
        p = MatMul(a, f) s = Add(p, b) r = Relu(s) y = QuantizeLinear(r, large, middle)""",
        feeds,
        **constants,
    )
    session = device.session(model)
    (expected,) = onnxfuse.Session(model, "reference").run(None, feeds)
    differences = session.run(None, feeds)[0].astype(int) - expected
    assert abs(differences).max() <= 1
    assert np.count_nonzero(differences) <= 2
    assert [step.kind for step in session.explain(feeds).steps][-1] == "matmul"
    assert divisions_in(session, feeds) == 0


def dequantised(body, x, **more):
    feeds = {"x": x}
    constants = {"w": noise((128, 96), "int8"), "s": np.float32(0.5), "each": abs(noise(128))}
    return graph(body, feeds, **constants, **more), feeds


BYTES, FLOATS = noise((40, 128), "uint8"), noise((40, 128))
PRODUCT = "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)"

# With what the CPU multiplies, and the reason that it gives.
EXPLAINED = {
    "bytes": (dequantised(PRODUCT, BYTES), "uint8 x int8", None),
    "weights alone": (
        dequantised("b = DequantizeLinear(w, s) y = MatMul(x, b)", FLOATS),
        "float32 x 8-bit codes",
        None,
    ),
    "scales along the depth": (
        dequantised(PRODUCT.replace("(x, s)", "(x, each)"), BYTES),
        "float32 x 8-bit codes",
        "one scale and zero point along the depth",
    ),
    "no constant": (
        dequantised("a = DequantizeLinear(x, s) t = Transpose(a) y = MatMul(a, t)", BYTES),
        "float32 x float32",
        "its right operand is no constant",
    ),
    "filters alone": (
        dequantised(
            "b = DequantizeLinear(f, s) y = Conv(x, b)",
            noise((1, 64, 9)),
            f=noise((96, 64, 3), "int8"),
        ),
        "float32 x float32",
        "its weights are dequantised first",
    ),
}


@pytest.mark.parametrize("name", EXPLAINED)
def test_explain_gives_the_types_of_a_product_and_why_they_are_floats(name):
    (model, feeds), factors, reason = EXPLAINED[name]
    explanation = onnxfuse.Session(model, "cpu").explain(feeds)
    (step,) = [step for step in explanation.steps if step.factors]
    # Arm's dot products take signed rows.
    assert step.factors.removeprefix("u") == factors.removeprefix("u")
    assert f"({step.factors})" in str(explanation)
    assert [reason in note for note in step.notes] == [True] * (reason is not None)


def test_explain_tells_of_bytes_that_no_kernel_takes(monkeypatch):
    monkeypatch.setenv("ONNXFUSE_IMPLEMENTATIONS", "byte_images_as_floats")
    filters = noise((8, 40, 3), "int8")
    model, feeds = dequantised("y = ConvInteger(x, f)", BYTES[None], f=filters)
    assert "no kernel for such codes" in str(onnxfuse.Session(model, "cpu").explain(feeds))
