"""Sessions for either device, whether or not there is a GPU."""

import os
import re

import pytest

import onnxfuse

HAS_GPU = any(d.name == "cuda:0" and d.available for d in onnxfuse.devices())
HAS_NVRTC = any(c.name == "NVRTC" and c.available for c in onnxfuse.libraries())
REQUIRES_GPU = os.environ.get("ONNXFUSE_REQUIRE_CUDA") == "1"


def _capability():
    """Without a GPU, kernels are compiled for an H100."""
    if not HAS_GPU:
        return 9.0
    (gpu,) = (d for d in onnxfuse.devices() if d.name == "cuda:0")
    return float(re.search(r"compute capability ([\d.]+)", gpu.detail)[1])


CAPABILITY = _capability()
HAS_WGMMA = CAPABILITY == 9


def needs_capability(least):
    if least > CAPABILITY:
        pytest.skip(f"needs compute capability {least}")


class CompilingSession(onnxfuse.Session):
    """Stands in where there is no GPU: runs on the CPU, and compiles what a GPU would have run."""

    compiled = set()  # noqa: RUF012 - shared on purpose

    def run(self, output_names, input_feed, **options):
        results = super().run(output_names, input_feed, **options)
        for step in self.explain(input_feed).steps if HAS_NVRTC else []:
            for source in set(step.sources) - self.compiled:
                onnxfuse.check_cuda_source(source)
                self.compiled.add(source)
        return results

    def explain(self, input_feed, device="cuda"):
        return super().explain(input_feed, device if HAS_NVRTC else "cpu")


class Device:
    def __init__(self, name):
        self.name = name

    def session(self, model, **options):
        if self.name == "cuda" and not HAS_GPU:
            return CompilingSession(model, "cpu", **options)
        return onnxfuse.Session(model, self.name, **options)

    def run(self, model, feeds):
        """On a GPU twice, so that the CUDA graph is checked against the direct launches."""
        session = self.session(model)
        results = session.run(None, feeds)
        if session.device != "cpu":
            for first, second in zip(results, session.run(None, feeds), strict=True):
                assert _bits(first) == _bits(second)
        return results


def _bits(value):
    if isinstance(value, list):
        return [_bits(tensor) for tensor in value]
    return None if value is None else (value.shape, value.tobytes())
