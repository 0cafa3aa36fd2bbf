import os
import tempfile

import pytest

from support.devices import HAS_GPU, REQUIRES_GPU, Device


def pytest_configure(config):
    os.environ["ONNXFUSE_VERIFY"] = "1"
    # Workers inherit the folder, so they share what they compile and leave the user's cache alone.
    if "ONNXFUSE_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["ONNXFUSE_CACHE_DIR"] = folder.name


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return Device(request.param)


@pytest.fixture
def cuda():
    """For tests that mean nothing without a real GPU."""
    if not HAS_GPU:
        pytest.skip("no GPU")
    return Device("cuda")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    device = item.funcargs.get("device")
    if device is not None and device.name == "cuda" and not HAS_GPU:
        pytest.skip("no GPU: the kernels were compiled, but not run")
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if REQUIRES_GPU and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"ONNXFUSE_REQUIRE_CUDA=1 forbids this skip: {report.longrepr[2]}"
    return report
