"""What needs a real GPU: other libraries' tensors and streams, graphs, and the kernel cache."""

import contextlib
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import onnxfuse
from support import transformer
from support.models import assert_close, graph, i64, noise, parse

X = {"x": noise((64, 1000))}
NEGATE = graph("y = Neg(x)", X, dynamic=True)
SUM = parse("g (float[4,4] x, int64[1] axes) => (y) { y = ReduceSum<keepdims=0>(x, axes) }")


@pytest.fixture
def torch(cuda):
    return pytest.importorskip("torch")


def on_gpu(feeds):
    return {name: onnxfuse.Tensor(array) for name, array in feeds.items()}


def test_a_replay_follows_new_addresses_and_values(cuda):
    session, reference = (
        cuda.session(transformer.model()),
        onnxfuse.Session(transformer.model(), "cpu"),
    )
    feeds = [transformer.feeds(3, 17, seed) for seed in range(10)]
    results = [session.run(None, each)[0] for each in list(map(on_gpu, feeds))]
    for result, each in zip(results, feeds, strict=True):
        assert result.device == "cuda:0"
        assert_close(result.numpy(), reference.run(None, each)[0], atol=1e-5)
    assert session.stats()["graph_replays"] == 9


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_tensors_of_other_libraries(cuda, library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xp = pytest.importorskip(library)
    x = xp.asarray(X["x"], **({"device": "cuda"} if library == "torch" else {}))
    (y,) = cuda.session(NEGATE).run(None, {"x": x.T})
    assert isinstance(y, onnxfuse.Tensor)
    assert bool((xp.from_dlpack(y) == -x.T).all())


def test_runs_are_ordered_with_their_producers_and_consumers(cuda, torch):
    session = cuda.session(NEGATE)
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    sums = []
    for value in range(8):
        with torch.cuda.stream(producer):
            torch.cuda._sleep(20_000_000 * (value % 2))
            (y,) = session.run(None, {"x": torch.full((512, 512), float(value), device="cuda")})
        with torch.cuda.stream(consumer):
            shared = torch.from_dlpack(y)
            assert shared.data_ptr() == y.data_ptr()
            torch.cuda._sleep(30_000_000)
            sums.append(shared.mean())
        del y, shared
    torch.cuda.synchronize()
    assert [total.item() for total in sums] == [-value for value in range(8)]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(37, 4095), (301, 64), (100_001, 3), (500, 49)])
def test_alignment_changes_no_bit(cuda, torch, dtype, shape):
    feeds = {"x": noise(shape, dtype)}
    body = "a = ReduceSum(x, first) b = ReduceSum(x, last) c = Softmax(x) d = Exp(x)"
    session = cuda.session(graph(body, feeds, "a, b, c, d", first=i64(0), last=i64(1)))
    expected = [y.tobytes() for y in session.run(None, feeds)]
    for offset in (1, 2, 3):
        padded = torch.from_numpy(np.pad(feeds["x"].ravel(), (offset, 0))).cuda()
        results = session.run(None, {"x": padded[offset:].view(shape)})
        assert [y.numpy().tobytes() for y in results] == expected


@pytest.mark.parametrize("preallocates", [True, False])
def test_a_warm_run_is_recorded_in_the_callers_graph(cuda, torch, preallocates):
    session, reference = (
        cuda.session(transformer.model()),
        onnxfuse.Session(transformer.model(), "cpu"),
    )
    feeds = {name: torch.from_numpy(x).cuda() for name, x in transformer.feeds(2, 9).items()}
    outputs = {"pooled": torch.empty(2, 32, device="cuda")} if preallocates else None
    session.run(None, feeds, stream=torch.cuda.current_stream(), outputs=outputs)
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        result = torch.from_dlpack(
            session.run(None, feeds, stream=torch.cuda.current_stream(), outputs=outputs)[0]
        )
    for seed in (1, 2):
        session.run(None, transformer.feeds(8, 100))
        session.release_memory()
        fresh = transformer.feeds(2, 9, seed)
        for name, array in fresh.items():
            feeds[name].copy_(torch.from_numpy(array))
        recorded.replay()
        assert_close(result.cpu().numpy(), reference.run(None, fresh)[0], atol=1e-5)


def test_a_steering_value_that_changes_under_capture_is_reported(cuda, torch):
    session = cuda.session(SUM)
    feeds = {"x": torch.randn(4, 4, device="cuda"), "axes": torch.tensor([1], device="cuda")}
    outputs = {"y": torch.empty(4, device="cuda")}
    session.run(None, feeds, outputs=outputs)
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        session.run(None, feeds, stream=torch.cuda.current_stream(), outputs=outputs)
    for axis in (0, 1):
        feeds["axes"].fill_(axis)
        recorded.replay()
    with pytest.raises(onnxfuse.InputError, match=r'node "y" \(ReduceSum\).* has changed'):
        session.synchronize()
    recorded.replay()
    session.synchronize()
    assert torch.allclose(outputs["y"], feeds["x"].sum(1), atol=1e-6)


def test_an_unwarmed_shape_under_capture_is_an_error(cuda, torch):
    session, x = cuda.session(NEGATE), torch.ones(3, 3, device="cuda")
    session.run(None, X)
    with (
        torch.cuda.graph(torch.cuda.CUDAGraph()),
        pytest.raises(onnxfuse.InputError, match="not yet run"),
    ):
        session.run(None, {"x": x + 1}, stream=torch.cuda.current_stream())


def test_a_fault_surfaces_at_the_next_wait(cuda):
    feeds = X | {"i": i64(1, 64)}
    session = cuda.session(graph("y = Gather(x, i)", feeds))
    session.run(None, on_gpu(feeds))
    with pytest.raises(onnxfuse.InputError, match="index 64 is out of range"):
        session.synchronize()
    session.synchronize()


def test_running_out_of_memory_is_survived(cuda):
    session = cuda.session(parse("g (int64[1] s) => (y) { y = ConstantOfShape(s) }"))
    with pytest.raises(onnxfuse.OutOfMemoryError, match=f"{1 << 41} bytes"):
        session.run(None, {"s": i64(1 << 39)})
    assert session.run(None, {"s": i64(3)})[0].tolist() == [0, 0, 0]


def test_kernels_come_from_the_disk_cache_unless_it_is_damaged(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXFUSE_CACHE_DIR", str(tmp_path))

    def compilations_and_hits():
        session = cuda.session(graph("y = Neg(x)", X))
        assert_close(session.run(None, X)[0], -X["x"], ulps=0)
        return session.stats()["compilations"], session.stats()["disk_cache_hits"]

    assert [compilations_and_hits() for _ in range(2)] == [(1, 0), (0, 1)]
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9] + b"scribbled")
    assert compilations_and_hits() == (1, 0)


def test_auto_warns_of_a_gpu_that_it_cannot_use(cuda, tmp_path):
    (tmp_path / "model.onnx").write_bytes(NEGATE.SerializeToString())
    result = subprocess.run(
        [sys.executable, "-c", "import onnxfuse; print(onnxfuse.Session('model.onnx').device)"],
        cwd=tmp_path,
        env=os.environ
        | {"ONNXFUSE_CUDA_PATH": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert result.stdout == "cpu\n"
    assert "libnvrtc.so.12) was not found; install it" in result.stderr


def test_the_kernels_of_other_sizes_are_compiled_ahead_of_need(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXFUSE_CACHE_DIR", str(tmp_path))
    w = noise((256, 512), "float16")
    model = parse("g (float16[n,256] x) => (y) { p = MatMul(x, w) y = Softmax(p) }", 23, {"w": w})
    session = cuda.session(model)
    feeds = [{"x": noise((rows, 256), "float16")} for rows in (100, 3, 12, 700, 16000)]
    session.run(None, feeds[0])
    compiled = session.stats()["compilations"]
    sources = {text for each in feeds for s in session.explain(each).steps for text in s.sources}
    assert len(sources) > compiled

    # The threads of the background are the ones that have lowered their priority.
    def is_busy():
        threads = [int(thread) for thread in os.listdir("/proc/self/task")]
        with contextlib.suppress(ProcessLookupError):
            return any(os.getpriority(os.PRIO_PROCESS, each) > os.nice(0) for each in threads)
        return True

    while is_busy():
        time.sleep(0.05)
    for each in feeds:
        session.run(None, each)
    assert session.stats()["compilations"] == compiled


def test_a_process_may_end_while_it_compiles_ahead(cuda, tmp_path):
    like = {"a": noise((70, 64), "float16"), "b": noise((64, 72), "float16")}
    (tmp_path / "m.onnx").write_bytes(
        graph("y = MatMul(a, b)", like, dynamic=True).SerializeToString()
    )
    script = """import ctypes, numpy, onnxfuse
session = onnxfuse.Session("m.onnx", "cuda")
session.run(None, dict.fromkeys("ab", numpy.ones((64, 64), "float16")))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))"""
    settings = {"ONNXFUSE_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | settings)
    assert result.returncode == 0
