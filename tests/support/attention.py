"""Attention by its definition, in float64."""

import numpy as np

from support.models import exact


def attend(q, k, v, visible=True, bias=0.0):
    """Keys and values may have fewer heads. A query that sees no key gives zeros."""
    k, v = (np.repeat(exact(x), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = exact(q) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + exact(np.asarray(bias))
    scores = np.where(visible, scores, -np.inf)
    top = scores.max(3, keepdims=True)
    weights = np.exp(scores - np.where(np.isinf(top), 0, top))
    return weights / np.maximum(weights.sum(3, keepdims=True), 1e-300) @ v
