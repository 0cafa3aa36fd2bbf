"""`register` and `preferred`, the plugin as a guest, and `Session` as an `InferenceSession`."""

import os
import queue
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxfuse
from support import provider
from support.models import assert_close, graph, noise, parse
from support.programs import DEMO, in_own_process, python

NAME = onnxfuse.get_ep_name()
MODEL = DEMO / "model.onnx"
TOKENS = {"tokens": np.array([[3, 14, 15, 92]])}


def runs_with_us(session):
    before = provider.runs()
    session.run(None, TOKENS)
    return provider.runs() > before


@in_own_process
def test_registering_is_asked_for_and_done_once():
    assert not provider.our_devices()
    assert onnxfuse.register() == NAME
    count = len(provider.our_devices())
    assert onnxfuse.get_ep_names() == [onnxfuse.register()]
    assert len(provider.our_devices()) == count
    assert runs_with_us(ort.InferenceSession(MODEL, providers=[NAME]))
    assert not runs_with_us(ort.InferenceSession(MODEL))


@in_own_process
def test_a_registration_by_hand_is_kept():
    ort.register_execution_provider_library("mine", onnxfuse.get_library_path())
    count = len(provider.our_devices())
    onnxfuse.register()
    assert len(provider.our_devices()) == count


def test_importing_leaves_onnx_runtime_alone():
    assert python("-c", "import sys, onnxfuse; print('onnxruntime' in sys.modules)") == "False\n"


@in_own_process
def test_preferred_reaches_every_way_to_make_a_session_and_then_none():
    class Derived(ort.InferenceSession):
        pass

    cpu, options, original = "CPUExecutionProvider", ort.SessionOptions(), Derived.__init__
    ways = [
        lambda: ort.InferenceSession(MODEL),
        lambda: ort.InferenceSession(MODEL, options, [cpu], [{}]),
        lambda: ort.InferenceSession(MODEL, sess_options=options, providers=[(cpu, {})]),
        lambda: Derived(path_or_bytes=MODEL.read_bytes(), providers=(cpu,), enable_fallback=0),
    ]
    with onnxfuse.preferred():
        sessions = [way() for way in ways]
        worker = threading.Thread(target=lambda: sessions.append(ways[0]()))
        worker.start()
        worker.join()
    assert [session.get_providers() for session in sessions] == [[NAME, cpu]] * 5
    assert all(map(runs_with_us, sessions))
    assert not any(runs_with_us(way()) for way in ways)
    assert Derived.__init__ is original


@in_own_process
def test_preferences_nest_and_end_with_an_exception():
    def threads(**arguments):
        return ort.InferenceSession(MODEL, **arguments).get_provider_options()[NAME]["threads"]

    with onnxfuse.preferred(threads=1):
        with pytest.raises(KeyError), onnxfuse.preferred("cpu", threads=2):
            raise KeyError(threads())
        assert threads() == "1"
        assert threads(providers=["CPUExecutionProvider", (NAME, {"threads": 3})]) == "3"
    assert NAME not in ort.InferenceSession(MODEL).get_providers()


@in_own_process
def test_a_bad_preference_is_refused_at_once():
    with (
        pytest.raises(onnxfuse.InputError, match='"precision" is "int3"'),
        onnxfuse.preferred(precision="int3"),
    ):
        pass
    with pytest.raises(onnxfuse.DeviceError, match=r"use one of .*cpu"), onnxfuse.preferred("tpu"):
        pass


@in_own_process
def test_a_preference_names_the_device():
    onnxfuse.register()
    for name in [each.ep_metadata["device"] for each in provider.our_devices()]:
        with onnxfuse.preferred(name):
            session = ort.InferenceSession(MODEL, enable_fallback=0)
        before = onnxfuse.get_ep_stats()["graph_replays"]
        assert all(runs_with_us(session) for _ in range(3))
        assert (onnxfuse.get_ep_stats()["graph_replays"] > before) == (name != "cpu")


def test_a_host_that_would_ignore_the_name_is_refused():
    host = Path(sys.prefix) / "hosts" / "onnxruntime-1.24"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(host), *sys.path])}
    code = "import onnxfuse\ntry: onnxfuse.register()\nexcept onnxfuse.Error as error: print(error)"
    assert "takes no plugin by name; use 1.25 or later" in python("-c", code, env=environment)


def cpu_session(model, host_threads, **provider_options):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = host_threads, 4
    with onnxfuse.preferred("cpu", **provider_options):
        return ort.InferenceSession(model.SerializeToString(), options)


def busy_threads(action):
    """How many threads do a tenth or more of the action's work."""

    def ticks():
        tasks = Path("/proc/self/task").iterdir()
        return {
            task: int((task / "stat").read_bytes().rsplit(b")")[-1].split()[11]) for task in tasks
        }

    before, deadline = ticks(), time.monotonic() + 0.5
    while time.monotonic() < deadline:
        action()
    used = [count - before.get(task, 0) for task, count in ticks().items()]
    return sum(count >= sum(used) / 10 for count in used)


@pytest.mark.parametrize(("host", "own", "expected"), [(1, None, 1), (2, None, 2), (1, 2, 2)])
@in_own_process
def test_the_hosts_threads_do_the_work_unless_ours_are_asked_for(host, own, expected):
    feeds = {"x": noise((512, 512))}
    session = cpu_session(graph("y = MatMul(x, x)", feeds), host, threads=own)
    count = len(os.listdir("/proc/self/task"))
    # Not `@`, after which the threads of NumPy's BLAS would spin.
    product = np.einsum("ij,jk", feeds["x"], feeds["x"])
    assert_close(session.run(None, feeds)[0], product, atol=1e-3)
    assert len(os.listdir("/proc/self/task")) == count + (own is not None)
    assert busy_threads(lambda: session.run(None, feeds)) == expected


@in_own_process
def test_a_fault_on_the_hosts_threads_reaches_the_caller():
    feeds = {"x": noise((9, 64)), "i": np.arange(1 << 16) % 9}
    session = cpu_session(graph("y = Gather(x, i)", feeds), 2)
    with pytest.raises(Exception, match="index 9 is out of range"):
        session.run(None, feeds | {"i": feeds["i"] + 1})
    assert_close(session.run(None, feeds)[0], feeds["x"][feeds["i"]])


@in_own_process
def test_terminate_stops_a_group_that_is_running():
    text = """g (int64 n, float[4] x) => (float[4] y) { y = Loop(n, "", x) <body =
        b (int64 i, bool c, float[4] a) => (bool d, float[4] e) { d = Identity(c) e = Cos(a) }> }"""
    session, options = cpu_session(parse(text), 1), ort.RunOptions()
    feeds = {"n": np.array(1 << 35), "x": noise(4)}
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(Exception, match="cancelled, for its terminate flag is set"):
        session.run(None, feeds, options)
    assert_close(session.run(None, feeds | {"n": np.array(1)})[0], np.cos(feeds["x"]), atol=1e-6)


def chain_of(count):
    """Each node reads the layer's input, so that ONNX Runtime drops none."""
    values = ["s{0}", *(f"v{i}_{{0}}" for i in range(count - 1))]
    nodes = [f"{value} = Max({before}, s{{0}})" for before, value in pairwise(values)]
    return " ".join([f"Max({values[-1]}, s{{0}})", *nodes])


@pytest.mark.parametrize(
    ("cuts", "layer", "groups"),
    [
        (3, "Relu(s{0})", 3),
        (12, "Relu(s{0})", 0),
        (12, "MatMul(s{0}, s{0})", 12),
        (12, "MatMul(s{0}, w)", 0),
        (12, chain_of(9), 0),
        (12, chain_of(10), 12),
    ],
)
@in_own_process
def test_many_groups_are_claimed_only_if_each_is_worth_a_call(cuts, layer, groups):
    cut = "s{0} = ai.onnx.ml.Scaler<offset=[0.0], scale=[1.0]>(x{0}) x{1} = " + layer
    body = " ".join(cut.format(i, i + 1) for i in range(cuts))
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>'
        f"g (float[4,4] x0) => (float[4,4] x{cuts}) {{ {body} }}"
    )
    identity = np.eye(4, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(identity, "w"))
    assert_close(cpu_session(model, 2).run(None, {"x0": identity})[0], identity)
    assert provider.runs() == groups


def test_metadata_is_what_onnx_runtime_gives():
    model = onnx.load(MODEL)
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "of the model", "of the graph"
    onnx.helper.set_model_props(model, {"character": "é\n字", "empty": ""})
    ours = onnxfuse.Session(model).get_modelmeta()
    theirs = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    assert vars(ours) == {name: getattr(theirs, name) for name in vars(ours)}
    damaged = model.SerializeToString().replace(b"maker", b"ma\xffer")
    assert onnxfuse.Session(damaged).get_modelmeta().producer_name == "ma\ufffder"


@in_own_process
def test_a_session_takes_onnx_runtimes_own_objects():
    session = onnxfuse.Session(MODEL)
    (expected,) = session.run(None, TOKENS)
    for binding in (session.io_binding(), ort.IOBinding(session)):
        binding.bind_cpu_input("tokens", TOKENS["tokens"])
        binding.bind_output(session.get_outputs()[0].name)
        session.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu()[0], expected, atol=1e-6)
    values = {"tokens": ort.OrtValue.ortvalue_from_numpy(TOKENS["tokens"])}
    assert_close(session.run_with_ort_values(None, values)[0].numpy(), expected, atol=1e-6)
    assert provider.runs() == 3


def test_a_session_answers_as_an_inference_session_does():
    session = onnxfuse.Session(MODEL, "cpu", 3, precision="bfloat16")
    assert session.get_providers() == [NAME]
    options = {"device": "cpu", "threads": "3", "precision": "bfloat16"}
    assert session.get_provider_options() == {NAME: options}
    assert session.get_session_options().intra_op_num_threads == 3
    session.set_providers(["CPUExecutionProvider"], [{}])
    with pytest.raises(onnxfuse.InputError, match="cannot move to CUDAExecutionProvider"):
        session.set_providers([("CUDAExecutionProvider", {})])

    answers = queue.Queue()
    session.run_async(None, TOKENS, lambda *answer: answers.put(answer), "good")
    results, data, error = answers.get(timeout=60)
    assert (results[0].shape, data, error) == ((1, 5), "good", "")
    session.run_async(None, {}, lambda *answer: answers.put(answer), "bad")
    assert '"tokens"' in answers.get(timeout=60)[2]
