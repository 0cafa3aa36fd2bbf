"""Machines on which a driver or one of NVIDIA's libraries is missing."""

import os
import re
from pathlib import Path

import onnx
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import graph, noise
from support.programs import DEMO, command, run

pytestmark = pytest.mark.skipif(not HAS_NVRTC, reason="this build has no CUDA support")


def test_an_old_driver(tmp_path):
    source = 'extern "C" int cuDriverGetVersion(int* version) { *version = 12040; return 0; }'
    run("g++", "-shared", "-x", "c++", "-", "-o", tmp_path / "libcuda.so.1", input=source)
    path = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])
    text = command(
        "run", DEMO / "model.onnx", "-d", "cuda", code=6, env=os.environ | {"LD_LIBRARY_PATH": path}
    )
    assert "supports CUDA 12.4, which is older than NVRTC's 13.0; install" in text


def test_devices_gives_the_remedy_for_each_library(tmp_path):
    text = command("devices", env=os.environ | {"ONNXFUSE_CUDA_PATH": str(tmp_path)})
    for name in ("NVRTC", "cuBLASLt", "cuDNN"):
        assert re.search(rf"{name} \(.*\) was not found; .*installs? it", text)


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("y = Softmax(x)", 0, "cuda:0"),
        ("y = MatMul(x, x)", 6, "cuBLASLt (libcublasLt.so.13) was not found; install it"),
        ("y = Conv(x, x)", 0, "cuda:0"),
    ],
)
def test_only_float32_products_need_more_than_nvrtc(cuda, tmp_path, body, code, message):
    onnxfuse.libraries()
    loaded = Path("/proc/self/maps").read_text(encoding="utf-8")
    (tmp_path / "libnvrtc.so.13").symlink_to(re.findall(r"/\S*/libnvrtc\.so\S*", loaded)[0])
    onnx.save(graph(body, {"x": noise((8, 8, 4, 4))}), tmp_path / "m.onnx")
    environment = os.environ | {"ONNXFUSE_CUDA_PATH": str(tmp_path)}
    assert message in command("run", tmp_path / "m.onnx", "-d", "cuda", code=code, env=environment)
