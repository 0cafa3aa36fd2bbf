"""One member of each family of operators, at a realistic size, beside ONNX Runtime on the CPU.

python -m benchmarks.operators [--device cuda] [--only PATTERN]
"""

import argparse
import re
from functools import partial
from typing import Any

import numpy as np
import onnx

import onnxfuse
from benchmarks import report
from benchmarks.cpu_engines import Feeds, open_onnxruntime, seconds_in_turns

RNG = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1) -> Any:
    return RNG.standard_normal(shape, np.float32) * np.float32(scale)


def whole(high: int, *shape: int, dtype: str = "int64") -> Any:
    return RNG.integers(0, high, shape).astype(dtype)


def boxes(count: int) -> Any:
    corners = RNG.random((count, 2), np.float32) * 600
    return np.hstack([corners, corners + 20 + RNG.random((count, 2), np.float32) * 100])


def cases() -> dict[str, tuple[str, Feeds, Feeds]]:
    """For each: a node, its inputs and its constants."""
    image, features = {"x": normal(1, 3, 1080, 1920)}, {"x": normal(1, 64, 112, 112)}
    rows, step = {"x": normal(128, 768)}, {"scale": np.float32(0.02)}
    heads = {name: normal(1, 12, 512, 64) for name in "qkv"}
    four_bits = {
        "w": whole(256, 2048, 64, 16, dtype="uint8"),
        "scales": normal(2048, 64, scale=0.01),
    }
    n_bits = "y = com.microsoft.MatMulNBits<K=2048, N=2048, bits=4, block_size=32>(x, w, scales)"
    return {
        "TopK, 50 of 150,000": ("y, i = TopK(x, k)", {"x": normal(1, 150_000)}, {"k": [50]}),
        "TopK, a whole sort of 10^6": ("y, i = TopK(x, k)", {"x": normal(10**6)}, {"k": [10**6]}),
        "CumSum of 10^7": ("y = CumSum(x, axis)", {"x": normal(10**7) + 1}, {"axis": 0}),
        "Unique of 10^6": ("y = Unique(x)", {"x": whole(10**4, 10**6)}, {}),
        "NonZero of 10^7": ("y = NonZero(x)", {"x": whole(10, 4000, 2500) == 0}, {}),
        "ScatterElements, 10^6 sums": (
            'y = ScatterElements<reduction="add">(x, i, u)',
            {"x": normal(10**5), "i": whole(10**5, 10**6), "u": normal(10**6)},
            {},
        ),
        "GatherElements of 10^6": (
            "y = GatherElements<axis=1>(x, i)",
            {"x": normal(1000, 1000), "i": whole(1000, 1000, 1000)},
            {},
        ),
        "Pad, 1080p, reflected": ('y = Pad<mode="reflect">(x, p)', image, {"p": [0, 0, 3, 3] * 2}),
        "Resize, 1080p to 720p, linear": (
            'y = Resize<mode="linear">(x, , , s)',
            image,
            {"s": [1, 3, 720, 1280]},
        ),
        "Resize, 1080p to 4K, nearest": ("y = Resize(x, , , s)", image, {"s": [1, 3, 2160, 3840]}),
        "GridSample, 64 x 112 x 112": (
            "y = GridSample(x, grid)",
            features | {"grid": normal(1, 112, 112, 2, scale=0.5)},
            {},
        ),
        "RoiAlign, 300 regions": (
            "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2, spatial_scale=0.125>"
            "(x, r, i)",
            features | {"r": boxes(300), "i": whole(1, 300)},
            {},
        ),
        "MaxPool, 64 x 112 x 112": (
            "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
            features,
            {},
        ),
        "ConvTranspose, 64 x 112 x 112": (
            "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)",
            features,
            {"w": normal(64, 32, 4, 4, scale=0.1)},
        ),
        "NonMaxSuppression of 10,000": (
            "y = NonMaxSuppression(b, s, most, overlap)",
            {"b": boxes(10_000)[None], "s": normal(1, 1, 10_000)},
            {"most": [10_000], "overlap": np.float32([0.5])},
        ),
        "LSTM, 500 steps of 256": (
            "y = LSTM<hidden_size=256>(x, w, r)",
            {"x": normal(500, 1, 128)},
            {"w": normal(1, 1024, 128, scale=0.05), "r": normal(1, 1024, 256, scale=0.05)},
        ),
        "STFT, 30 s in frames of 400": (
            "y = STFT(x, hop, window)",
            {"x": normal(1, 480_000, 1)},
            {"hop": 160, "window": np.hanning(400).astype(np.float32)},
        ),
        "DFT of 2^20": ("y = DFT(x)", {"x": normal(1, 1 << 20, 2)}, {}),
        "Einsum, 12 x 512 x 512 x 64": (
            'y = Einsum<equation="bhsd,bhtd->bhst">(q, k)',
            {"q": heads["q"], "k": heads["k"]},
            {},
        ),
        "Attention, 12 x 512 x 64": ("y = Attention<is_causal=1>(q, k, v)", heads, {}),
        "Det, 1,000 of 16 x 16": ("y = Det(x)", {"x": normal(1000, 16, 16, scale=0.4)}, {}),
        "InstanceNormalization": (
            "y = InstanceNormalization(x, w, w)",
            features,
            {"w": normal(64)},
        ),
        "SoftmaxCrossEntropyLoss": (
            "y = SoftmaxCrossEntropyLoss(x, i)",
            {"x": normal(128, 32_000), "i": whole(32_000, 128)},
            {},
        ),
        "QuantizeLinear, 1080p": ("y = QuantizeLinear(x, scale)", image, step),
        "MatMulInteger, 128 x 768 x 3072": (
            "y = MatMulInteger(x, w)",
            {"x": whole(256, *rows["x"].shape, dtype="uint8")},
            {"w": whole(64, 768, 3072, dtype="int8")},
        ),
        "MatMulNBits, 1 x 2048 x 2048": (n_bits, {"x": normal(1, 2048)}, four_bits),
        "MatMulNBits, 128 x 2048 x 2048": (n_bits, {"x": normal(128, 2048)}, four_bits),
    }


def make_model(node: str, feeds: Feeds, constants: Feeds) -> bytes:
    # ONNX Runtime lacks the newest versions of some operators.
    imports = f'["" : {23 if "Attention" in node else 21}, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: {imports}> g () => (y) {{ {node} }}"
    )
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model.SerializeToString()


def run_and_wait(session: onnxfuse.Session, feeds: Feeds) -> list[Any]:
    results = session.run(None, feeds)
    session.synchronize()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", default="", help="a pattern for the names")
    arguments = parser.parse_args()
    times: report.Times = {}
    for name, (node, feeds, constants) in cases().items():
        if not re.search(arguments.only, name):
            continue
        model = make_model(node, feeds, constants)
        placed = (
            feeds
            if arguments.device == "cpu"
            else {k: onnxfuse.Tensor(x) for k, x in feeds.items()}
        )
        calls = {
            "onnxfuse": partial(
                run_and_wait, onnxfuse.Session(model, arguments.device, arguments.threads), placed
            ),
            "ONNX Runtime": partial(open_onnxruntime(model, arguments.threads), feeds),
        }
        ours, theirs = (np.asarray(call()[0]).astype(np.float64) for call in calls.values())
        tolerance = 2e-3 * np.abs(theirs).max() if "Suppression" not in name else 0
        np.testing.assert_allclose(ours, theirs, 0, tolerance, err_msg=name)
        times[name] = seconds_in_turns(calls, 0.3)
    report.print_times(times, "ms")


if __name__ == "__main__":
    main()
