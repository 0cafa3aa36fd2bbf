import json
import re
import subprocess
import sys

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


def test_explain_shows_the_ir_wherever_it_changes():
    text = command("explain", DEMO / "model.onnx", "--ir", "--device", "cpu")
    assert text.startswith("on cpu, stage 1, trace\n%0 = ")
    assert "on cpu, stage 1, lower_precision: no change\n" in text
    assert "# probabilities (Div)" in text
    arguments = ["explain", DEMO / "model.onnx", "--ir", "--after", "plan", "--json"]
    (listing,) = json.loads(command(*arguments))["listings"]
    assert "kernel over" in listing["text"]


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


def test_weights_are_quantised_on_request(tmp_path):
    model = graph("y = MatMul(x, w)", {"x": noise((8, 256))}, w=noise((256, 256)))
    onnx.save(model, tmp_path / "m.onnx")
    for flags in ([], ["--weights", "int4"]):
        text = command("explain", tmp_path / "m.onnx", "--device", "cpu", *flags)
        assert ("[quantized_weights]" in text) == bool(flags)


PAIR = {"a": noise((2, 3)), "b": noise((2, 3), seed=1)}


@pytest.fixture
def subtraction(tmp_path):
    onnx.save(graph("y = Sub(a, b)", PAIR, dynamic=True), tmp_path / "m.onnx")
    np.savez(tmp_path / "expected.npz", y=PAIR["a"] - PAIR["b"])
    return ["run", tmp_path / "m.onnx", "--expect", tmp_path / "expected.npz"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_inputs_from_an_npz_file(tmp_path, subtraction, save):
    save(tmp_path / "named.npz", b=np.asfortranarray(PAIR["b"]), a=PAIR["a"])
    save(tmp_path / "ordered.npz", *PAIR.values())
    save(tmp_path / "lone.npz", other=PAIR["b"])
    for flags in (["named.npz"], ["ordered.npz"], ["a=named.npz", "b=lone.npz"]):
        inputs = [word for flag in flags for word in ("-i", flag)]
        assert "matches the expected" in command(*subtraction, *inputs, cwd=tmp_path)


def test_extensions_may_be_in_capitals(tmp_path, subtraction):
    with open(tmp_path / "A.NPY", "wb") as one, open(tmp_path / "B.Npz", "wb") as other:
        np.save(one, PAIR["a"])
        np.savez(other, b=PAIR["b"])
    assert "matches the expected" in command(
        *subtraction, "-i", "A.NPY", "-i", "B.Npz", cwd=tmp_path
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-30], "is not an .npz file"),
        (lambda data: data.replace(PAIR["b"].tobytes(), bytes(24)), 'array "b": it is damaged'),
        (lambda data: data.replace(b"b.npy", b"c.npy"), 'has no input "c"'),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_bad_npz_file(tmp_path, subtraction, spoil, message):
    np.savez(path := tmp_path / "inputs.npz", **PAIR)
    path.write_bytes(spoil(path.read_bytes()))
    assert message in command(*subtraction, "-i", path, code=5)


@pytest.mark.parametrize("name", ["run", "explain", "bench", "profile", "check"])
def test_generated_inputs_that_do_not_suit_come_with_advice(tmp_path, name):
    model = graph("y = MaxPool<kernel_shape=[3]>(x)", {"x": noise((1, 1, 5))}, dynamic=True)
    onnx.save(model, tmp_path / "m.onnx")
    message = command(name, tmp_path / "m.onnx", code=5)
    assert re.search(r'window spans 3.*\n.*"x" as float32\[1,1,1\].*--shape.*--input', message)


def test_a_long_check_shows_its_progress(tmp_path):
    body = " ".join(f"v{i + 1} = MatMul(v{i}, v0)" for i in range(2000))
    onnx.save(graph(body, {"v0": noise((128, 128))}, "v2000"), tmp_path / "m.onnx")
    arguments = [sys.executable, "-m", "onnxfuse", "check", tmp_path / "m.onnx", "-d", "cpu"]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        line = process.stderr.readline()
        process.kill()
    assert re.search(r"running on reference: stage 1, step \d+ of 2001", line)
