"""On the CPU, a depthwise convolution runs the pointwise one before it, a few lines at a time."""

import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, graph

WINDOWS = {
    "plain": (3, "pads=[1,1,1,1]"),
    "strided": (3, "pads=[0,0,1,1], strides=[2,2]"),
    "large": (5, "pads=[2,2,2,2]"),
    "dilated": (3, "pads=[2,0,1,3], dilations=[2,1], strides=[1,2]"),
    "sparse": (2, "strides=[3,1]"),
    "padded_beyond_its_reach": (3, "pads=[7,1,9,1]"),
}


def whole(shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


def block(window, activation="Relu", outputs="y"):
    size, attributes = WINDOWS[window]
    weights = {"e": whole((70, 6, 1, 1), 1), "b": whole(70, 2), "f": whole((70, 1, size, size), 3)}
    body = (
        f"c = Conv(x, e, b) r = {activation}(c) d = Conv<group=70, {attributes}>(r, f) y = Abs(d)"
    )
    return graph(body, {"x": whole((1, 6, 9, 9))}, outputs, **weights)


def resizable(model):
    for axis in (0, 2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"n{axis}"
    for output in model.graph.output:
        output.ClearField("type")
    return model


@pytest.mark.parametrize("activation", ["Relu", "Neg"])
@pytest.mark.parametrize("window", WINDOWS)
def test_bands_give_what_the_whole_image_does(window, activation):
    session = onnxfuse.Session(resizable(block(window, activation)), "cpu", threads=2)
    apart = onnxfuse.Session(resizable(block(window, activation, "y, r")), "cpu")
    for shape, is_in_bands in [
        ((3, 6, 67, 45), True),
        ((1, 6, 9, 11), False),
        ((0, 6, 9, 9), False),
    ]:
        feeds = {"x": whole(shape)}
        assert_close(session.run(None, feeds)[0], apart.run(None, feeds)[0], ulps=0)
        schedules = "".join(step.schedule for step in session.explain(feeds).steps)
        assert ("in bands" in schedules) == is_in_bands
        assert "then depthwise" in schedules or shape[0] == 0
        assert not any("then" in step.schedule for step in apart.explain(feeds).steps)


def test_the_bits_do_not_depend_on_the_threads():
    feeds = {"x": np.random.default_rng(0).normal(size=(1, 6, 101, 53)).astype("float32")}
    sessions = [onnxfuse.Session(resizable(block("plain")), "cpu", threads=n) for n in (1, 3, 16)]
    assert len({session.run(None, feeds)[0].tobytes() for session in sessions}) == 1
    banded = ["in bands" in str(session.explain(feeds)) for session in sessions]
    assert banded == [True, True, False]
