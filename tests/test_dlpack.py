"""Tensors that come and go through DLPack, on the host."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import onnxfuse
from support.models import assert_close, graph, noise

X = noise((3, 4))
NEGATE = graph("y = Neg(x)", {"x": X})
READ_ONLY, IS_COPIED = 1, 2


class Foreign:
    """An array that can be had through DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def frozen():
    array = X.copy()
    array.flags.writeable = False
    return array


def flags_of(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value


@pytest.mark.parametrize("x", [Foreign(frozen()), Foreign(X.T.copy().T), Old(X)])
def test_inputs_of_either_version(x):
    assert_close(onnxfuse.Session(NEGATE, "cpu").run(None, {"x": x})[0], -X, ulps=0)


@pytest.mark.parametrize("wrap", [Foreign, lambda array: onnxfuse.Tensor(array, "cpu")])
def test_a_read_only_output_is_refused(wrap):
    session, array = onnxfuse.Session(NEGATE, "cpu"), frozen()
    with pytest.raises(onnxfuse.InputError, match="is read-only"):
        session.run(None, {"x": X}, outputs={"y": wrap(array)})
    array.flags.writeable = True
    session.run(None, {"x": X}, outputs={"y": wrap(array)})
    assert_close(array, -X, ulps=0)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (None, "dltensor"),
        ((0, 8), "dltensor"),
        ((1, 0), "dltensor_versioned"),
        ((2, 0), "dltensor_versioned"),
    ],
)
def test_the_capsule_is_of_a_version_that_the_consumer_knows(version, name):
    assert f'"{name}"' in repr(onnxfuse.Tensor(X, "cpu").__dlpack__(max_version=version))


@pytest.mark.parametrize("copy", [None, False, True])
def test_a_copy_is_made_when_asked_for(copy):
    tensor = onnxfuse.Tensor(X, "cpu")
    assert flags_of(tensor.__dlpack__(max_version=(1, 0), copy=copy)) == (IS_COPIED if copy else 0)
    array = np.from_dlpack(tensor, copy=copy)
    assert np.shares_memory(array, X) != bool(copy)
    assert_close(array, X, ulps=0)


def test_read_only_memory_is_never_handed_out_as_writable():
    array = frozen()
    tensor = onnxfuse.Tensor(array, "cpu")
    assert flags_of(tensor.__dlpack__(max_version=(1, 0))) == READ_ONLY
    assert flags_of(tensor.__dlpack__(max_version=(1, 0), copy=True)) == IS_COPIED
    assert not tensor.numpy().flags.writeable
    assert not np.shares_memory(np.from_dlpack(Old(tensor)), array)
    with pytest.raises(BufferError, match="without a copy"):
        tensor.__dlpack__(copy=False)


@pytest.mark.parametrize("is_consumed", [False, True])
def test_a_capsule_holds_its_memory_until_it_goes(is_consumed):
    array = X.copy()
    watch = weakref.ref(array)
    tensor = onnxfuse.Tensor(Foreign(array), "cpu")
    holder = np.from_dlpack(tensor) if is_consumed else tensor.__dlpack__()
    del array, tensor
    gc.collect()
    assert watch() is not None
    del holder
    assert watch() is None


def test_a_tensor_on_another_device_is_refused_before_it_is_asked_for():
    class Elsewhere(Foreign):
        def __dlpack_device__(self):
            return 2, 1

    with pytest.raises(onnxfuse.InputError, match="is on cuda:1, but the session runs on cpu"):
        onnxfuse.Session(NEGATE, "cpu").run(None, {"x": Elsewhere(None)})
