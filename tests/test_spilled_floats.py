"""Floats that are quantised on loading leave memory, and can still be had back whole."""

import pickle

import onnx
import pytest

import onnxfuse
from support.memory import growth_of_a_process
from support.models import graph, noise


def layers(size, count):
    feeds = {"x": noise((3, size))}
    weights = {f"w{i}": noise((size, size), seed=i) for i in range(count)}
    body = " ".join(f"y{i} = MatMul(x, w{i})" for i in range(count))
    return graph(body, feeds, ", ".join(f"y{i}" for i in range(count)), **weights), feeds


@pytest.mark.parametrize(("weights", "most"), [("int8", 0.5), ("int4", 0.35)])
def test_a_process_holds_only_the_codes(tmp_path, monkeypatch, weights, most):
    monkeypatch.setenv("ONNXFUSE_CACHE_DIR", str(tmp_path / "cache"))
    held, peak = growth_of_a_process(tmp_path, *layers(1024, 32), weights=weights)
    assert held < most
    assert peak < 1.5
    assert list((tmp_path / "cache").iterdir()) == []


def test_they_stay_in_memory_where_no_file_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ONNXFUSE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    held, _ = growth_of_a_process(tmp_path, *layers(1024, 8), weights="int4")
    assert held > 1


def test_a_pickle_has_them_as_they_were(device):
    model, feeds = layers(256, 3)
    session = device.session(model.SerializeToString(), weights="int4")
    before = pickle.dumps(session)
    session.run(None, feeds)
    assert pickle.dumps(session) == before


def test_another_session_shares_them_after_the_file_is_overwritten(tmp_path):
    model, feeds = layers(256, 3)
    onnx.save(model, tmp_path / "model.onnx")
    quantized = onnxfuse.Session(tmp_path / "model.onnx", "cpu", weights="int4")
    quantized.run(None, feeds)
    (tmp_path / "model.onnx").write_bytes(b"")
    exact = onnxfuse.Session(model, "cpu")
    for y, w in zip(exact.run(None, feeds), model.graph.initializer, strict=True):
        assert abs(y - feeds["x"] @ onnx.numpy_helper.to_array(w)).max() < 1e-3
