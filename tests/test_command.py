import json
import re

import numpy as np
import onnx
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import assert_close, graph, noise
from support.programs import DEMO, command


def test_the_demo_matches_its_known_values():
    text = command(
        "run",
        DEMO / "model.onnx",
        "-i",
        DEMO / "tokens.npy",
        "--expect",
        DEMO / "probabilities.npy",
    )
    assert "matches the expected values" in text
    assert re.search(r"16 nodes became \d kernels", text)


def test_a_mismatch_is_reported():
    shapes = ["--shape", "batch=8", "--shape", "length=3"]
    assert "elements differ" in command(
        "run", DEMO / "model.onnx", *shapes, "--expect", DEMO / "probabilities.npy", code=1
    )


def test_inputs_are_generated_from_a_seed():
    def output(*flags):
        return json.loads(command("run", DEMO / "model.onnx", "--json", *flags))["outputs"][0]

    assert output()["shape"] == [1, 5]
    first, again, other = (output("--shape", "tokens=3x20", "--seed", seed) for seed in (1, 1, 2))
    assert first["shape"] == [3, 5]
    assert first == again != other


WRITERS = {
    "x.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "big.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "x.pb": lambda path, x: onnx.save_tensor(onnx.numpy_helper.from_array(x), str(path)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_go_in_and_out(tmp_path, name):
    x = noise((3, 4))
    model = graph("y = Neg(x)", {"x": x})
    model.graph.node[0].output[0] = model.graph.output[0].name = "../y"
    onnx.save(model, tmp_path / "model.onnx")
    WRITERS[name](tmp_path / name, x)
    command("run", tmp_path / "model.onnx", "-i", f"x={tmp_path / name}", "-o", tmp_path / "out")
    assert_close(np.load(tmp_path / "out" / "___y.npy"), -x, ulps=0)


def test_explain_names_the_nodes_of_each_kernel():
    (stage,) = json.loads(command("explain", DEMO / "model.onnx", "--json"))["stages"]
    assert stage["steps"][-1]["nodes"][-1] == "probabilities (Div)"
    assert stage["arena_bytes"] > 0


@pytest.mark.skipif(not HAS_NVRTC, reason="this build has no CUDA support")
def test_explain_shows_cuda_source_without_a_gpu():
    assert "__global__ void" in command("explain", DEMO / "model.onnx", "--source")


def test_devices_lists_what_was_found():
    listed = json.loads(command("devices", "--json"))["devices"]
    assert [(d["name"], d["available"]) for d in listed] == [
        (d.name, d.available) for d in onnxfuse.devices()
    ]


def test_exit_codes():
    assert "MODEL is required" in command("run", code=2)
    assert "NumPy array" in command("run", DEMO / "tokens.npy", code=3)
    assert '"batch", "length"' in command("run", DEMO / "model.onnx", "--shape", "bach=2", code=5)


@pytest.mark.parametrize("name", ["run", "explain", "bench", "profile", "check"])
def test_every_command_takes_a_bare_model(name):
    assert f"onnxfuse {name} model.onnx" in command(name, "--help")
    assert json.loads(command(name, DEMO / "model.onnx", "--json"))
    assert "absent.onnx" in command(name, DEMO / "absent.onnx", code=3)


def test_bench_reports_ordered_percentiles():
    report = json.loads(command("bench", DEMO / "model.onnx", "--runs", 30, "--json"))
    latencies = [report["latency_ms"][key] for key in ("min", "p50", "p90", "p99", "max")]
    assert (report["runs"], latencies) == (30, sorted(latencies))
    assert min(report["first_result_ms"], report["peak_host_bytes"], latencies[0]) > 0


def test_check_lists_every_unsupported_node(tmp_path):
    onnx.save(graph("a = Frobnicate(x) y = StringSplit(a)", {"x": noise(2)}), tmp_path / "m.onnx")
    text = command("check", tmp_path / "m.onnx", code=4)
    assert "Frobnicate" in text
    assert "StringSplit" in text


def test_check_uses_the_data_beside_the_model(tmp_path):
    x = noise((3, 4))
    onnx.save(graph("y = Neg(x)", {"x": x}), tmp_path / "model.onnx")
    for number, y in enumerate([-x, x]):
        folder = tmp_path / f"test_data_set_{number}"
        folder.mkdir()
        WRITERS["x.pb"](folder / "input_0.pb", x)
        WRITERS["x.pb"](folder / "output_0.pb", y)
    checks = json.loads(command("check", tmp_path / "model.onnx", "--json", code=1))["checks"]
    assert [check["matches"] for check in checks] == [True, False]


def test_check_names_the_first_node_that_diverges(tmp_path):
    body = "a = Abs(x) b = MatMul(a, w) y = Neg(b)"
    onnx.save(graph(body, {"x": noise((8, 64))}, w=noise((64, 64))), tmp_path / "m.onnx")
    text = command("check", tmp_path / "m.onnx", "--precision", "bfloat16", code=1)
    assert re.search(r'the first to diverge from \w+ is node "b" \(MatMul\)', text)
