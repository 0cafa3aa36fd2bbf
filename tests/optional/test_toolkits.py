"""Every kind of kernel compiles with CUDA 12's NVRTC, for each GPU that it knows."""

import os

import pytest

from support.programs import ROOT, python


@pytest.mark.parametrize(
    ("version", "selection"), [("12.4", "not sm_100 and not sm_120"), ("12.9", "")]
)
def test_an_older_compiler(tmp_path, version, selection):
    python("-m", "pip", "install", "--target", tmp_path, f"nvidia-cuda-nvrtc-cu12=={version}.*")
    env = os.environ | {"ONNXFUSE_CUDA_PATH": str(tmp_path / "nvidia/cuda_nvrtc/lib")}
    assert version in python(
        "-c", "import onnxfuse; print(onnxfuse.libraries()[0].detail)", env=env
    )
    tests = ROOT / "tests/test_architectures.py"
    assert "skipped" not in python(
        "-m", "pytest", "-q", "-n", "auto", tests, "-k", selection, env=env
    )
