"""Quantised layers on the CPU beside ONNX Runtime, and what `weights=` costs in perplexity.

python -m benchmarks.quantized
python -m benchmarks.quantized --perplexity FOLDER   # Optimum's export of a language model
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx

import onnxfuse
from benchmarks import cpu_engines, report

Layer = tuple[str, str, Any, dict[str, Any]]  # Its name, its nodes, its input and its weights.


def layers() -> Iterator[Layer]:
    rng = np.random.default_rng(0)
    # Larger weights would saturate ONNX Runtime's sums on a processor without VNNI.
    small_bytes = partial(rng.integers, -64, 64, dtype="int8")
    depth, columns = 2048, 8192
    for level in (4, 0):
        how = f"K={depth}, N={columns}, block_size=32, accuracy_level={level}"
        weights = {
            "w": rng.integers(0, 256, (columns, depth // 32, 16), "uint8"),
            "s": rng.random((columns, depth // 32), "float32"),
        }
        for rows in (1, 8, 128):
            name = f"int4, accuracy_level {level}, {rows} x {depth} x {columns}"
            x = rng.standard_normal((rows, depth), "float32")
            yield name, f"y = com.microsoft.MatMulNBits<{how}>(x, w, s)", x, weights

    x, w = rng.integers(0, 256, (128, 768), "uint8"), small_bytes((768, 3072))
    yield "int8, 128 x 768 x 3072", "y = MatMulInteger(x, w)", x, {"w": w}

    for channels, side in [(64, 56), (256, 14)]:
        body = """a = DequantizeLinear(x, s, z) b = DequantizeLinear(w, s)
            c = Conv<pads=[1,1,1,1]>(a, b) y = QuantizeLinear(c, t, z)"""
        weights = {"w": small_bytes((channels, channels, 3, 3)), "z": np.uint8(128)}
        weights |= {"s": np.float32(0.02), "t": np.float32(1)}
        x = rng.integers(0, 256, (1, channels, side, side), "uint8")
        yield f"QDQ convolution, {channels} x {side} x {side}", body, x, weights


def time_layers(threads: int) -> None:
    times: report.Times = {}
    for name, body, x, weights in layers():
        port = f"{'float' if x.dtype == np.float32 else x.dtype}{list(x.shape)} x"
        head = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
        model = onnx.parser.parse_model(f"{head} g ({port}) => (y) {{ {body} }}")
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(value), key) for key, value in weights.items()
        )
        calls = {
            engine: partial(
                cpu_engines.ENGINES[engine](model.SerializeToString(), threads), {"x": x}
            )
            for engine in ("onnxfuse", "ONNX Runtime")
        }
        ours, theirs = (call()[0].astype(np.float64) for call in calls.values())
        # Each engine quantises rows in its own way.
        if not np.linalg.norm(ours - theirs) <= 0.01 * np.linalg.norm(theirs):
            raise ValueError(f"the engines disagree on {name}")
        times[name] = cpu_engines.seconds_in_turns(calls, 0.9)
    report.print_times(times, "ms")


def print_perplexities(folder: Path, threads: int) -> None:
    """Over eight windows of 512 tokens of the language reference that comes with Python."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types")).split())
    windows = np.int64(tokenizer.encode(text).ids[: 8 * 512]).reshape(8, 1, 512)
    rows = []
    for weights in (None, "int8", "int4"):
        session = onnxfuse.Session(folder / "model.onnx", "cpu", threads, weights=weights)
        feeds = {
            port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), port.dtype)
            for port in session.get_inputs()
            if len(port.shape) == 4
        }
        feeds |= {
            "attention_mask": np.ones((1, 512), "int64"),
            "position_ids": np.arange(512)[None],
        }
        surprises = []
        for ids in windows:
            logits = session.run(["logits"], feeds | {"input_ids": ids})[0][0, :-1]
            logits -= logits.max(1, keepdims=True)
            surprises.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(511), ids[0, 1:]])
        rows.append([weights or "float32", f"{np.exp(np.mean(surprises)):.2f}"])
    report.print_table(["Weights", "Perplexity"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--perplexity", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    if arguments.perplexity:
        print_perplexities(arguments.perplexity, arguments.threads)
    else:
        time_layers(arguments.threads)


if __name__ == "__main__":
    main()
