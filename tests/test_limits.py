"""Past a limit the refusal is quick and cheap; below it, size is no obstacle."""

import resource

import numpy as np
import onnx
import pytest

import onnxfuse
from support.models import assert_close, graph, i64, noise, parse
from support.programs import command

X = {"x": noise(3)}


def calls(depth, fan_out):
    """Functions, each of which calls the next `fan_out` times."""
    header = '<domain: "local", opset_import: ["" : 23, "local" : 1]>'
    text = (
        f"g (float[3] x) => (y) {{ y = local.F0(x) }} {header} F{depth} (v) => (w) {{ w = Neg(v) }}"
    )
    for level in range(depth):
        body = " ".join(f"v{i + 1} = local.F{level + 1}(v{i})" for i in range(fan_out))
        text += f" {header} F{level} (v0) => (v{fan_out}) {{ {body} }}"
    return parse(text)


def with_weight_of_shape(*sizes):
    model = graph("y = Add(x, w)", X, w=noise(3))
    model.graph.initializer[0].dims[:] = sizes
    return model


REFUSED = {
    "rank": (graph("y = Unsqueeze(x, a)", X, a=np.arange(32)), 5, "past the limit of 32"),
    "nesting": (calls(40, 1), 4, "nested past the limit of 32"),
    "nodes": (calls(30, 2), 4, "more nodes than the limit"),
    "elements": (graph("y = Expand(x, s)", X, s=i64(1 << 39, 3)), 5, "limit"),
    "positions": (
        graph("a = Expand(x, s) y = ReduceSum(a)", X, s=i64(1 << 25, 1 << 25, 3)),
        5,
        "limit",
    ),
    "sequence": (
        graph("a = Expand(x, s) y = SplitToSequence(a)", X, s=i64(1 << 30, 3)),
        5,
        "limit of 100000",
    ),
    "insertion": (
        graph(
            "a = Expand(x, s) b = SplitToSequence(a) y = SequenceInsert(b, x)", X, s=i64(100_000, 3)
        ),
        5,
        "100001 tensors is past the limit",
    ),
    "memory": (graph("y = Expand(x, s)", X, s=i64(1 << 32, 3)), 6, "cannot allocate"),
    "overflow": (with_weight_of_shape(1 << 32, 1 << 32), 3, "limit"),
    "short data": (with_weight_of_shape(1 << 35), 3, "bytes of data, but has 12"),
    "negative size": (with_weight_of_shape(-3), 3, 'initializer "w"'),
}


def cap_memory_and_time():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_under_a_cap(tmp_path, name):
    model, code, message = REFUSED[name]
    onnx.save(model, tmp_path / "m.onnx")
    arguments = ["run", tmp_path / "m.onnx", "--device", "cpu", "--threads", 1]
    assert message in command(*arguments, code=code, preexec_fn=cap_memory_and_time)


def test_a_sequence_that_is_fed_or_grown_in_a_loop_has_its_limit():
    session = onnxfuse.Session(
        parse("""g (seq(float[3]) s, float[3] x) => (y) <int64 n = {5}> {
        y = Loop(n, "", s) <body = b (int64 i, bool c, v) => (d, w) {
            d = Identity(c)  w = SequenceInsert(v, x) }> }"""),
        "cpu",
    )
    for count, message in [(99_996, "SequenceInsert"), (100_001, 'input "s"')]:
        with pytest.raises(onnxfuse.InputError, match=f"{message}.* past the limit of 100000"):
            session.run(None, X | {"s": [X["x"]] * count})


def test_the_deepest_nesting():
    assert_close(onnxfuse.Session(calls(30, 1)).run(None, X)[0], -X["x"], ulps=0)


def test_a_deep_chain():
    body = " ".join(f"v{i + 1} = Add(v{i}, one)" for i in range(30_000))
    feeds = {"v0": i64(1, 2)}
    model = graph(body, feeds, "v30000", one=i64(1))
    assert onnxfuse.Session(model).run(None, feeds)[0].tolist() == [30_001, 30_002]


def test_thousands_of_inputs():
    feeds = {f"x{i}": np.full(2, i % 100, np.float32) for i in range(5000)}
    names = ", ".join(feeds)
    model = graph(f"y = Sum({names}) z = Concat<axis=0>({names})", feeds, "y, z")
    total, joined = onnxfuse.Session(model).run(None, feeds)
    assert_close(total, sum(feeds.values()), ulps=0)
    assert_close(joined, np.concatenate(list(feeds.values())), ulps=0)
