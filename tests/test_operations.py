"""What the operator of a service needs: warming, stopping, messages, and bounds on memory."""

import logging
import pickle
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxfuse
from support import provider, transformer
from support.models import assert_close, graph, noise, parse
from support.programs import DEMO, command, in_own_process

MIB = 1 << 20


def open_on(device, model, **options):
    """Without the stand-in for a GPU, whose `explain` would add runs and messages of its own."""
    return onnxfuse.Session(model, device.session(model).device, **options)


def layers(width=512, seed=0):
    """One weight is read as it is, one packed, and one folded first."""
    body = "a = MatMul(x, w)  b = Add(a, bias)  scaled = Mul(v, bias)  y = MatMul(b, scaled)"
    weights = {"w": noise((width, width), seed=seed), "v": noise((width, width), seed=1)}
    text = f"g (float[n,{width}] x) => (float[n,{width}] y) {{ {body} }}"
    return parse(text, initializers=weights | {"bias": noise(width)})


# Warming


def test_warmed_shapes_need_nothing_new(device):
    session = open_on(device, transformer.model())
    session.warm({"batch": range(1, 4), "length": [8, 40, 16]})
    before = session.stats()
    assert before["bindings"] == 9
    for shape in [(1, 8), (3, 40), (2, 16)]:
        session.run(None, transformer.feeds(*shape))
    after = session.stats()
    for counter in ("traces", "bindings", "compilations", "workspace_bytes"):
        assert after[counter] == before[counter]


def test_warming_takes_unnamed_axes_and_the_inputs_that_steer():
    text = "g (float[?,6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }"
    session = onnxfuse.Session(parse(text), "cpu")
    session.warm({"x:0": 4}, {"shape": np.array([-1, 3])})
    assert session.stats()["runs"] == 1


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"batch": 1}, 'axis "length" has no sizes'),
        ({"batch": 1, "length": []}, 'axis "length" has no sizes'),
        ({"batch": 1, "lenght": 2}, 'axis "lenght"; they have "batch", "length"'),
        ({"batch": 1, "length": [-1]}, "negative size"),
        ({"batch": 1.5, "length": 1}, "give an integer"),
        ({"batch": range(1000), "length": range(1000)}, "more than 100000 combinations"),
        ([1, 2], "must be a dict"),
    ],
)
def test_wrong_sizes_are_refused(sizes, message):
    with pytest.raises(onnxfuse.InputError, match=message):
        onnxfuse.Session(transformer.model(), "cpu").warm(sizes)


# Stopping

ENDLESS = """g (float[4] x, bool goes_on) => (float[4] y) {
    y = Loop("", goes_on, x) <body = trip (int64 i, bool c, float[4] a) => (bool d, float[4] b) {
        d = Identity(c)  b = Neg(a) }> }"""


def endless_feeds(goes_on=True):
    return {"x": np.ones(4, "f4"), "goes_on": np.array(goes_on)}


@pytest.mark.parametrize("make_options", [onnxfuse.RunOptions, onnxruntime.RunOptions])
def test_terminate_stops_a_run_from_another_thread(device, make_options):
    session, options = open_on(device, parse(ENDLESS)), make_options()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for goes_on in (True, False):
        with pytest.raises(onnxfuse.CancelledError, match="terminate"):
            session.run(None, endless_feeds(goes_on), options)
    options.terminate = False
    assert session.run(None, endless_feeds(False), options)[0].tolist() == [1] * 4


def test_a_timeout_stops_a_run(device):
    session = open_on(device, parse(ENDLESS))
    with pytest.raises(onnxfuse.DeadlineError) as caught:
        session.run(None, endless_feeds(), timeout=0.05)
    assert isinstance(caught.value, TimeoutError)
    assert session.run(None, endless_feeds(False), timeout=float("inf"))[0].tolist() == [1] * 4


@pytest.mark.parametrize("timeout", ["soon", float("nan")])
def test_a_timeout_is_a_number(timeout):
    with pytest.raises(onnxfuse.InputError, match="number of seconds"):
        onnxfuse.Session(parse(ENDLESS), "cpu").run(None, endless_feeds(False), timeout=timeout)


# Messages


def test_loading_and_compiling_are_logged_and_warm_runs_are_not(caplog):
    with caplog.at_level(logging.INFO, "onnxfuse"):
        session = onnxfuse.Session(transformer.model(), "cpu")
        session.run(None, transformer.feeds(2, 5))
        assert caplog.messages[0].startswith("loaded a model of")
        assert caplog.messages[1].startswith("compiled a plan for int64[2,5], int64[2,5] in")
        caplog.clear()
        session.run(None, transformer.feeds(2, 5))
        assert not caplog.records


def test_a_full_cache_of_plans_is_a_warning(caplog):
    body = """shape = Shape(x)  sizes = Cast<to=1>(shape)  scales = Div(sizes, base)
        y = Resize(table, "", scales)"""
    model = graph(body, {"x": noise(1)}, dynamic=True, table=noise(8), base=np.float32([8]))
    session = onnxfuse.Session(model, "cpu")
    for size in range(8, 8 + 33):
        session.run(None, {"x": noise(size)})
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "dropped an older one" in caplog.text


# A limit on memory


def test_a_run_past_the_limit_fails_and_the_session_goes_on(device):
    session = open_on(device, layers(), memory_limit=8 * MIB)
    small = {"x": noise((16, 512))}
    (expected,) = session.run(None, small)
    with pytest.raises(onnxfuse.OutOfMemoryError, match=f"memory_limit is {8 * MIB}"):
        session.run(None, {"x": noise((2048, 512))})
    assert_close(session.run(None, small)[0], expected, ulps=0)


def test_idle_memory_makes_way_under_the_limit(device):
    session = open_on(device, layers(), memory_limit=8 * MIB)
    for rows in [*range(50, 900, 50), 50]:
        session.run(None, {"x": noise((rows, 512))})
        stats = session.stats()
        assert stats["weight_bytes"] + stats["workspace_bytes"] <= 8 * MIB


def test_results_count_against_the_limit_until_they_are_dropped():
    session = onnxfuse.Session(layers(), "cpu", memory_limit=8 * MIB)
    feeds = {"x": noise((512, 512))}
    kept = [session.run(None, feeds) for _ in range(4)]
    with pytest.raises(onnxfuse.OutOfMemoryError):
        session.run(None, feeds)
    kept.pop()
    assert_close(session.run(None, feeds)[0], kept[0][0], ulps=0)


def test_the_limit_covers_weights_and_survives_pickling(device):
    session = pickle.loads(pickle.dumps(open_on(device, layers(), memory_limit=MIB + 5000)))
    with pytest.raises(onnxfuse.OutOfMemoryError, match="for a weight"):
        session.run(None, {"x": noise((2, 512))})


def test_the_limit_is_positive():
    with pytest.raises(onnxfuse.InputError, match="memory_limit is 0"):
        onnxfuse.Session(layers(), "cpu", memory_limit=0)


def test_the_command_and_the_plugin_take_a_limit():
    refusal = command("run", DEMO / "model.onnx", "--memory-limit", "1KiB", code=6)
    assert "memory_limit is 1024" in refusal
    with provider.registered():
        session = provider.open_session(layers(), memory_limit="1024")
        with pytest.raises(Exception, match="memory_limit is 1024"):
            session.run(None, {"x": noise((2, 512))})
        del session


# Shared weights


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.parametrize("source", ["bytes", "file", "external"])
def test_four_sessions_hold_their_weights_once(source, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(layers(2048), path, save_as_external_data=source == "external")
    four_sessions(path=str(path), from_bytes=source == "bytes")


@in_own_process
def four_sessions(path, from_bytes):
    model = Path(path).read_bytes() if from_bytes else path
    feeds = {"x": noise((2, 2048))}
    sessions, growth, start = [], [], resident_bytes()
    for _ in range(4):
        sessions.append(onnxfuse.Session(model, "cpu", 1))
        sessions[-1].run(None, feeds)
        growth.append(resident_bytes() - start)
    assert 32 * MIB < growth[3] < 1.1 * growth[0], growth


def test_a_session_outlives_the_one_whose_weights_it_shares(device, caplog):
    feeds = {"x": noise((3, 512))}
    first = open_on(device, layers())
    (expected,) = first.run(None, feeds)
    with caplog.at_level(logging.INFO, "onnxfuse"):
        second = onnxfuse.Session(layers(), first.device)
    assert f"sharing {2 * MIB + 2048} bytes" in caplog.text
    del first
    assert_close(second.run(None, feeds)[0], expected, ulps=0)
    assert_close(pickle.loads(pickle.dumps(second)).run(None, feeds)[0], expected, ulps=0)


def test_weights_that_differ_in_one_element_are_not_shared(device):
    x, w = noise((2, 256)), noise((256, 256))
    other = w.copy()
    other[128, 128] += 1
    sessions = [device.session(graph("y = MatMul(x, w)", {"x": x}, w=each)) for each in (w, other)]
    for session, each in zip(sessions, (w, other), strict=True):
        assert_close(session.run(None, {"x": x})[0], x.astype("f8") @ each, atol=1e-4)


def test_a_file_of_weights_that_was_replaced_is_read_again(tmp_path):
    x, sessions = noise((2, 256)), []
    for seed in range(2):
        w = noise((256, 256), seed=seed)
        (tmp_path / "data").unlink(missing_ok=True)
        model = graph("y = MatMul(x, w)", {"x": x}, w=w)
        onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
        sessions.append(onnxfuse.Session(tmp_path / "model.onnx", "cpu"))
        assert_close(sessions[-1].run(None, {"x": x})[0], x.astype("f8") @ w, atol=1e-4)
