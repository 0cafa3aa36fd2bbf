"""Writes the demo: a small text classifier with random weights, an input, and its known result.

The result is computed here with NumPy in float64, so it owes nothing to onnxfuse.
"""

from pathlib import Path

import numpy as np
import onnx

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
demo (int64[batch, length] tokens) => (float[batch, 5] probabilities)
<int64[1] features = {2}, int64[1] words = {1}, float epsilon = {0.00001}> {
    embedded = Gather(embedding, tokens)
    squared = Mul(embedded, embedded)
    power = ReduceMean(squared, features)
    padded = Add(power, epsilon)
    size = Sqrt(padded)
    normalised = Div(embedded, size)
    projected = MatMul(normalised, hidden)
    shifted = Add(projected, bias)
    activated = Tanh(shifted)
    pooled = ReduceMean<keepdims = 0>(activated, words)
    logits = MatMul(pooled, classes)
    top = ReduceMax(logits, words)
    lowered = Sub(logits, top)
    raised = Exp(lowered)
    total = ReduceSum(raised, words)
    probabilities = Div(raised, total)
}
"""


def main() -> None:
    folder = Path(__file__).parent
    rng = np.random.default_rng(0)
    shapes = {"embedding": (100, 32), "hidden": (32, 64), "bias": (64,), "classes": (64, 5)}
    weights = {name: (rng.standard_normal(s) / 4).astype(np.float32) for name, s in shapes.items()}
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(w, name) for name, w in weights.items()
    )
    onnx.save(model, folder / "model.onnx")

    tokens = rng.integers(0, 100, (8, 24))
    x = weights["embedding"].astype(np.float64)[tokens]
    x /= np.sqrt((x * x).mean(2, keepdims=True) + 1e-5)
    raised = np.exp(np.tanh(x @ weights["hidden"] + weights["bias"]).mean(1) @ weights["classes"])
    np.save(folder / "tokens.npy", tokens)
    np.save(
        folder / "probabilities.npy", (raised / raised.sum(1, keepdims=True)).astype(np.float32)
    )


if __name__ == "__main__":
    main()
