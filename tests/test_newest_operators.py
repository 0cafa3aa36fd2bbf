"""Opsets 28 and 29, where the standard's own cases are static or few."""

import pickle

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import onnxfuse
from support.models import FLOATS, INTEGERS, assert_close, exact, graph, noise

(PACKED,) = (row for row in onnxfuse.operators() if row.name == "DequantizePacked")
FORMATS = PACKED.attributes.split("!")[0].removeprefix("format:").split("|")


def newest(body, feeds, outputs="y", **weights):
    return graph(body, feeds, outputs, opset=29, dynamic=True, **weights)


@pytest.mark.parametrize("name", FORMATS)
def test_random_blocks_of_each_gguf_format(device, name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    feeds = {"x": noise(60 * size, "uint8")}
    model = newest(f'y = DequantizePacked<format="{name}", shape=[20,{3 * elements}]>(x)', feeds)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(device.run(model, feeds)[0], expected, strict=True)


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize(("radix", "group"), [(2, 1), (8, 1), (16, 1), (3, 5), (5, 27), (256, 7)])
def test_packing_at_any_length(device, word, radix, group):
    attributes = f"axis=0, radix={radix}, group_size={group}"
    body = f"""p = Pack<{attributes}, output_type={word}>(x) s = Shape(x) n = Gather(s, zero)
        y = Unpack<{attributes}>(p, n)"""
    model = newest(body, {"x": noise((1, 1), "uint8")}, "p, y", zero=np.int64(0))
    session = device.session(model)
    for length in [0, 1, 29, 64]:
        x = (noise((length, 3), "uint16") % radix).astype("uint8")
        packed, y = session.run(None, {"x": x})
        assert_close(packed, ReferenceEvaluator(model).run(["p"], {"x": x})[0])
        assert_close(y, x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_running_log_sums_neither_overflow_nor_vanish(device, dtype):
    x = (noise((4, 700)) + np.linspace(-2000, 2000, 700)).astype(dtype)
    x[1, :5], x[2, 300], x[3, 400] = -np.inf, np.inf, np.nan
    (y,) = device.run(newest("y = LogCumSumExp<axis=1>(x)", {"x": x}), {"x": x})
    with np.errstate(invalid="ignore"):
        assert_close(y, np.logaddexp.accumulate(exact(x), 1), ulps=8, atol=1e-6)


@pytest.mark.parametrize("dtype", [each for each in INTEGERS if each.kind == "i"], ids=str)
def test_signed_shifts(device, dtype):
    feeds = {"x": noise((50, 1), dtype), "by": np.arange(-2, 70).astype(dtype)}
    body = 'l = BitShift<direction="LEFT">(x, by) r = BitShift<direction="RIGHT">(x, by)'
    left, right = device.run(newest(body, feeds, "l, r"), feeds)
    assert_close(left, feeds["x"] << feeds["by"])
    assert_close(right, feeds["x"] >> feeds["by"])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_a_scattered_mean_of_integers_neither_overflows_nor_truncates(device, dtype):
    feeds = {
        "x": noise(5, dtype),
        "at": noise(40, "uint8").astype("int32") % 4,
        "more": noise(40, dtype, 1),
    }
    (y,) = device.run(newest('y = ScatterElements<reduction="mean">(x, at, more)', feeds), feeds)
    groups = [
        [own, *feeds["more"][feeds["at"] == i].tolist()]
        for i, own in enumerate(feeds["x"].tolist())
    ]
    assert y.tolist() == [sum(group) // len(group) for group in groups]


@pytest.mark.parametrize("name", ["float6_e2m3fn", "float6_e3m2fn"])
@pytest.mark.parametrize("is_raw", [False, True])
def test_six_bit_weights_load_and_pickle(name, is_raw):
    values = np.arange(63, dtype="uint8").view(name)
    model = newest("y = Cast<to=1>(w)", {}, w=values)
    if not is_raw:
        model.graph.initializer[0].ClearField("raw_data")
        model.graph.initializer[0].int32_data.extend(range(63))
    session = pickle.loads(pickle.dumps(onnxfuse.Session(model, "cpu")))
    assert_close(session.run(None, {})[0], values.astype("float32"), ulps=0)


@pytest.mark.parametrize(("opset", "expected"), [(25, [7, -8, 7, -8, 1]), (28, [0, -8, 7, 0, 0])])
def test_a_float_past_the_range_of_int4(device, opset, expected):
    feeds = {"x": np.float32([-9, -8, 7, 8, 17])}
    assert (
        device.run(graph("y = Cast<to=22>(x)", feeds, opset=opset), feeds)[0].tolist() == expected
    )


def test_an_opset_from_the_future_is_refused_with_what_to_do():
    with pytest.raises(onnxfuse.UnsupportedError, match=r"opset 30 is newer .* up to 29; upgrade"):
        onnxfuse.Session(graph("y = Abs(x)", {"x": noise(1)}, opset=30))


@pytest.mark.parametrize("name", ["BeamSearch", "PagedAttention"])
def test_what_stays_with_the_plugin_says_so(name):
    with pytest.raises(onnxfuse.UnsupportedError, match="use onnxfuse as a plugin"):
        onnxfuse.Session(graph(f"y = com.microsoft.{name}(x)", {"x": noise(1)}))
