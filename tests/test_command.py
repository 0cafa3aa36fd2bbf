import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import assert_close, graph, noise

ROOT = Path(__file__).parent.parent
DEMO = ROOT / "examples" / "demo"


def command(*arguments, code=0):
    result = subprocess.run(
        [sys.executable, "-m", "onnxfuse", *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == code, result.stderr
    return result.stdout if code < 2 else result.stderr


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


def test_the_readme_runs():
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    ):
        result = subprocess.run(
            [sys.executable, "-c", block], cwd=ROOT, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr


def test_the_page_of_operators_is_current():
    script = subprocess.run(
        [sys.executable, ROOT / "scripts" / "operators_page.py"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert script.stdout == (ROOT / "docs" / "operators.md").read_text(encoding="utf-8")
