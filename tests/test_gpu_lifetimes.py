"""Who may free, reuse or wait for what on a GPU. A mistake can end the process or a capture."""

import contextlib
import ctypes
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnxfuse
from support import provider
from support.devices import HAS_GPU
from support.models import assert_close, graph, noise
from support.programs import in_own_process

pytestmark = pytest.mark.skipif(not HAS_GPU, reason="no GPU")
if HAS_GPU:
    torch = pytest.importorskip("torch")

NEGATE = graph("y = Neg(x)", {"x": noise(4)}, dynamic=True)


def negation():
    return onnxfuse.Session(NEGATE, "cuda")


def keep_busy(stream):
    """For about a quarter of a second."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)


@contextlib.contextmanager
def short_lived_stream():
    """PyTorch never destroys its own."""
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    torch.zeros(1, device="cuda")
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    with torch.cuda.stream(stream := torch.cuda.ExternalStream(handle.value)):
        yield stream
    assert driver.cuStreamDestroy_v2(handle) == 0


@pytest.mark.parametrize("then", ["run", "release_memory", "close"])
@in_own_process
def test_a_result_is_not_reused_while_a_destroyed_stream_reads_it(then):
    session, x = negation(), torch.ones(1 << 20, device="cuda")
    other, twos, copies = negation(), 2 * x, torch.zeros(4, 1 << 20, device="cuda")
    for warm in (session, other):
        copies[0].copy_(torch.from_dlpack(warm.run(None, {"x": twos})[0]))
    for copy in copies:
        (y,) = session.run(None, {"x": x})
        with short_lived_stream() as stream:
            shared = torch.from_dlpack(y)
            keep_busy(stream)
            copy.copy_(shared)
        del y, shared
        if then == "release_memory":
            session.release_memory()
        if then == "close":
            session = negation()
        kept = [each.run(None, {"x": twos}) for each in (session, other) for _ in range(3)]
    torch.cuda.synchronize()
    assert (copies == -1).all(), len(kept)


def test_results_that_one_stream_reads_are_reused_without_a_wait():
    session, stream, x = negation(), torch.cuda.Stream(), torch.ones(1 << 20, device="cuda")
    addresses = set()
    with torch.cuda.stream(stream):
        for trip in range(50):
            if trip == 10:
                keep_busy(stream)
            addresses.add(torch.from_dlpack(session.run(None, {"x": x})[0]).data_ptr())
    assert not stream.query()
    assert len(addresses) <= 3


@in_own_process
def test_a_new_stream_with_an_old_handle_still_waits():
    session, x = negation(), torch.ones(1 << 20, device="cuda")
    y = torch.zeros_like(x)
    for value in range(1, 6):
        with short_lived_stream() as stream:
            keep_busy(stream)
            (result,) = session.run(None, {"x": x * value}, stream=stream)
        with short_lived_stream() as stream:
            session.run(None, {"x": result}, stream=stream, outputs={"y": y})
            stream.synchronize()
        assert (y == value).all()


@pytest.mark.parametrize("size", [4, 1 << 20])
def test_a_pinned_input_has_been_read_when_the_run_returns(size):
    session, stream, x = negation(), torch.cuda.Stream(), torch.ones(size).pin_memory()
    session.run(None, {"x": x}, stream=stream)
    keep_busy(stream)
    (y,) = session.run(None, {"x": x}, stream=stream)
    x.fill_(7)
    assert (y.numpy() == -1).all()


def test_the_plugin_has_read_a_pinned_input_when_it_is_bound():
    with provider.registered():
        host = provider.open_session(NEGATE, "cuda")
        x = torch.ones(1 << 20).pin_memory().numpy()
        host.run(None, {"x": x})
        binding = host.io_binding()
        binding.bind_output("y")
        keep_busy(torch.cuda.default_stream())
        binding.bind_cpu_input("x", x)
        x[:] = 7
        host.run_with_iobinding(binding)
        assert (binding.copy_outputs_to_cpu()[0] == -1).all()
        del binding, host
        gc.collect()


def test_synchronize_waits_in_every_thread():
    session, stream, x = negation(), torch.cuda.Stream(), torch.ones(4, device="cuda")
    for _ in range(3):
        session.run(None, {"x": x}, stream=stream)
    keep_busy(stream)
    session.run(None, {"x": x}, stream=stream)
    first = threading.Thread(target=session.synchronize)
    first.start()
    time.sleep(0.05)
    session.synchronize()
    assert stream.query()
    first.join()


def recorded_negation(x, y):
    session, stream, recording = negation(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    session.run(None, {"x": x}, stream=stream, outputs={"y": y})
    with torch.cuda.graph(recording, stream=stream):
        session.run(None, {"x": x}, stream=stream, outputs={"y": y})
    return session, recording


@pytest.mark.parametrize("action", ["close", "synchronize", "release_memory"])
@in_own_process
def test_another_capture_is_left_alone(action):
    x, y = torch.ones(4, device="cuda"), torch.empty(4, device="cuda")
    session, _ours = recorded_negation(x, y)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.from_dlpack(session.run(None, {"x": x})[0])
    theirs = torch.cuda.CUDAGraph()
    with torch.cuda.graph(theirs):
        if action == "close":
            del session
        else:
            getattr(session, action)()
        y.fill_(3)
    theirs.replay()
    assert y.tolist() == [3] * 4


@in_own_process
def test_a_callers_graph_outlives_the_session():
    x, y = torch.ones(4, device="cuda"), torch.empty(4, device="cuda")
    recording = recorded_negation(x, y)[1]
    negation().release_memory()
    x.fill_(5)
    recording.replay()
    assert y.tolist() == [-5] * 4


def test_what_a_graph_holds_is_freed_with_it():
    session, recording = recorded_negation(*torch.ones(2, 4, device="cuda"))
    session.release_memory()
    assert session.stats()["workspace_bytes"] > 0
    del recording
    for _ in range(100):  # The driver tells of it from a thread of its own.
        session.release_memory()
        time.sleep(0.01 * bool(session.stats()["workspace_bytes"]))
    assert session.stats()["workspace_bytes"] == 0


def shifted(array, elements):
    return (
        torch.from_numpy(np.pad(array.ravel(), (elements, 0))).cuda()[elements:].view(array.shape)
    )


PRODUCTS = [
    ("p = MatMul(a, b)", (64, 4096), (4096, 64), (64, 64)),
    ("p = MatMul(a, b)", (8, 8192), (8192, 256), (8, 256)),
    ("p = MatMul(a, b)", (512, 768), (768, 768), (768,)),
    ("t = Transpose<perm=[0,2,1]>(b) p = MatMul(a, t)", (3, 40, 1000), (3, 24, 1000), (24,)),
    (
        """s = Transpose<perm=[0,3,1,2]>(a) t = Transpose<perm=[0,3,1,2]>(b) u = Conv(s, t)
        p = Transpose<perm=[0,2,3,1]>(u)""",
        (2, 9, 9, 256),
        (64, 3, 3, 256),
        (64,),
    ),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("body", "a", "b", "c"), PRODUCTS, ids=range(len(PRODUCTS)))
def test_a_product_has_the_same_bits_at_any_alignment(dtype, body, a, b, c):
    feeds = {"a": noise(a, dtype), "b": noise(b, dtype, 1), "c": noise(c, dtype, 2)}
    session = onnxfuse.Session(graph(f"{body} y = Add(p, c)", feeds), "cuda")
    (expected,) = session.run(None, feeds)
    for moved in "abcy":
        for elements in (1, 2, 4, 8, 16):
            arrays = feeds | {"y": np.zeros_like(expected)}
            given = {name: shifted(x, elements * (name == moved)) for name, x in arrays.items()}
            y = given.pop("y")
            for _ in range(2):
                session.run(None, given, outputs={"y": y.zero_()})
                session.synchronize()
                assert y.cpu().numpy().tobytes() == expected.tobytes(), (moved, elements)
    misaligned = feeds | {"a": shifted(feeds["a"], 1)}
    assert any("realigned" in step.schedule for step in session.explain(misaligned).steps)


def test_attention_has_the_same_bits_at_any_alignment():
    feeds = {name: noise((2, 4, 130, 64), "float16", ord(name)) for name in "qkv"}
    session = onnxfuse.Session(graph("y = Attention<is_causal=1>(q, k, v)", feeds), "cuda")
    (expected,) = session.run(None, feeds)
    for moved in "qkvy":
        arrays = feeds | {"y": np.zeros_like(expected)}
        given = {name: shifted(x, int(name == moved)) for name, x in arrays.items()}
        y = given.pop("y")
        for _ in range(2):
            session.run(None, given, outputs={"y": y.zero_()})
            session.synchronize()
            assert y.cpu().numpy().tobytes() == expected.tobytes(), moved


def test_convolutions_are_planned_and_run_on_several_threads():
    model = graph("y = Conv(x, w)", {"x": noise((1, 8, 9, 9))}, dynamic=True, w=noise((8, 8, 3, 3)))
    session, reference = (onnxfuse.Session(model, name) for name in ("cuda", "cpu"))

    def check(side):
        feeds = {"x": noise((1, 8, 5 + side, 9))}
        assert_close(session.run(None, feeds)[0], reference.run(None, feeds)[0], atol=1e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, [side % 24 for side in range(200)]))


def test_a_producer_is_asked_with_its_own_device_current():
    x, contexts = torch.ones(4, device="cuda"), []

    class Watched:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context := ctypes.c_void_p()))
            contexts.append(context.value)
            return x.__dlpack__(**options)

    with ThreadPoolExecutor(1) as fresh_thread:
        fresh_thread.submit(negation().run, None, {"x": Watched()}).result()
    assert contexts[0] is not None


def test_dlpack_copies_between_devices():
    x = noise((3, 4))
    on_gpu, on_host = onnxfuse.Tensor(x), onnxfuse.Tensor(x, "cpu")
    for capsule in (on_gpu.__dlpack__(copy=True), on_host.__dlpack__(dl_device=(2, 0))):
        copy = torch.from_dlpack(capsule)
        assert copy.is_cuda
        assert copy.data_ptr() != on_gpu.data_ptr()
        assert_close(copy.cpu().numpy(), x, ulps=0)
    assert_close(np.from_dlpack(on_gpu, device="cpu"), x, ulps=0)
    with pytest.raises(BufferError):
        on_gpu.__dlpack__(dl_device=(1, 0), copy=False)
