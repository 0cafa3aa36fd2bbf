"""Libraries that make their own sessions of ONNX Runtime, with and without `onnxfuse.preferred()`.

python -m benchmarks.libraries [fastembed rapidocr optimum sentence-transformers piper ...]

Optimum needs transformers 4, and sentence-transformers uses it: see scripts/install_optimum.sh.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime

import onnxfuse
from benchmarks import cpu_engines, report

Work = Callable[[], Any]

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "Inference engines trade the time that they take to load for the time that they take"
TEXTS = [" ".join(SENTENCE.split()[: 4 + i % 12]) for i in range(32)]


def fastembed() -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if all(model["model"] != MINILM for model in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    model = TextEmbedding(MINILM)
    return lambda: np.array(list(model.embed(TEXTS)))


def rapidocr() -> Work:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (800, 600), "white")
    for y in range(20, 560, 70):
        line = f"Invoice {y}: total 1,234.56 EUR"
        ImageDraw.Draw(page).text((20, y), line, "black", ImageFont.load_default(32))
    engine = RapidOCR(params={"Global.log_level": "error"})
    engine(page)  # It makes its sessions when it first needs them.
    return lambda: engine(page).txts


def optimum() -> Work:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx"
    )
    inputs = AutoTokenizer.from_pretrained(MINILM)(TEXTS, padding=True, return_tensors="np")
    return lambda: model(**inputs).last_hidden_state


def sentence_transformers() -> Work:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        MINILM, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    return partial(model.encode, TEXTS)


def piper() -> Work:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    )
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: next(iter(voice.synthesize(SENTENCE, without_noise))).audio_float_array


def cut_model(rows: int, layer: str) -> Work:
    """Fifty groups, between nodes that stay with ONNX Runtime."""
    nodes = "".join(
        f"s{i} = ai.onnx.ml.Scaler<offset=[0.0], scale=[0.9]>(x{i}) {layer.format(i, i + 1)} "
        for i in range(50)
    )
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>'
        f"g (float[n,256] x0) => (float[n,256] x50) {{ {nodes} }}"
    )
    rng = np.random.default_rng(0)
    if "MatMul" in layer:
        for i in range(50):
            weights = rng.standard_normal((256, 256), np.float32) / 16
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feeds = {"x0": rng.standard_normal((rows, 256), np.float32)}
    return lambda: session.run(None, feeds)[0]


LAYERS = {
    "one node": "x{1} = Relu(s{0})",
    "a softmax": "p{0} = Softmax(s{0}) x{1} = Add(p{0}, s{0})",
    "a product": "p{0} = MatMul(s{0}, w{0}) x{1} = Tanh(p{0})",
    "a gated product": """p{0} = MatMul(s{0}, w{0}) g{0} = Sigmoid(p{0}) t{0} = Tanh(s{0})
        m{0} = Mul(g{0}, t{0}) r{0} = Add(m{0}, s{0}) x{1} = Relu(r{0})""",
    "a recurrent cell": """p{0} = MatMul(s{0}, w{0}) i{0} = Sigmoid(p{0}) f{0} = Sigmoid(s{0})
        g{0} = Tanh(p{0}) a{0} = Mul(i{0}, g{0}) b{0} = Mul(f{0}, s{0}) c{0} = Add(a{0}, b{0})
        t{0} = Tanh(c{0}) d{0} = Sub(s{0}, p{0}) o{0} = Sigmoid(d{0}) x{1} = Mul(o{0}, t{0})""",
}

LIBRARIES: dict[str, Callable[[], Work]] = {
    "fastembed": fastembed,
    "rapidocr": rapidocr,
    "optimum": optimum,
    "sentence-transformers": sentence_transformers,
    "piper": piper,
}


def checked_pair(prepare: Callable[[], Work], device: str = "cpu") -> tuple[dict[str, Work], int]:
    """The work with and without us, which must agree; and how many groups ours runs."""
    with onnxfuse.preferred(device):
        calls = {"onnxfuse": prepare()}
    calls["ONNX Runtime"] = prepare()
    before = onnxfuse.get_ep_stats()["runs"]
    theirs = calls["ONNX Runtime"]()
    if onnxfuse.get_ep_stats()["runs"] != before:
        raise ValueError("onnxfuse ran where it was not preferred")
    ours = calls["onnxfuse"]()
    is_numeric = isinstance(ours, np.ndarray)
    if not (
        np.linalg.norm(ours - theirs) <= 1e-3 * np.linalg.norm(theirs)
        if is_numeric
        else ours == theirs
    ):
        raise ValueError("the answers differ")
    return calls, onnxfuse.get_ep_stats()["runs"] - before


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=[*LIBRARIES, "cut"], help="libraries, or cut")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    cases = {name: LIBRARIES[name] for name in arguments.names if name != "cut"}
    if "cut" in arguments.names:
        for name, layer in LAYERS.items():
            cases |= {
                f"50 x {name}, {rows} rows": partial(cut_model, rows, layer)
                for rows in (1, 32, 1024)
            }
    times: report.Times = {}
    for name, prepare in cases.items():
        calls, groups = checked_pair(prepare, arguments.device)
        times[f"{name}: {groups} runs"] = cpu_engines.seconds_in_turns(calls, 1.5)
    report.print_times(times, "ms")
    report.print_ratios(times)


if __name__ == "__main__":
    main()
