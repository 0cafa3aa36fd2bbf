"""The C API, bound as another language would bind it."""

import ctypes
import gc
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest

import onnxfuse
from support import decoders
from support.models import assert_close, noise, parse

MODEL, UNSUPPORTED, INPUT, DEVICE, DEADLINE = 2, 3, 4, 5, 8


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


Sizes = POINTER(c_int64)
View = structure(
    type=c_char_p, device=c_char_p, rank=c_size_t, shape=Sizes, strides=Sizes, data=c_void_p
)
Feed = structure(name=c_char_p, tensor=c_void_p)
Port = structure(
    name=c_char_p, type=c_char_p, rank=c_int, shape=Sizes, axis_names=POINTER(c_char_p)
)
Info = structure(
    device=c_char_p,
    input_count=c_size_t,
    inputs=POINTER(Port),
    output_count=c_size_t,
    outputs=POINTER(Port),
)

library = ctypes.CDLL(onnxfuse.get_library_path())
library.onnxfuse_version.restype = library.onnxfuse_error_message.restype = c_char_p


class RefusalError(Exception):
    pass


def call(name, *arguments):
    function = library[f"onnxfuse_{name}"]
    function.restype = c_void_p
    if error := c_void_p(function(*(c_int64(x) if isinstance(x, int) else x for x in arguments))):
        kind = library.onnxfuse_error_get_kind(error)
        message = library.onnxfuse_error_message(error).decode()
        library.onnxfuse_error_free(error)
        raise RefusalError(f"{kind}: {message}")


def create(name, *arguments):
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    weakref.finalize(handle, library[f"onnxfuse_{kind_made_by(name)}_free"], c_void_p(handle.value))
    return handle


def kind_made_by(name):
    return "generation" if name == "generator_generate" else name.partition("_")[0]


def texts(*items):
    return (c_char_p * (len(items) + 1))(*(item.encode() for item in items))


def integers(items):
    return (c_int64 * len(items))(*items)


def wrap(array):
    strides = integers([stride // array.itemsize for stride in array.strides])
    view = View(
        array.dtype.name.encode(),
        None,
        array.ndim,
        integers(array.shape),
        strides,
        array.ctypes.data,
    )
    return create("tensor_wrap", byref(view))


def to_array(tensor):
    host, view = create("tensor_to", tensor, b"cpu"), View()
    call("tensor_get_view", host, byref(view))
    dtype, shape = np.dtype(view.type.decode()), view.shape[: view.rank]
    return np.frombuffer(
        ctypes.string_at(view.data, dtype.itemsize * int(np.prod(shape))), dtype
    ).reshape(shape)


def open_session(model, *options):
    content = model.SerializeToString()
    return create("session_from_bytes", content, len(content), texts(*options))


def run(session, feeds, count=1, names=None, options=()):
    listed = (Feed * len(feeds))(*(Feed(name.encode(), tensor) for name, tensor in feeds.items()))
    results = (c_void_p * count)()
    call(
        "session_run",
        session,
        listed,
        len(feeds),
        names and texts(*names),
        results,
        count,
        texts(*options),
    )
    handles = [c_void_p(result) for result in results]
    for handle in handles:
        weakref.finalize(handle, library.onnxfuse_tensor_free, c_void_p(handle.value))
    return handles


TWO_OUTPUTS = parse("g (float[n,3] x) => (float[n,3] y, z) { y = Neg(x)  z = ReduceSum(x) }")


def test_the_version():
    assert library.onnxfuse_version().decode() == onnxfuse.__version__


def test_a_session_describes_itself_and_runs(device):
    place = device.session(TWO_OUTPUTS).device
    session, info = open_session(TWO_OUTPUTS, f"device={place}", "threads=2"), Info()
    call("session_get_info", session, byref(info))
    port = info.inputs[0]
    assert (info.device.decode(), info.input_count, info.output_count) == (place, 1, 2)
    assert (port.name, port.type, port.shape[: port.rank]) == (b"x", b"float32", [-1, 3])
    assert (port.axis_names[:2], info.outputs[1].rank) == ([b"n", b""], -1)

    x = noise((3, 5)).T
    options = [] if place == "cpu" else ["keep_on_device=1", "stream=0"]
    y, z = run(session, {"x": wrap(x)}, 2, options=options)
    call("tensor_use_on", y, None)
    call("session_synchronize", session)
    assert_close(to_array(y), -x)
    assert_close(to_array(run(session, {"x": wrap(x)}, names=["z"])[0]), to_array(z), ulps=0)


@pytest.mark.parametrize("is_versioned", [True, False])
def test_tensors_come_and_go_through_dlpack_without_copies(is_versioned):
    kind, name = (
        ("dlpack", b"dltensor_versioned") if is_versioned else ("unversioned_dlpack", b"dltensor")
    )
    python = ctypes.pythonapi
    pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
        ("PyCapsule_GetPointer", python)
    )
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
        ("PyCapsule_New", python)
    )

    x = noise((4, 6))[:, ::2]
    capsule = x.__dlpack__(max_version=(1, 0) if is_versioned else None)
    tensor = create(f"tensor_from_{kind}", c_void_p(pointer_in(capsule, name)))
    python.PyCapsule_SetDestructor(ctypes.py_object(capsule), None)
    assert_close(to_array(run(open_session(TWO_OUTPUTS), {"x": tensor}, names=["y"])[0]), -x)

    managed = c_void_p()
    call(f"tensor_to_{kind}", tensor, byref(managed))
    methods = {"__dlpack__": lambda *_, **__: new_capsule(managed, name, None)}
    again = np.from_dlpack(type("Producer", (), methods)())
    assert (again.ctypes.data, again.strides) == (x.ctypes.data, x.strides)

    original = weakref.ref(x)
    del x, tensor
    assert original() is not None
    del again
    gc.collect()
    assert original() is None


def test_generation_outlives_its_generator(tmp_path):
    generator = create(
        "generator_open", bytes(decoders.write(tmp_path, "grouped")), texts("max_batch=2")
    )

    def start(*options):
        return create(
            "generator_generate", generator, integers([3, 7, 8]), 3, 9, None, 0, texts(*options)
        )

    def finish(generation):
        token, tokens = c_int64(), []
        while call("generation_next", generation, byref(token)) or token.value >= 0:
            tokens.append(token.value)
        return tokens

    greedy = finish(start("stop="))
    decoders.assert_greedy("grouped", [3, 7, 8], greedy)
    assert finish(start(f"stop=0,{greedy[0]}")) == greedy[:1]
    with pytest.raises(RefusalError, match=f'{INPUT}: option "stop" is "x"'):
        start("stop=1,x")
    first, second = (
        start("temperature=3", "top_k=20", "top_p=0.99", "seed=5", "stop=") for _ in range(2)
    )
    generator = None
    assert finish(first) == finish(second) != greedy


STRINGS = parse("g (string[2] x) => (y) { y = StringNormalizer(x) }")
X = noise((2, 3))


def running(**arguments):
    return lambda: run(
        open_session(TWO_OUTPUTS), **{"feeds": {"x": wrap(X)}, "count": 2} | arguments
    )


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: create("session_open", b"absent.onnx", None), MODEL, "cannot read"),
        (lambda: create("session_open", None, None), INPUT, "the path is NULL"),
        (lambda: call("session_open", b"m.onnx", None, None), INPUT, "the result is NULL"),
        (lambda: create("session_from_bytes", b"junk", 4, None), MODEL, "not an ONNX model"),
        (lambda: open_session(STRINGS), UNSUPPORTED, "StringNormalizer"),
        (lambda: open_session(TWO_OUTPUTS, "device=cuda:99"), DEVICE, ""),
        (lambda: open_session(TWO_OUTPUTS, "threads"), INPUT, "write it as name=value"),
        (lambda: open_session(TWO_OUTPUTS, "threads=0"), INPUT, "a positive integer"),
        (lambda: open_session(TWO_OUTPUTS, "speed=9"), INPUT, "unknown; there are device"),
        (lambda: create("tensor_wrap", byref(View(b"float"))), INPUT, 'no type "float"'),
        (lambda: create("tensor_wrap", byref(View(b"int8"))), INPUT, "null pointer"),
        (lambda: create("tensor_wrap", byref(View(b"int8", rank=99))), INPUT, "the rank is 99"),
        (lambda: run(None, {}), INPUT, "the session is NULL"),
        (running(count=1), INPUT, "room for 1 results, but the model gives 2"),
        (running(feeds={}), INPUT, '"x"'),
        (running(feeds={"x": None}), INPUT, "a feed's tensor is NULL"),
        (running(options=["timeout=0"]), DEADLINE, "deadline"),
        (running(options=["timeout=nan"]), INPUT, "a number of seconds"),
    ],
)
def test_a_failure_is_an_error_of_its_kind(action, kind, message):
    with pytest.raises(RefusalError, match=f"^{kind}: (?s:.*){message}"):
        action()
