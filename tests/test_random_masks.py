"""Random score programs, against ONNX Runtime running their nodes one by one.

A bound that is wrong for any operation hides a tile that should be seen, or spares one its mask.
"""

import random

import numpy as np
import pytest

from support.devices import Device
from support.models import assert_close, graph, i64, noise
from support.peer import open_peer

LOWEST = float(np.finfo(np.float32).min)
PROLOGUE = """qs = Shape<start=2, end=3>(q) ks = Shape<start=2, end=3>(k)
    s = Squeeze(qs) t = Squeeze(ks) rows = Range(nought, s, one) i = Unsqueeze(rows, last)
    j = Range(nought, t, one) kt = Transpose<perm=[0,1,3,2]>(k) x = MatMul(q, kt)"""


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.nodes = [PROLOGUE]
        self.constants = {"nought": np.int64(0), "one": np.int64(1), "last": i64(-1)}

    def node(self, operator, *operands):
        self.nodes.append(f"n{len(self.nodes)} = {operator}({', '.join(operands)})")
        return f"n{len(self.nodes) - 1}"

    def constant(self, dtype, *choices):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.array(self.rng.choice(choices), dtype)
        return name

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def integer(self, depth):
        def number():
            return self.constant("int64", -70, -1, 2, 3, 64, 100, 129, 0x5851F42D4C957F2D)

        def inner():
            return self.integer(depth - 1)

        if depth == 0:
            return self.rng.choice(["i", "j", "i", "j", "by_key", "by_query", "t"])
        return self.pick(
            inner,
            lambda: self.node("Sub", "i", "j"),
            lambda: self.node(
                self.rng.choice(["Add", "Sub", "Min", "Max", "Mul"]), inner(), inner()
            ),
            lambda: self.node(self.rng.choice(["Add", "Mul", "Div", "Mod"]), inner(), number()),
            lambda: self.node(self.rng.choice(["Neg", "Abs"]), inner()),
            lambda: self.node("Where", self.condition(0), inner(), inner()),
        )

    def condition(self, depth):
        def inner():
            return self.condition(depth - 1)

        comparison = self.rng.choice(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
        if depth == 0:
            return self.pick(
                lambda: "blocks",
                lambda: self.node("Cast<to=9>", self.integer(0)),
                lambda: self.node(comparison, self.integer(1), self.integer(0)),
                lambda: self.node(
                    comparison, self.integer(2), self.constant("int64", 0, 1, 64, 90)
                ),
                lambda: self.node(comparison, self.real(), self.constant("float32", 0, 63.5, -65)),
            )
        return self.pick(
            inner,
            lambda: self.node("Not", inner()),
            lambda: self.node(self.rng.choice(["And", "Or", "Xor"]), inner(), inner()),
        )

    def real(self):
        return self.node("Cast<to=1>", self.integer(1))

    def scores(self, depth):
        if depth == 0:
            return "x"
        inner, zero = self.scores(depth - 1), self.constant("float32", 0)
        penalty = self.constant("float32", -np.inf, LOWEST, -1e12, -3)

        def flags():
            return self.node("Cast<to=1>", self.condition(1))

        return self.pick(
            lambda: self.node("Where", self.condition(2), inner, penalty),
            lambda: self.node("Where", self.condition(1), penalty, inner),
            lambda: self.node("Add", inner, self.node("Where", self.condition(2), zero, penalty)),
            lambda: self.node(
                "Add", self.node("Mul", flags(), self.constant("float32", LOWEST)), inner
            ),
            lambda: self.node(
                "Sub", inner, self.node("Mul", flags(), self.constant("float32", 1e12))
            ),
            lambda: self.node("Add", inner, self.node("Sin", self.node("Cast<to=1>", "by_key"))),
            lambda: self.node("Mul", inner, self.constant("float32", 0.5, -0.5, 1.25)),
            lambda: self.node("Mul", self.constant("float32", 0.5), inner),
            lambda: self.node("Max", inner, self.constant("float32", LOWEST, -1e12, -1)),
            lambda: self.node("Min", inner, self.constant("float32", -LOWEST, 1)),
            lambda: self.node("Where", self.node("Less", inner, zero), penalty, inner),
            lambda: self.node("Tanh", inner),
        )


def feeds_of(seed):
    rng = np.random.default_rng(seed)
    queries, keys = rng.choice([1, 40, 64, 130, 257]), rng.choice([65, 128, 200, 321])
    coarse = rng.random((2, 1, 3, 4)) < 0.6
    return {
        "q": noise((2, 2, queries, 8)),
        "k": noise((2, 2, keys, 8), seed=1),
        "v": noise((2, 2, keys, 8), seed=2),
        "by_key": np.sort(rng.integers(0, 3, (2, 1, 1, keys))),
        "by_query": np.sort(rng.integers(0, 3, (2, 1, queries, 1)), 2),
        "blocks": coarse.repeat(96, 2).repeat(96, 3)[..., :queries, :keys].copy(),
    }


def check(device, seed):
    """Gives the attention's schedule."""
    writer, feeds = Writer(seed), feeds_of(seed)
    scores = writer.scores(seed % 3 + 1)
    body = f"{' '.join(writer.nodes)} p = Softmax({scores}) y = MatMul(p, v)"
    model = graph(body, feeds, "y", dynamic=seed % 2 == 0, **writer.constants)
    session = device.session(model)
    assert_close(session.run(None, feeds)[0], open_peer(model).run(None, feeds)[0], atol=1e-4)
    steps = session.explain(feeds).steps
    return "".join(step.schedule for step in steps if step.kind == "attention")


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_many_on_the_cpu(first):
    schedules = [check(Device("cpu"), seed) for seed in range(first, first + 100)]
    assert sum("tiles skipped" in schedule for schedule in schedules) >= 50


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_some_on_either_device(device, seed):
    check(device, seed)
