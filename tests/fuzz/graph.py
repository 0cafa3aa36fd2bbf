"""A graph under construction, which knows enough about each value to keep itself valid."""

import enum
import random
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper

from support.models import FLOATS, INTEGERS, is_float

SYMBOLS = ("a", "b", "c")
SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 17, 33)
LARGEST_SYMBOL = 19
MOST_ELEMENTS = 6000
BOOL, INT64, FLOAT32 = np.dtype(bool), np.dtype("int64"), np.dtype("float32")


class Grade(enum.IntEnum):
    """How far correct implementations may disagree on a value, which limits what may read it."""

    SMALL = 0  # Whole numbers so small that sums of them are exact in any order.
    EXACT = 1
    UNROUNDED = 2  # Exact once it is rounded to its half type, which fusion may put off.
    CLOSE = 3  # Of the order of 1, and within a few ulps of that.


@dataclass(frozen=True)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple  # Of sizes, and of (name, greatest size) for those that vary.
    grade: Grade

    @property
    def rank(self):
        return len(self.shape)


def greatest(size):
    return size if isinstance(size, int) else size[1]


def most_elements(shape):
    return int(np.prod([greatest(size) for size in shape], dtype=object))


class InapplicableError(Exception):
    """A move does not suit the values that it drew."""


def require(condition):
    if not condition:
        raise InapplicableError


class Graph:
    """A tame graph keeps to the types and values on which ONNX Runtime agrees with the standard."""

    def __init__(self, seed, is_tame):
        self.random, self.is_tame = random.Random(seed), is_tame
        self.nodes, self.initializers, self.inputs, self.values = [], [], [], []
        self.count = 0
        self.types = [FLOAT32, FLOAT32, np.dtype("int32"), INT64, BOOL]
        if not is_tame:
            self.types += [*FLOATS, *FLOATS, *INTEGERS]

    def fresh(self, prefix="v"):
        self.count += 1
        return f"{prefix}{self.count}"

    def unknown_size(self, most):
        return (self.fresh("size"), most)

    def constant(self, values, dtype=INT64):
        array = np.asarray(values).astype(dtype)
        self.initializers.append(numpy_helper.from_array(array, self.fresh("c")))
        return Value(self.initializers[-1].name, array.dtype, array.shape, Grade.SMALL)

    def weight(self, shape, dtype):
        rng = np.random.default_rng(self.random.getrandbits(32))
        return self.constant(rng.integers(-2 * (dtype.kind not in "ub"), 3, shape), dtype)

    def new_input(self, dtype=None, shape=None):
        """Or a weight, now and then."""
        dtype = self.random.choice(self.types) if dtype is None else dtype
        if shape is None:
            sizes = [*SIZES, *[(symbol, LARGEST_SYMBOL) for symbol in SYMBOLS] * 2]
            shape = tuple(self.random.choices(sizes, k=self.random.choice([0, 1, 2, 2, 3, 3, 4])))
        shape = tuple(size if isinstance(size, int) or size[0] in SYMBOLS else 1 for size in shape)
        require(most_elements(shape) <= MOST_ELEMENTS)
        if all(isinstance(size, int) for size in shape) and self.random.random() < 0.3:
            return self.weight(shape, dtype)
        self.inputs.append(Value(self.fresh("x"), dtype, shape, Grade.SMALL))
        return self.inputs[-1]

    def pick(self, suits=lambda value: True):
        """Recent values are likelier, which makes chains."""
        candidates = [value for value in self.values if suits(value)]
        require(candidates)
        return candidates[-1 - min(int(self.random.expovariate(0.5)), len(candidates) - 1)]

    def add(self, op, inputs, like, attributes=None, outputs=None, **changes):
        """A node whose first result is as `like`, but for `changes`."""
        result = replace(like, name=self.fresh(), **changes)
        require(most_elements(result.shape) <= MOST_ELEMENTS and result.rank <= 6)
        names = ["" if value is None else value.name for value in inputs]
        domain, _, op = op.rpartition(".")
        outputs = [name or result.name for name in outputs or [None]]
        self.nodes.append(helper.make_node(op, names, outputs, domain=domain, **(attributes or {})))
        return result

    def exact(self, x):
        require(x.grade < Grade.CLOSE)
        return self.add("Max", [x, x], x, grade=Grade.EXACT) if x.grade == Grade.UNROUNDED else x

    def small(self, x):
        require(x.grade < Grade.CLOSE and x.dtype != BOOL)
        if x.grade == Grade.SMALL or not (is_float(x.dtype) or self.is_tame):
            return x
        bounds = [self.constant(bound, x.dtype) for bound in (-4, 4)]
        x = self.add("Clip", [x, *bounds], x, grade=Grade.SMALL)
        return self.add("Round", [x], x) if is_float(x.dtype) else x

    @staticmethod
    def computed(dtype):
        """The grade of one correctly rounded operation on exact operands."""
        return Grade.UNROUNDED if is_float(dtype) and dtype.itemsize == 2 else Grade.EXACT

    def model(self, outputs):
        def declare(value, shape=None):
            code = helper.np_dtype_to_tensor_dtype(value.dtype)
            return helper.make_tensor_value_info(value.name, code, shape)

        inputs = [
            declare(x, [s if isinstance(s, int) else s[0] for s in x.shape]) for x in self.inputs
        ]
        graph = helper.make_graph(self.nodes, "g", inputs, map(declare, outputs), self.initializers)
        versions = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1}
        opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
