"""Each mistake gets a message that names its cause, and the session stays usable."""

import re

import numpy as np
import pytest

import onnxfuse
from support.devices import HAS_GPU
from support.models import graph, i64, noise, parse

X = {"x": noise((8, 3))}


def raises(kind, text):
    return pytest.raises(kind, match=re.escape(text))


def test_an_axis_out_of_range(device):
    model = graph("y = ReduceMax(x, axes)", X, axes=i64(5))
    model.graph.node[0].name = "pool"
    with pytest.raises(onnxfuse.InputError) as error:
        device.session(model).run(None, X)
    assert str(error.value) == (
        'node "pool" (ReduceMax): axis 5 is out of range for input "x", float32[8,3]; '
        "use an axis from -2 to 1"
    )


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, 'input "x" is missing; feed it a float32[8,3]'),
        ({"X": X["x"]}, 'no input "X"; its inputs are "x"'),
        ({"x": noise((8, 3), "float64")}, "is float64[8,3], but the model takes float32[8,3]"),
        ({"x": noise(24)}, "give it rank 2, not 1"),
        ({"x": noise((8, 4))}, "the sizes that the model fixes"),
        ({"x": "text"}, "is a str"),
        ({"x": np.array(["text"])}, "not a number or bool"),
        ([X["x"]], "must be a dict"),
    ],
)
def test_bad_feeds(feeds, message):
    session = onnxfuse.Session(graph("y = Neg(x)", X))
    with raises(onnxfuse.InputError, message):
        session.run(None, feeds)
    np.testing.assert_array_equal(session.run(["y"], X)[0], -X["x"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, w)", "shapes [8,3] and [4] do not broadcast"),
        ("y = MatMul(x, x)", "cannot multiply matrices [8,3] and [8,3]"),
        ("y = Reshape(x, five)", "the numbers of elements differ"),
        ("y = Gather<axis=1>(x, five)", "index 5 is out of range"),
        ("e = Slice(x, five, five) y = ArgMax(e)", "is empty"),
        ("y = LayerNormalization(x, w)", "does not broadcast"),
    ],
)
def test_operands_that_do_not_fit(body, message):
    with raises(onnxfuse.InputError, message):
        onnxfuse.Session(graph(body, X, w=noise(4), five=i64(5))).run(None, X)


def test_an_index_out_of_range_in_the_data(device):
    session = device.session(graph("y = Gather(x, i)", X | {"i": i64(0, 0)}))
    for _ in range(3):
        with raises(onnxfuse.InputError, 'node "y" (Gather): index 8 is out of range'):
            session.run(None, X | {"i": i64(1, 8)})
        np.testing.assert_array_equal(session.run(None, X | {"i": i64(1, -8)})[0], X["x"][[1, 0]])


def test_every_problem_is_listed_at_load():
    body = (
        "a = Frobnicate(x) b = Less(c, c) d = Softmax<colour=1>(x) e = Add(x, c) y = Neg(nowhere)"
    )
    with pytest.raises(onnxfuse.UnsupportedError) as error:
        onnxfuse.Session(graph(body, X | {"c": noise(2, bool)}))
    for part in [
        "Frobnicate",
        'input "c" is bool',
        'attribute "colour" is unknown',
        '"nowhere" is not',
    ]:
        assert part in str(error.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "already defined"),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Softmax<axis=1.5>(x)", "must be of kind int"),
    ],
)
def test_invalid_graphs(body, message):
    with raises(onnxfuse.ModelError, message):
        onnxfuse.Session(graph(body, X))


def test_a_size_past_the_limit(device):
    session = device.session(parse("g (int64[2] s) => (y) { y = ConstantOfShape(s) }"))
    with raises(onnxfuse.InputError, "limit"):
        session.run(None, {"s": i64(1 << 25, 1 << 25)})
    assert session.run(None, {"s": i64(2, 3)})[0].shape == (2, 3)


def test_cuda_never_falls_back_to_the_cpu():
    with pytest.raises(onnxfuse.DeviceError):
        onnxfuse.Session(graph("y = Neg(x)", X), "cuda:99" if HAS_GPU else "cuda")
    with raises(onnxfuse.InputError, 'unknown device "gpu"'):
        onnxfuse.Session(graph("y = Neg(x)", X), "gpu")


def problems_of(model):
    with pytest.raises(onnxfuse.ModelError) as raised:
        onnxfuse.Session(model, "cpu")
    return [line.strip() for line in str(raised.value).splitlines()]


def test_problems_are_grouped_by_cause():
    feeds = {"v0": noise(3), "w0": noise(3, "int32"), "w1": noise(3, "int32")}
    body = " ".join(f"v{i + 1} = local.Mystery(v{i})" for i in range(36))
    heading, missing, mistyped = problems_of(graph(f"{body} a = Exp(w0) b = Exp(w1)", feeds, "v36"))
    assert heading == "the model has 2 problems:"
    assert missing.startswith('36 times, as in node "v1" (local.Mystery): ')
    assert mistyped.startswith('2 times, as in node "a" (Exp): input "w0" is int32')


def test_an_opset_that_is_too_new_is_one_problem():
    (problem,) = problems_of(
        graph("a = Neg(x) b = Exp(a) y = Add(a, b)", {"x": noise(3)}, opset=99)
    )
    assert problem.startswith("3 times")


@pytest.mark.parametrize(
    "text",
    [
        "g (string[2] x) => (string[2] y) { y = StringNormalizer(x) }",
        """g (float[2] x, float s) => (int8[2] y) {
            z = local.Mystery(x)  y = QuantizeLinear(x, s, z) }""",
    ],
)
def test_the_consequences_of_a_problem_are_left_out(text):
    (problem,) = problems_of(parse(text))
    assert "onnxfuse does not run" in problem


@pytest.mark.parametrize("operator", ["Cast", "BitCast"])
def test_a_cast_to_the_undefined_type_is_refused(operator):
    model = parse(f"g (float[2] x) => (y) {{ c = {operator}<to=0>(x) y = Identity(c) }}", 26)
    with pytest.raises(onnxfuse.ModelError, match="nothing says what type its output has"):
        onnxfuse.Session(model, "cpu")
