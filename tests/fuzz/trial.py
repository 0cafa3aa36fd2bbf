"""One random graph with its feeds, and what may go wrong with it."""

from collections import Counter
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx

import onnxfuse
from fuzz import moves
from fuzz.graph import SYMBOLS, Grade, Graph, InapplicableError
from support.models import is_float
from support.peer import open_peer


@dataclass
class Trial:
    model: onnx.ModelProto
    feeds: list  # For several runs of one session.
    tolerances: dict  # By the name of each value: 0, or absolute and relative at once.
    is_tame: bool


def _grow(g, choices):
    nodes = g.random.randint(1, 40)
    while len(g.nodes) < nodes:
        marks = [(items, len(items)) for items in (g.nodes, g.initializers, g.inputs)]
        try:
            g.values.append((g.random.choice(choices) if g.values else moves.fresh_input)(g))
        except InapplicableError:
            for items, count in marks:
                del items[count:]


def _random_array(rng, shape, dtype, is_tame):
    x = np.asarray(
        rng.integers(-4 * (dtype.kind not in "ub"), 2 if dtype.kind == "b" else 5, shape)
    ).astype(dtype)
    if not is_tame and dtype.kind != "b" and rng.random() < 0.25:
        limits = None if is_float(dtype) else np.iinfo(dtype)
        specials = [limits.min, limits.max] if limits else [np.nan, np.inf, -np.inf, -0.0]
        x = np.where(rng.random(shape) < 0.03, rng.choice(np.array(specials, dtype), shape), x)
    layout = rng.integers(8 * (x.ndim > 0) + 1)
    if layout == 1:
        return x.T.copy().T
    if layout == 2:
        return np.flip(np.flip(x).copy())
    if layout == 3:
        return x.repeat(2, -1)[..., ::2]
    return np.broadcast_to(x[:1], shape) if layout == 4 else x


def make_trial(seed, is_tame=None, more_moves=()):
    g = Graph(seed, seed % 4 == 0 if is_tame is None else is_tame)
    _grow(g, [*moves.MOVES, *more_moves])
    read = {name for node in g.nodes for name in node.input}
    outputs = [v for v in g.values if v.name not in read or g.random.random() < 0.1]
    if not g.is_tame and g.random.random() < 0.1:
        outputs.append(outputs[0])

    rng = np.random.default_rng(seed)
    feeds = []
    for _ in range(4):
        sizes = {
            name: rng.choice([1, 1, 2, 3, 4, 8, 9, 16, 19] + [0] * (not g.is_tame))
            for name in SYMBOLS
        }
        shapes = [[s if isinstance(s, int) else sizes[s[0]] for s in x.shape] for x in g.inputs]
        feeds.append(
            {
                x.name: _random_array(rng, shape, x.dtype, g.is_tame)
                for x, shape in zip(g.inputs, shapes, strict=True)
            }
        )
    tolerances = {
        v.name: 24 * float(ml_dtypes.finfo(v.dtype).eps) * (1 + 3 * (v.dtype.itemsize > 2))
        if v.grade == Grade.CLOSE
        else 0
        for v in g.values
    }
    return Trial(g.model(outputs), feeds, tolerances, g.is_tame)


def differs(ours, theirs, tolerance):
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return True
    if not is_float(ours.dtype):
        return not np.array_equal(ours, theirs)
    return not np.allclose(
        ours.astype(float), theirs.astype(float), tolerance, tolerance, equal_nan=True
    )


def compare(trial, session, oracle):
    """What is wrong with `session`, if anything. Its last run repeats its first."""
    for number, feeds in enumerate([*trial.feeds, trial.feeds[0]]):
        expected = oracle.run(None, feeds)
        try:
            results = session.run(None, feeds)
        except onnxfuse.Error as error:
            return f"run {number}: {error}"
        for port, ours, theirs in zip(trial.model.graph.output, results, expected, strict=True):
            if differs(ours, theirs, trial.tolerances[port.name]):
                return f"run {number}: {port.name} is {ours!r}, not {theirs!r}"
    return None


def open_peer_if_able(trial, tally):
    """ONNX Runtime lacks kernels for many types, and refuses some empty tensors."""
    try:
        peer = open_peer(trial.model)
        for feeds in trial.feeds:
            peer.run(None, feeds)
    except Exception as error:
        tally[type(error).__name__] += 1
        return None
    tally["compared"] += 1
    return peer


def find_fault(trial, open_session, tally=None):
    """The engine against the reference evaluator, and that against ONNX Runtime.

    `tally` counts the graphs that ONNX Runtime ran, and by their errors those that it did not.
    """
    reference = onnxfuse.Session(trial.model, "reference")
    if fault := compare(trial, open_session(trial.model), reference):
        return fault
    peer = trial.is_tame and open_peer_if_able(trial, Counter() if tally is None else tally)
    fault = peer and compare(trial, reference, peer)
    return fault and f"the reference against ONNX Runtime, {fault}"
