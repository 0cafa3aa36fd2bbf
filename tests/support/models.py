"""Small models from text, and data to feed them."""

import ml_dtypes
import numpy as np
import onnx

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


def parse(text, opset=23, initializers=None):
    """A model from the text of its graph, which may be followed by functions."""
    imports = f'["" : {opset}, "local" : 1, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")
    for name, value in (initializers or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def type_name(dtype):
    """As ONNX's text format spells it."""
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.TensorProto.DataType.Name(code).lower()


def graph(body, feeds, outputs="y", *, dynamic=False, opset=23, **initializers):
    """A model around `body`, whose inputs have the types and shapes of `feeds`."""

    def declare(name, array):
        sizes = ["?" if dynamic else str(size) for size in array.shape]
        return f"{type_name(array.dtype)}{'[' + ','.join(sizes) + ']' if sizes else ''} {name}"

    inputs = ", ".join(declare(name, array) for name, array in feeds.items())
    return parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, initializers)


def is_float(dtype):
    return np.dtype(dtype) in FLOATS


def noise(shape, dtype="float32", seed=0):
    """Normal floats, integers over their whole range, or bools."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def i64(*values):
    return np.array(values, np.int64)


def exact(array):
    """Floats as float64, in which the expected values are computed."""
    return array.astype(np.float64) if is_float(array.dtype) else array


def assert_close(actual, expected, ulps=4, atol=0.0):
    """Floats within `ulps` of their own type, relatively, plus `atol`; all else exactly equal."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if not is_float(actual.dtype):
        np.testing.assert_array_equal(actual, expected, strict=True)
        return
    limits = ml_dtypes.finfo(actual.dtype)
    with np.errstate(over="ignore"):
        rounded = expected.astype(actual.dtype).astype(np.float64)
    np.testing.assert_allclose(
        actual.astype(np.float64),
        np.where(np.isfinite(rounded), expected.astype(np.float64), rounded),
        rtol=ulps * float(limits.eps),
        atol=atol + ulps * float(limits.smallest_subnormal),
    )
