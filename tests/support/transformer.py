"""A one-layer encoder, spelt as PyTorch's exporter spells it, shape arithmetic and all."""

import numpy as np

from support.models import i64, noise, parse

WIDTH, HEADS, VOCABULARY = 32, 4, 50

TEXT = """
g (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, 32] pooled) {
    shape = Shape(ids)
    batch = Gather(shape, zero)
    length = Gather(shape, one)
    batches = Unsqueeze(batch, first)
    lengths = Unsqueeze(length, first)
    counted = Range(zero, length, one)
    places = Gather(positions, counted)
    words = Gather(embedding, ids)
    x = Add(words, places)

    split = Concat<axis=0>(batches, lengths, heads)
    q_rows = MatMul(x, wq)
    k_rows = MatMul(x, wk)
    v_rows = MatMul(x, wv)
    q_split = Reshape(q_rows, split)
    k_split = Reshape(k_rows, split)
    v_split = Reshape(v_rows, split)
    q = Transpose<perm=[0, 2, 1, 3]>(q_split)
    k = Transpose<perm=[0, 2, 3, 1]>(k_split)
    v = Transpose<perm=[0, 2, 1, 3]>(v_split)
    scores = MatMul(q, k)

    square = Concat<axis=0>(batches, second, lengths, lengths)
    lifted = Unsqueeze(mask, middle)
    spread = Expand(lifted, square)
    is_seen = Cast<to=9>(spread)
    masked = Where(is_seen, scores, lowest)
    weights = Softmax(masked)
    mixed = MatMul(weights, v)
    together = Transpose<perm=[0, 2, 1, 3]>(mixed)
    whole = Shape(x)
    attended = Reshape(together, whole)
    residual = Add(attended, x)
    y = LayerNormalization(residual, gain)
    pooled = ReduceMean<keepdims=0>(y, second)
}
"""


def model():
    weights = {
        name: noise((WIDTH, WIDTH), seed=seed) / 8 for seed, name in enumerate(["wq", "wk", "wv"])
    }
    return parse(
        TEXT,
        initializers=weights
        | {
            "embedding": noise((VOCABULARY, WIDTH), seed=3),
            "positions": noise((512, WIDTH), seed=4),
            "gain": noise(WIDTH, seed=5),
            "zero": np.int64(0),
            "one": np.int64(1),
            "first": i64(0),
            "second": i64(1),
            "middle": i64(1, 2),
            "heads": i64(HEADS, -1),
            "lowest": np.finfo(np.float32).min,
        },
    )


def feeds(batch, length, seed=0):
    rng = np.random.default_rng(seed)
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"ids": rng.integers(0, VOCABULARY, (batch, length)), "mask": mask.astype(np.int64)}
