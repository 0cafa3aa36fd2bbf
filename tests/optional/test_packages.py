"""What `make wheel` made, and the other ways to install, each outside the checkout."""

import json
import os
import sys
import zipfile
from functools import partial

import pytest

from support.programs import DEMO, ROOT, python, run, with_driver

WHEEL = "*x86_64.whl"
WHEEL_PYTHON = ROOT / "build/wheel-x86_64/tools/bin/python"
CLEAN = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "ONNXFUSE_CUDA_PATH")
}


def distribution(pattern):
    (found,) = (ROOT / "dist").glob(pattern)
    return found


@pytest.fixture
def installed(tmp_path, request):
    """Runs a program of a new virtual environment."""
    # The wheel needs a newer Python than Debian's, which installs from the sources.
    is_wheel = request.node.callspec.params.get("source", WHEEL) == WHEEL
    run(WHEEL_PYTHON if is_wheel else sys.executable, "-m", "venv", tmp_path)
    return lambda name, *rest, env=CLEAN: run(tmp_path / "bin" / name, *rest, cwd=tmp_path, env=env)


def assert_runs_the_demo(program):
    flags = ["-i", DEMO / "tokens.npy", "--expect", DEMO / "probabilities.npy"]
    assert "matches the expected values" in program("run", DEMO / "model.onnx", *flags)


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_each_wheel_is_small_and_has_one_engine_and_its_notices(processor):
    wheel = distribution(f"*-cp312-abi3-manylinux_2_2[78]_{processor}.whl")
    assert wheel.stat().st_size < 15e6
    files = zipfile.ZipFile(wheel).infolist()
    assert [f.filename for f in files if f.file_size > 2e6] == ["onnxfuse/libonnxfuse.so"]
    for part in ("libhwy-dev/copyright", "nanobind/LICENSE", "onnx/LICENSE", "_native.pyi"):
        assert any(file.filename.endswith(part) for file in files)


@pytest.mark.parametrize("source", [WHEEL, "*.tar.gz", "git"])
def test_an_installation_has_the_command_and_the_plugin(installed, source):
    package = f"git+{ROOT.as_uri()}" if source == "git" else distribution(source)
    installed("pip", "install", package, "onnxruntime")
    assert_runs_the_demo(partial(installed, "onnxfuse"))
    text = installed("python", ROOT / "examples/onnxruntime_plugin.py", DEMO / "model.onnx")
    assert "onnxfuse ran 16 nodes" in text


@pytest.mark.parametrize(
    ("extra", "driver", "libraries"),
    [
        ("cuda", 13000, ["cu13/lib/libnvrtc", "cu13/lib/libcublasLt", "cudnn/lib/libcudnn"]),
        ("cuda12", 12080, ["cuda_nvrtc/lib/libnvrtc", "cublas/lib/libcublasLt"]),
    ],
)
def test_an_extra_for_cuda_is_found_with_no_variable(installed, tmp_path, extra, driver, libraries):
    installed("pip", "install", f"{distribution(WHEEL)}[{extra}]")
    code = """import onnxfuse
print([library.available for library in onnxfuse.libraries()], *open("/proc/self/maps"))"""
    text = installed("python", "-c", code, env=with_driver(tmp_path, driver, CLEAN))
    assert text.startswith("[True, True")
    for library in libraries:
        assert f"site-packages/nvidia/{library}" in text


@pytest.mark.parametrize("source", [WHEEL])
def test_the_extra_for_text_can_be_installed_beside_the_exporter(installed, source):
    packages = [f"{distribution(source)}[text]", "optimum-onnx[onnxruntime]"]
    assert "Would install" in installed("pip", "install", "--dry-run", *packages)


@pytest.mark.parametrize(
    "others", ["onnxfuse, onnx, onnxruntime, torch", "torch, onnxruntime, onnx, onnxfuse"]
)
def test_other_packages_share_the_process(others):
    code = f"""import sys, {others}
session = onnxfuse.Session(onnx.load(sys.argv[1]))
print(session.run(None, {{"tokens": torch.ones(2, 3, dtype=int)}})[0].shape)
print(all(library.available for library in onnxfuse.libraries()))"""
    assert python("-c", code, DEMO / "model.onnx") == "(2, 5)\nTrue\n"


def test_a_build_without_the_headers_of_cuda(tmp_path):
    (tmp_path / "cuda.h").touch()
    build = ROOT / "build" / "without-cuda"
    flags = [f"-DPython_EXECUTABLE={ROOT}/.venv/bin/python", f"-DCUDA_DIR_cuda_h={tmp_path}"]
    run("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *flags)
    run("cmake", "--build", build, "--parallel", os.cpu_count())
    program = partial(run, build / "package/onnxfuse/bin/onnxfuse")
    assert_runs_the_demo(program)
    cuda = json.loads(program("devices", "--json"))["devices"][-1]
    assert not cuda["available"]
    assert "headers" in cuda["detail"]
