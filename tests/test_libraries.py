"""Machines on which a driver or one of NVIDIA's libraries is missing."""

import os
import re
from pathlib import Path

import onnx
import pytest

import onnxfuse
from support.devices import HAS_NVRTC
from support.models import graph, noise
from support.programs import DEMO, command, with_driver

pytestmark = pytest.mark.skipif(not HAS_NVRTC, reason="this build has no CUDA support")


def test_an_old_driver(tmp_path):
    text = command(
        "run", DEMO / "model.onnx", "-d", "cuda", code=6, env=with_driver(tmp_path, 12020)
    )
    assert "supports CUDA 12.2, which is older than 12.4; install" in text


@pytest.mark.parametrize(
    ("version", "files", "extra"),
    [(12060, "libnvrtc.so.12", "cuda12"), (13010, "libnvrtc.so.13 or libnvrtc.so.12", "cuda13")],
)
def test_the_driver_decides_which_libraries_will_do(tmp_path, version, files, extra):
    text = command(
        "devices", env=with_driver(tmp_path, version) | {"ONNXFUSE_CUDA_PATH": str(tmp_path)}
    )
    assert (
        f"NVRTC ({files}) was not found; install it with `pip install 'onnxfuse[{extra}]'`" in text
    )


def test_devices_gives_the_remedy_for_each_library(tmp_path):
    text = command("devices", env=os.environ | {"ONNXFUSE_CUDA_PATH": str(tmp_path)})
    for name in ("NVRTC", "cuBLASLt", "cuDNN"):
        assert re.search(rf"{name} \(.*\) was not found; .*installs? it", text)


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("y = Softmax(x)", 0, "cuda:0"),
        ("y = MatMul(x, x)", 6, "libcublasLt.so.12) was not found; install it"),
        ("y = Conv(x, x)", 0, "cuda:0"),
    ],
)
def test_only_float32_products_need_more_than_nvrtc(cuda, tmp_path, body, code, message):
    onnxfuse.libraries()
    loaded = Path("/proc/self/maps").read_text(encoding="utf-8")
    path, name = re.findall(r"(/\S*/(libnvrtc\.so\.\d+)\S*)", loaded)[0]
    (tmp_path / name).symlink_to(path)
    onnx.save(graph(body, {"x": noise((8, 8, 4, 4))}), tmp_path / "m.onnx")
    environment = os.environ | {"ONNXFUSE_CUDA_PATH": str(tmp_path)}
    assert message in command("run", tmp_path / "m.onnx", "-d", "cuda", code=code, env=environment)
