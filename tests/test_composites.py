"""The operators that are long compositions, beyond the small cases of the standard's suite."""

import ml_dtypes
import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, exact, graph, i64, noise, type_name
from support.peer import assert_matches_peer


@pytest.mark.parametrize("size", [(50, 31), (9, 100)])
@pytest.mark.parametrize(
    "attributes",
    [
        'mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"',
        'mode="linear"',
        'mode="linear", coordinate_transformation_mode="align_corners"',
        'mode="cubic", exclude_outside=1',
        'mode="linear", antialias=1, exclude_outside=1',
    ],
)
def test_resize(device, attributes, size):
    feeds = {"x": noise((2, 3, 23, 47))}
    model = graph(f"y = Resize<{attributes}>(x, , , sizes)", feeds, sizes=i64(2, 3, *size))
    assert_matches_peer(device, model, feeds, atol=5e-5)


def test_resize_by_scales_is_traced_once(device):
    model = graph("y = Resize(x, , s)", {"x": noise((1, 1))}, dynamic=True, s=np.float32([2, 3]))
    session = device.session(model)
    for shape in [(3, 4), (10, 7), (5, 31)]:
        x = noise(shape)
        assert_close(session.run(None, {"x": x})[0], x.repeat(2, 0).repeat(3, 1), ulps=0)
    assert session.stats()["traces"] == 1


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_grid_sample(device, mode, padding):
    feeds = {"x": noise((2, 5, 9, 12)), "grid": noise((2, 8, 21, 2), seed=1)}
    body = f'y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid)'
    assert_matches_peer(device, graph(body, feeds, opset=20), feeds)


@pytest.mark.parametrize(
    "node",
    [
        "y = RoiAlign<output_height=3, output_width=4, spatial_scale=0.5>(x, regions, images)",
        'y = RoiAlign<output_height=2, sampling_ratio=2, mode="max">(x, regions, images)',
        "y = MaxRoiPool<pooled_shape=[3,2], spatial_scale=0.5>(x, numbered)",
    ],
)
def test_regions(device, node):
    corners = np.random.default_rng(0).random((7, 2, 2), np.float32) * 22
    regions, images = corners.cumsum(1).reshape(7, 4) - 2, np.arange(7) % 2
    numbered = np.column_stack([images, regions]).astype(np.float32)
    feeds = {
        "x": noise((2, 20, 16, 18)),
        "regions": regions,
        "images": images,
        "numbered": numbered,
    }
    assert_matches_peer(device, graph(node, feeds, opset=21), feeds)


@pytest.mark.parametrize(
    ("node", "gates", "attributes"),
    [
        ("y, h = RNN", 1, 'activations=["Softsign", "LeakyRelu"], activation_alpha=[0.3]'),
        ("y, h = GRU", 3, "linear_before_reset=0"),
        ("y, h = GRU", 3, "linear_before_reset=1, clip=0.7"),
        ("y, h, c = LSTM", 4, "input_forget=0"),
        ("y, h, c = LSTM", 4, "input_forget=1"),
    ],
)
def test_recurrences_in_both_directions_with_lengths(device, node, gates, attributes):
    feeds = {"x": noise((30, 3, 10)), "lengths": np.int32([30, 1, 17]), "first": noise((2, 3, 12))}
    shapes = {"w": (2, gates * 12, 10), "r": (2, gates * 12, 12), "b": (2, gates * 24)}
    weights = {name: noise(shape, seed=1) / 4 for name, shape in shapes.items()}
    body = f"""{node}<direction="bidirectional", hidden_size=12, {attributes}>
        (x, w, r, b, lengths, first)"""
    assert_matches_peer(device, graph(body, feeds, node.split("=")[0], opset=21, **weights), feeds)


@pytest.mark.parametrize("size", [1, 30, 400, 1024, 37 * 4, 1009])
def test_fourier_transforms_of_any_length(device, size):
    x = noise((3, size, 2))
    body = "y = DFT(x) back = DFT<inverse=1>(y)"
    y, back = device.run(graph(body, {"x": x}, "y, back"), {"x": x})
    expected = np.fft.fft(exact(x) @ [1, 1j])
    assert_close(y, np.stack([expected.real, expected.imag], -1), atol=1e-9)
    assert_close(back, x, atol=1e-6)


def test_a_fourier_transform_takes_n_log_n_operations():
    def operations(size):
        feeds = {"x": noise((1, size, 2))}
        steps = onnxfuse.Session(graph("y = DFT(x)", feeds), "cpu").explain(feeds).steps
        return sum(step.operations for step in steps)

    assert operations(65537) < 1000 * operations(257)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk,kl->bli", [(2, 3, 4), (2, 4, 5), (5, 6)]),
        ("...ii->...i", [(2, 3, 4, 4)]),
        ("i...j,j...->...i", [(3, 2, 5, 4), (4, 1, 5)]),
        ("ab,cd", [(2, 3), (4, 5)]),
        ("iij,kj->", [(3, 3, 4), (2, 4)]),
        ("Ba,aA", [(2, 3), (3, 4)]),
    ],
)
def test_einsum(device, equation, shapes):
    feeds = {f"x{i}": noise(shape, seed=i) for i, shape in enumerate(shapes)}
    (y,) = device.run(graph(f'y = Einsum<equation="{equation}">({", ".join(feeds)})', feeds), feeds)
    assert_close(y, np.einsum(equation, *map(exact, feeds.values())), atol=1e-5)


NARROW_FLOATS = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
]


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_narrow_floats_round_every_float16_as_ml_dtypes_does(device, name):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)] if not name.startswith("float8") else x
    body = "y = CastLike<saturate=0>(x, like) s = CastLike(x, like) back = Cast<to=1>(y)"
    model = graph(body, {"x": x}, "y, s, back", like=np.zeros(1, name))
    y, saturated, back = device.run(model, {"x": x})
    most = float(ml_dtypes.finfo(name).max)
    with np.errstate(invalid="ignore"):
        pairs = [(y, x.astype(name)), (saturated, x.clip(-most, most).astype(name)), (back, y)]
    for ours, expected in pairs:
        np.testing.assert_array_equal(ours.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_bit_casts_of_halves(device, dtype):
    bits = np.arange(1 << 16, dtype=np.uint16)
    bits = bits[~np.isnan(bits.view(dtype).astype(np.float32))]
    body = f"y = BitCast<to={10 if dtype == 'float16' else 16}>(x) back = BitCast<to=4>(y)"
    y, back = device.run(graph(body, {"x": bits}, "y, back", opset=26), {"x": bits})
    assert type_name(y.dtype) == dtype
    assert y.tobytes() == back.tobytes() == bits.tobytes()


def test_a_quantised_weight_stays_quantised(device):
    w, scales = noise((256, 512), "int8"), np.linspace(0.01, 0.02, 512, dtype=np.float32)
    body = "d = DequantizeLinear(w, scales) y = MatMul(x, d)"
    session = device.session(graph(body, {"x": noise((1, 1))}, dynamic=True, w=w, scales=scales))
    for rows in (1, 9):
        x = noise((rows, 256))
        assert_close(session.run(None, {"x": x})[0], exact(x) @ (w * scales), atol=5e-5)
    assert session.stats()["weight_bytes"] < 1.1 * w.nbytes


RANDOM = """u = RandomUniform<shape=[100000], low=2.0, high=4.0, seed=1.0>()
    n = RandomNormalLike<mean=1.0, scale=3.0, seed=2.0>(x) b = Bernoulli<seed=3.0>(x)
    d, kept = Dropout<seed=4>(x, ratio, yes)
    m = Multinomial<sample_size=100000, seed=5.0>(logits)"""


def random_model():
    logits = np.log(np.float32([[0.2, 0.5, 0.3]]))
    feeds = {"x": np.full(100_000, 0.25, np.float32)}
    constants = {"ratio": np.float32(0.75), "yes": np.True_, "logits": logits}
    return graph(RANDOM, feeds, "u, n, b, d, kept, m", **constants), feeds


def test_random_operators_have_their_distributions(device):
    model, feeds = random_model()
    u, n, b, d, kept, m = device.session(model).run(None, feeds)
    assert 2 <= u.min() < 2.001 < 3.999 < u.max() <= 4
    moments = [
        u.mean(),
        u.var(),
        n.mean() / 3,
        n.std() / 3,
        b.mean(),
        kept.mean(),
        *np.bincount(m[0]) / 1e5,
    ]
    np.testing.assert_allclose(moments, [3, 1 / 3, 1 / 3, 1, 0.25, 0.25, 0.2, 0.5, 0.3], atol=0.01)
    assert abs(np.corrcoef([u[1:], u[:-1], n[1:]]) - np.eye(3)).max() < 0.015
    assert_close(d, kept * 1.0, ulps=0)


def test_a_seed_fixes_the_sequence_of_draws_on_every_device(device):
    model, feeds = random_model()
    sessions = [device.session(model), onnxfuse.Session(model, "cpu", 1)]
    ours, theirs = ([each.run(["u"], feeds)[0].tobytes() for _ in range(4)] for each in sessions)
    assert ours == theirs
    assert len(set(ours)) == 4
