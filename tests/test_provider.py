"""onnxfuse as an execution provider of ONNX Runtime."""

import functools
import gc
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxfuse
from fuzz import moves
from fuzz.trial import compare, make_trial, open_peer_if_able
from support import provider, standard, transformer
from support.devices import HAS_GPU
from support.known_failures import KNOWN_FAILURES
from support.models import assert_close, graph, i64, noise, parse

X = {"x": noise((8, 3))}
ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def _library():
    with provider.registered():
        yield
        gc.collect(1)


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    if request.param == "cuda" and not HAS_GPU:
        pytest.skip("no GPU")
    return request.param


def test_gpus_are_offered_first():
    names = [device.ep_metadata["device"] for device in provider.our_devices()]
    assert (names[0], names[-1]) == ("cuda:0" if HAS_GPU else "cpu", "cpu")


def suits_the_host(case, model):
    """Whether ONNX Runtime's Python package can load the case, and pass its values."""
    if any(re.fullmatch(pattern, case.name) for pattern in KNOWN_FAILURES):
        return False
    if not all(host_knows(each.version) for each in model.opset_import if each.domain == ""):
        return False
    types = [port.type.tensor_type.elem_type for port in [*model.graph.input, *model.graph.output]]
    return all(0 < code < onnx.TensorProto.BFLOAT16 for code in types)


@functools.cache
def host_knows(opset):
    try:
        model = graph("y = Identity(x)", X, opset=opset).SerializeToString()
        ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    except Exception:
        return False
    return True


@pytest.mark.parametrize("share", range(8))
def test_the_backend_suite_runs_wholly_in_the_provider(place, share):
    refused_by_host = []
    cases = [(case, case.model()) for case in standard.cases()[share::8]]
    for case, model in [pair for pair in cases if suits_the_host(*pair)]:
        try:
            session = provider.open_session(model, place)
        except Exception as error:
            # A model that it finds invalid or too new never reaches us.
            assert "fallback to CPU EP" not in str(error), case.name  # noqa: PT017
            refused_by_host.append(case.name)
            continue
        for inputs, expected in case.data_sets():
            before = provider.runs()
            results = session.run(
                None, dict(zip((x.name for x in session.get_inputs()), inputs, strict=True))
            )
            standard.assert_similar(results, expected, *case.tolerances())
            assert provider.runs() > before or case.name == "node/constant"
    assert len(refused_by_host) < len(cases) / 10, refused_by_host


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_mixed_graphs_match_plain_onnx_runtime(place, first):
    tally, split = Counter(), 0
    for seed in range(first, first + 50):
        trial = make_trial(seed, is_tame=True, more_moves=[moves.foreign] * 12)
        if peer := open_peer_if_able(trial, tally):
            before = provider.runs()
            assert not compare(
                trial, provider.open_session(trial.model, place, is_whole=False), peer
            ), seed
            split += provider.runs() - before > len(trial.feeds) + 1
    assert tally["compared"] >= 25
    assert split >= (10 if place == "cpu" else 0)


def test_an_encoder_is_one_group_that_threads_may_share(place):
    model = transformer.model()
    session, alone = (
        provider.open_session(model, place, threads="2"),
        onnxfuse.Session(model, place),
    )
    feeds = [transformer.feeds(1 + i % 3, 5 + i % 4, i) for i in range(60)]
    before = provider.runs()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda each: session.run(None, each)[0], feeds))
    assert provider.runs() - before == len(feeds)
    for y, each in zip(results, feeds, strict=True):
        assert_close(y, alone.run(None, each)[0], ulps=0)


def test_a_node_that_we_would_refuse_is_left_with_its_reason(capfd):
    body = "a = Abs(x) t = Cast<to=8>(a) b = Cast<to=1>(t) y = Sub(b, a)"
    model = graph(body, X, "float[8,3] y", opset=21)
    (y,) = provider.open_session(model, is_whole=False, log_level=1).run(None, X)
    assert_close(y, np.zeros((8, 3)), atol=1e-6)
    assert re.search(r"onnxfuse left Cast .* not a number or bool", capfd.readouterr().err)


def test_a_gpu_island_is_claimed_only_if_it_pays_for_its_copies(cuda):
    border = "t = Cast<to=8>(x) a = Cast<to=1>(t)"
    for island, runs in [("y = Abs(a)", 0), ("y = Gemm<transB=1>(a, a)", 1)]:
        model = graph(f"{border} {island}", X, "float[?,?] y", opset=21)
        before = provider.runs()
        (y,) = provider.open_session(model, "cuda", is_whole=False).run(None, X)
        assert provider.runs() - before == runs
        assert_close(y, X["x"] @ X["x"].T if runs else abs(X["x"]), atol=1e-5)


def test_our_errors_arrive_whole_and_the_session_survives(place):
    feeds = X | {"i": i64(1, 8)}
    session = provider.open_session(
        graph("y = Gather(x, i)", feeds, "float[2,3] y", opset=21), place
    )
    message = (
        'node "y" (Gather): index 8 is out of range for an axis of size 8; '
        "use an index from -8 to 7"
    )
    with pytest.raises(Exception, match=re.escape(message)):
        session.run(None, feeds)
    assert_close(session.run(None, X | {"i": i64(1, 7)})[0], X["x"][[1, 7]], ulps=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": "0"}, "a positive integer"),
        ({"tf32": "maybe"}, "1 or 0"),
        ({"speed": "9"}, "unknown"),
        ({"weights": "int16"}, "int8 or int4"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Exception, match=message):
        provider.open_session(transformer.model(), **options)


def test_weights_are_quantised_on_request(place):
    feeds = {"x": noise((8, 256))}
    model = graph("y = MatMul(x, w)", feeds, w=noise((256, 256)))
    (y,) = provider.open_session(model, place, weights="int4").run(None, feeds)
    (expected,) = onnxfuse.Session(model, place, weights="int4").run(None, feeds)
    assert_close(y, expected, atol=1e-4)
    assert abs(y - feeds["x"] @ noise((256, 256))).max() > 1


def test_bound_tensors_stay_on_the_device_and_may_be_overwritten(place):
    model = parse("g (float[64,64] x) => (float[64,64] y) { t = Transpose(x) y = Add(t, t) }", 21)
    session, x = provider.open_session(model, place), noise((64, 64))
    where = {"device_type": "gpu", "vendor_id": 0x10DE} if place == "cuda" else {}
    state = ort.OrtValue.ortvalue_from_numpy(x.copy(), **where)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu()[0], 8 * x.T, ulps=0)
    assert onnxfuse.get_ep_stats()["graph_replays"] >= 2 * (place == "cuda")


def test_the_library_can_be_registered_again_and_holds_nothing_after(place):
    gc.collect()
    held = onnxfuse.get_ep_stats()["groups_held"]
    for _ in range(3):
        provider.open_session(transformer.model(), place).run(None, transformer.feeds(2, 5))
        gc.collect()
        assert onnxfuse.get_ep_stats()["groups_held"] == held
        ort.unregister_execution_provider_library("onnxfuse")
        assert provider.our_devices() == []
        ort.register_execution_provider_library("onnxfuse", onnxfuse.get_library_path())


@pytest.mark.parametrize(
    ("version", "expected"),
    [("1.24", "onnxfuse ran"), ("1.23", "needs ONNX Runtime 1.24 or later")],
)
def test_the_example_under_older_hosts(version, expected):
    host = Path(sys.prefix) / f"hosts/onnxruntime-{version}"
    assert host.is_dir(), "`make setup` installs the older hosts"
    result = subprocess.run(
        [
            sys.executable,
            ROOT / "examples/onnxruntime_plugin.py",
            ROOT / "examples/demo/model.onnx",
        ],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(host), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert expected in result.stdout + result.stderr


def test_a_request_for_a_compiled_model_is_answered(tmp_path):
    options = ort.SessionOptions()
    options.add_provider_for_devices(provider.our_devices()[:1], {})
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(tmp_path / "compiled.onnx"))
    with pytest.raises(Exception, match="writes no EPContext model; unset it"):
        ort.InferenceSession(graph("y = Neg(x)", X).SerializeToString(), options, enable_fallback=0)
