"""Layers whose activations are quantised as the model runs, and what a GPU fuses of them."""

import numpy as np
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import assert_close, graph, noise


def layer(name, depth, columns, seed):
    """On the codes `a`, with the scale `s` and the zero point `p`."""
    body = f"""{name}_i = MatMulInteger(a, {name}_w, p) {name}_c = Cast<to=1>({name}_i)
        {name}_s = Mul(s, {name}_t) {name}_m = Mul({name}_c, {name}_s)
        {name} = Add({name}_b, {name}_m) """
    return body, {
        f"{name}_w": noise((depth, columns), "int8", seed),
        f"{name}_t": abs(noise(columns if seed % 2 else (), seed=seed)) / 64,
        f"{name}_b": noise(columns, seed=seed),
    }


def plan_on_gpu(model, feeds):
    (plan,) = onnxfuse.Session(model, "cpu").explain_ir(feeds, "sm_90", after="plan")
    return plan.text


@pytest.mark.parametrize("shape", [(1, 1, 96), (3, 7, 96), (5, 300, 96), (2, 9, 37)])
@pytest.mark.parametrize("seeds", [(1, 3, 5), (2, 4, 6), (1, 2, 3)])
def test_layers_that_share_their_codes_are_one_product(device, shape, seeds):
    feeds = {"x": noise(shape)}
    body, weights = "a, s, p = DynamicQuantizeLinear(x) ", {}
    for name, columns, seed in zip("qkv", (80, 24, 40), seeds, strict=True):
        text, own = layer(name, shape[-1], columns, seed)
        body, weights = body + text, weights | own
    model = graph(body + "y = Relu(v)", feeds, "q, k, y", **weights)
    if HAS_NVRTC:
        assert plan_on_gpu(model, feeds).count("matmul<") == 1
    expected = onnxfuse.Session(model, "reference").run(None, feeds)
    for ours, theirs in zip(device.run(model, feeds), expected, strict=True):
        assert_close(ours, theirs, atol=1e-6 * abs(theirs).max())


def requantised(feeds, then, outputs):
    weights = {"w": noise((64, 70), "int8"), "b": noise(70)}
    body = f"i = MatMulInteger(x, w) c = Cast<to=1>(i) m = Mul(c, b) h = Add(m, shift) {then}"
    return graph(body, feeds, outputs, dynamic=True, **weights)


def bytes_and_shift(rows, shift):
    return {"x": noise((rows, 64), "uint8"), "shift": np.full((rows, 1), shift, "float32")}


def test_a_product_finds_the_range_of_its_results(device):
    feeds = bytes_and_shift(300, 0)
    model = requantised(feeds, "r = Abs(h) y, s, p = DynamicQuantizeLinear(r)", "y, s, p")
    if HAS_NVRTC:
        plan = plan_on_gpu(model, feeds)
        assert "as its Min" in plan
        assert "= reduce" not in plan
    session, reference = device.session(model), onnxfuse.Session(model, "reference")
    # A narrower range follows a wider, so that one left over would show.
    for rows, shift in [(300, 1e7), (300, 0), (300, 0), (2, -5), (4099, 3), (0, 0)]:
        feeds = bytes_and_shift(rows, shift)
        for ours, theirs in zip(session.run(None, feeds), reference.run(None, feeds), strict=True):
            assert_close(ours, theirs, ulps=0)


@pytest.mark.parametrize("shift", [0, 1e7, -1e7, np.inf, -np.inf, np.nan])
def test_the_extremes_of_a_product_of_either_sign(device, shift):
    feeds = bytes_and_shift(131, shift if np.isfinite(shift) else 0)
    feeds["shift"][77] = shift
    then = "least = ReduceMin(h) most = ReduceMax(h)"
    h, least, most = device.run(requantised(feeds, then, "h, least, most"), feeds)
    np.testing.assert_array_equal([least.item(), most.item()], [h.min(), h.max()])
    if HAS_NVRTC:
        assert "as its Max" in plan_on_gpu(requantised(feeds, then, "h, least, most"), feeds)
