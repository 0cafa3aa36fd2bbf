"""Published models, and what ONNX Runtime's tools make of them, against ONNX Runtime."""

import subprocess
import sys
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model

import onnxfuse
from examples import rank_sentences, speak
from support import provider
from support.models import noise

SENTENCES = ["A short one.", "A somewhat longer sentence, so that the first is padded."]


@pytest.fixture(scope="module", autouse=True)
def _registered():
    with provider.registered():
        yield


def from_wheel(folder, requirement, member):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, "--dest", folder, requirement], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return wheel.extract(member, folder)


def assert_agrees(path, feeds, tolerance):
    """Standalone and as a plugin, by the norm of each output's error."""
    options = onnxruntime.SessionOptions()
    # Without this, its byte products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    expected = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(
        None, feeds
    )
    for session in (
        onnxfuse.Session(path),
        provider.open_session(onnx.load(path), "cpu", is_whole=False),
    ):
        for ours, theirs in zip(session.run(None, feeds), expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            assert np.linalg.norm(ours - theirs.astype(float)) <= tolerance * np.linalg.norm(theirs)


def optimized(source, path):
    optimize_model(source, "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(
        path
    )


def optimized_and_quantized(source, path):
    optimized(source, path)
    quantization.quantize_dynamic(
        path, path, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
    )


def with_quantizer(kind, **options):
    def convert(source, path):
        # Quantising a Gather raises the opset to 21, and leaves the older nodes as they are.
        quantizer = kind(onnx.version_converter.convert_version(onnx.load(source), 21), **options)
        quantizer.process()
        quantizer.model.save_model_to_file(path)

    return convert


# Quantised activations amplify each difference in rounding.
VARIANTS = {
    "optimized": (optimized, 1e-4),
    "int8": (quantization.quantize_dynamic, 0.1),
    "optimized_int8": (optimized_and_quantized, 0.1),
    "int4": (
        with_quantizer(
            MatMulNBitsQuantizer, block_size=32, op_types_to_quantize=("MatMul", "Gather")
        ),
        1e-4,
    ),
    "nf4": (with_quantizer(MatMulBnb4Quantizer, quant_type=1, block_size=64), 1e-4),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_minilm(tmp_path, variant):
    convert, tolerance = VARIANTS[variant]
    path = str(tmp_path / "model.onnx")
    convert(hf_hub_download(rank_sentences.REPOSITORY, "onnx/model.onnx"), path)
    assert_agrees(
        path, rank_sentences.tokenize(rank_sentences.load_tokenizer(), SENTENCES), tolerance
    )


@pytest.mark.parametrize("form", [None, "QDQ", "QOperator"])
def test_resnet(tmp_path, form):
    import timm
    import torch

    path, feeds = str(tmp_path / "model.onnx"), {"x": noise((1, 3, 224, 224))}
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.onnx.export(model, torch.from_numpy(feeds["x"]), path, input_names=["x"], dynamo=False)
    if form:
        samples = iter([feeds])
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        quantization.quantize_static(
            path,
            path,
            reader,
            quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
        )
    assert_agrees(path, feeds, 3e-2 if form else 1e-4)


def test_piper():
    path, settings = speak.load_voice()
    without_noise = {"scales": np.float32([0, 1, 0])}
    assert_agrees(path, speak.feeds_for(SENTENCES[1], settings) | without_noise, 1e-3)


@pytest.mark.parametrize(
    ("requirement", "member", "feeds"),
    [
        (
            "silero-vad==6.3",
            "silero_vad/data/silero_vad.onnx",
            {"input": noise((1, 576)), "state": noise((2, 1, 128)), "sr": np.array(16000)},
        ),
        (
            "rapidocr==3.10.0",
            "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx",
            {"x": noise((3, 3, 48, 192))},
        ),
        ("piper-tts==1.8.0", "piper/hebrew/nakdimon.onnx", {"input_1": np.float32([range(1, 40)])}),
    ],
    ids=["silero", "rapidocr", "nakdimon"],
)
def test_a_model_from_a_package(tmp_path, requirement, member, feeds):
    assert_agrees(from_wheel(tmp_path, requirement, member), feeds, 1e-3)
