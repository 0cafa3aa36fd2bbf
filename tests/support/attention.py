"""Attention by its definition, in float64."""

import ml_dtypes
import numpy as np

import onnxfuse
from support.models import assert_close, exact


def attend(q, k, v, visible=True, bias=0.0, *, squeeze=np.positive, sinks=-np.inf):
    """Keys and values may have fewer heads. A query that sees no key gives zeros."""
    k, v = (np.repeat(exact(x), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = squeeze(exact(q) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])) + exact(np.asarray(bias))
    scores = np.where(visible, scores, -np.inf)
    top = scores.max(3, keepdims=True)
    top = np.where(np.isinf(top), 0, top)
    weights = np.exp(scores - top)
    return weights @ v / np.maximum(weights.sum(3, keepdims=True) + np.exp(sinks - top), 1e-300)


def assert_attends(actual, expected, rounds_scores=False):
    """A half type rounds each weight and the result once; the values are of the order of 1.

    A score of up to 8 that is rounded too moves its weight by four times as much.
    """
    is_half = actual.dtype.itemsize == 2
    atol = float(ml_dtypes.finfo(actual.dtype).eps) * (1 + 4 * rounds_scores) if is_half else 1e-5
    assert_close(actual, expected, ulps=1 if is_half else 4, atol=atol)


def runs_wgmma(device, dtype):
    """Whether attention that is large enough takes the kernel for compute capability 9.0."""
    rows = {row.name: row.available for row in onnxfuse.implementations()}
    return device.name == "cuda" and dtype != "float32" and rows["hopper_attention"]
