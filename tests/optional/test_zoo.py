"""The benchmark's architectures, two layers deep, from both exporters and against PyTorch."""

import itertools

import pytest
import torch

from benchmarks import zoo
from benchmarks.models import check
from support.devices import HAS_GPU, Device

# The older exporter writes invalid float16 files of these.
INVALID = {(name, False, True) for name in ("minilm", "bert_base", "gpt2", "vit_base")}
EXPORTS = sorted(set(itertools.product(zoo.MODELS, [True, False], [True, False])) - INVALID)


@pytest.mark.parametrize(("name", "dynamo", "half"), EXPORTS)
@torch.no_grad()
def test_an_export_matches_pytorch(tmp_path, name, dynamo, half):
    workload = zoo.export(name, tmp_path / "model.onnx", dynamo, half, layers=2)
    exact = workload.module.float()
    for device in ["cpu", "cuda"][: 1 + HAS_GPU]:
        session = Device(device).session(tmp_path / "model.onnx")
        for batch, length in [(3, 37), (1, 8)]:
            inputs = workload.inputs(batch, length)
            feeds = {p.name: inputs[p.name].numpy().astype(p.dtype) for p in session.get_inputs()}
            check("onnxfuse", session.run(None, feeds), exact(*inputs.values()), half)
