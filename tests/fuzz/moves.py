"""The ways in which a random graph grows. Each adds a few nodes, and gives one new value."""

import numpy as np
from onnx import ValueInfoProto, helper

from fuzz.graph import BOOL, FLOAT32, INT64, Grade, greatest, require
from support.models import is_float

MOVES = []
BYTES = [np.dtype("uint8"), np.dtype("int8")]


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def is_number(x):
    return x.dtype != BOOL


def is_real(x):
    return is_float(x.dtype)


def with_size(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def pick_axis(g, suits=lambda value: True):
    x = g.pick(lambda value: value.rank > 0 and suits(value))
    return x, g.random.randrange(x.rank)


def signed(g, axis, rank):
    return g.random.choice([axis, axis - rank])


def broadcast(first, second):
    rank = max(len(first), len(second))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (first, second)), strict=True))
    return (
        tuple(b if a == 1 else a for a, b in pairs)
        if all(a == b or 1 in (a, b) for a, b in pairs)
        else None
    )


def partner(g, x, dtype=None):
    dtype = x.dtype if dtype is None else dtype
    if g.random.random() < 0.6:
        return g.pick(lambda y: y.dtype == dtype and broadcast(x.shape, y.shape) is not None)
    shape = [g.random.choice([size, size, 1]) for size in x.shape]
    return g.new_input(dtype, shape[g.random.randint(0, x.rank) :])


def cast(g, x, dtype, grade=Grade.EXACT):
    return g.add(
        "Cast", [x], x, {"to": helper.np_dtype_to_tensor_dtype(dtype)}, dtype=dtype, grade=grade
    )


@move(1)
def fresh_input(g):
    return g.new_input()


@move(8)
def arithmetic(g):
    x = g.pick(is_number)
    y = partner(g, x)
    op = g.random.choice(["Add", "Sub", "Mul", "Add", "Mul", "Max", "Min", "Div", "Mod"])
    shape = broadcast(x.shape, y.shape)
    if Grade.CLOSE in (x.grade, y.grade):
        require(
            op in ("Add", "Sub", "Max", "Min") and {x.grade, y.grade} <= {Grade.SMALL, Grade.CLOSE}
        )
        return g.add(op, [x, y], x, shape=shape, grade=Grade.CLOSE)
    x, y = (g.small(v) if g.is_tame else g.exact(v) for v in (x, y))
    if op in ("Div", "Mod"):
        # The sign of a zero is not pinned down, nor the last bit of a half's quotient.
        require(not g.is_tame and (not is_real(x) or (op == "Div" and x.dtype.itemsize > 2)))
        y = g.add("Abs", [y], y) if is_real(y) else y
    return g.add(op, [x, y], x, shape=shape, grade=g.computed(x.dtype))


@move(4)
def exact_function(g):
    x = g.pick(is_number)
    op = g.random.choice(["Abs", "Neg", "Relu", "Sign", "Floor", "Ceil", "Round", "Identity"])
    require(x.dtype.kind != "u" or op not in ("Neg", "Relu"))
    require(is_real(x) or op not in ("Floor", "Ceil", "Round"))
    return g.add(op, [x if op in ("Abs", "Neg", "Relu", "Identity") else g.exact(x)], x)


@move(3)
def smooth_function(g):
    x = g.pick(is_real)
    op = g.random.choice(["Tanh", "Sigmoid", "Erf", "Softsign", "HardSigmoid", "Atan"])
    return g.add(op, [x if x.grade == Grade.CLOSE else g.exact(x)], x, grade=Grade.CLOSE)


@move(3)
def comparison(g):
    x = g.pick()
    x, y = g.exact(x), g.exact(partner(g, x))
    ops = ["Less", "GreaterOrEqual", "Equal"] if is_number(x) else ["And", "Or", "Xor", "Equal"]
    return g.add(
        g.random.choice(ops),
        [x, y],
        x,
        dtype=BOOL,
        shape=broadcast(x.shape, y.shape),
        grade=Grade.SMALL,
    )


@move(2)
def selection(g):
    x = g.pick()
    y, condition = g.exact(partner(g, x)), partner(g, x, BOOL)
    shape = broadcast(broadcast(x.shape, y.shape), condition.shape)
    require(shape is not None)
    return g.add("Where", [condition, g.exact(x), y], x, shape=shape, grade=Grade.EXACT)


@move(3)
def conversion(g):
    x = g.pick(lambda value: value.grade < Grade.CLOSE)
    return cast(g, g.small(x) if g.is_tame and is_number(x) else x, g.random.choice(g.types))


@move(7)
def reduction(g):
    x = g.pick(is_number)
    axes = g.random.sample(range(x.rank), g.random.randint(min(x.rank, 1), x.rank))
    keeps = g.random.random() < 0.6
    shape = tuple(1 if a in axes else s for a, s in enumerate(x.shape) if keeps or a not in axes)
    op = g.random.choice(["Sum", "Sum", "Max", "Min", "L1", "SumSquare", "Mean", "Prod"])
    grade = max(x.grade, Grade.EXACT)
    if op == "Mean":
        require(is_real(x))
        x, grade = x if x.grade == Grade.CLOSE else g.small(x), Grade.CLOSE
    elif op not in ("Max", "Min"):
        require(op != "Prod" or not (is_real(x) or g.is_tame))
        x, grade = g.small(x), g.computed(x.dtype)
    listed = g.constant([signed(g, axis, x.rank) for axis in axes])
    return g.add(f"Reduce{op}", [x, listed], x, {"keepdims": keeps}, shape=shape, grade=grade)


@move(2)
def position_of_extreme(g):
    x, axis = pick_axis(g, is_number)
    require(isinstance(x.shape[axis], int) and x.shape[axis] > 0)
    attributes = {"axis": axis, "select_last_index": g.random.random() < 0.5}
    shape = with_size(x.shape, axis, 1)
    op = g.random.choice(["ArgMax", "ArgMin"])
    return g.add(op, [g.exact(x)], x, attributes, dtype=INT64, shape=shape, grade=Grade.EXACT)


@move(2)
def softmax(g):
    x, axis = pick_axis(g, is_real)
    x = x if x.grade == Grade.CLOSE else g.small(x)
    return g.add("Softmax", [x], x, {"axis": axis}, grade=Grade.CLOSE)


@move(1)
def ordering(g):
    x, axis = pick_axis(g, is_number)
    if g.random.random() < 0.5:
        flags = {name: g.random.random() < 0.5 for name in ("exclusive", "reverse")}
        return g.add("CumSum", [g.small(x), g.constant(axis)], x, flags, grade=g.computed(x.dtype))
    require(isinstance(x.shape[axis], int) and x.shape[axis] > 0)
    k = g.random.randint(1, x.shape[axis])
    attributes = {"axis": axis, "largest": g.random.random() < 0.5}
    changes = {"dtype": INT64, "shape": with_size(x.shape, axis, k), "grade": Grade.EXACT}
    return g.add("TopK", [g.exact(x), g.constant([k])], x, attributes, [g.fresh(), None], **changes)


@move(5)
def transposition(g):
    x = g.pick(lambda value: value.rank > 1)
    order = g.random.sample(range(x.rank), x.rank)
    return g.add("Transpose", [x], x, {"perm": order}, shape=tuple(x.shape[a] for a in order))


@move(4)
def slicing(g):
    x, axis = pick_axis(g)
    step = g.random.choice([1, 1, 1, 2, 3, -1, -2])
    start = g.random.choice([0, 0, 1, 2, 5, -1, -2, -3] + ([] if g.is_tame else [-99, 99]))
    end = g.random.choice([2**62, 2**62, -(2**62), -1, -2, 0, 1, 4, 9])
    size = x.shape[axis]
    if isinstance(size, int):
        size = len(range(size)[max(start, -size) : end : step])
        require(size > 0 or not g.is_tame)
    else:
        require(not g.is_tame)
        size = g.unknown_size(greatest(size))
    bounds = [g.constant([number]) for number in (start, end, signed(g, axis, x.rank), step)]
    return g.add("Slice", [x, *bounds], x, shape=with_size(x.shape, axis, size))


def shape_of(g, x, start=0, end=None):
    end = x.rank if end is None else end
    return g.add(
        "Shape",
        [x],
        x,
        {"start": start, "end": end},
        dtype=INT64,
        shape=(end - start,),
        grade=Grade.EXACT,
    )


def joined(g, parts, axis=0):
    sizes = [part.shape[axis] for part in parts]
    size = (
        sum(sizes)
        if all(isinstance(s, int) for s in sizes)
        else g.unknown_size(sum(map(greatest, sizes)))
    )
    grades = {part.grade for part in parts}
    require(Grade.CLOSE not in grades or grades <= {Grade.SMALL, Grade.CLOSE})
    shape = with_size(parts[0].shape, axis, size)
    return g.add("Concat", parts, parts[0], {"axis": axis}, shape=shape, grade=max(grades))


@move(4)
def reshaping(g):
    x, axis = pick_axis(g)
    sizes = x.shape[axis : axis + 2]
    if isinstance(sizes[0], int) and sizes[0] % 2 == 0 and g.random.random() < 0.6:
        new, end = g.random.choice([(2, sizes[0] // 2), (sizes[0] // 2, 2)]), axis + 1
        middle = g.constant(new)
    else:
        total, end = int(np.prod(list(map(greatest, sizes)))), axis + len(sizes)
        new = (total if all(isinstance(s, int) for s in sizes) else g.unknown_size(total),)
        middle = g.add("ReduceProd", [shape_of(g, x, axis, end)], g.constant([0]))
    target = joined(g, [shape_of(g, x, 0, axis), middle, shape_of(g, x, end)])
    return g.add(
        "Reshape", [x, target], x, {"allowzero": 1}, shape=x.shape[:axis] + new + x.shape[end:]
    )


@move(1)
def reshaping_like_another(g):
    x = g.pick()
    other = g.pick(
        lambda y: y.shape != x.shape and sorted(map(str, y.shape)) == sorted(map(str, x.shape))
    )
    return g.add("Reshape", [x, shape_of(g, other)], x, {"allowzero": 1}, shape=other.shape)


@move(2)
def unit_axes(g):
    x = g.pick()
    axis = g.random.randint(0, x.rank)
    if x.shape[axis : axis + 1] == (1,):
        return g.add(
            "Squeeze", [x, g.constant([axis])], x, shape=x.shape[:axis] + x.shape[axis + 1 :]
        )
    return g.add(
        "Unsqueeze", [x, g.constant([axis])], x, shape=(*x.shape[:axis], 1, *x.shape[axis:])
    )


@move(2)
def expansion(g):
    x = g.pick()
    other = g.pick(lambda y: broadcast(x.shape, y.shape) not in (None, x.shape))
    return g.add("Expand", [x, shape_of(g, other)], x, shape=broadcast(x.shape, other.shape))


@move(3)
def concatenation(g):
    x, axis = pick_axis(g)

    def fits(y):
        is_alike = (y.dtype, y.rank) == (x.dtype, x.rank)
        return is_alike and with_size(y.shape, axis, 0) == with_size(x.shape, axis, 0)

    return joined(g, [x, *(g.pick(fits) for _ in range(g.random.choice([1, 1, 2, 5])))], axis)


@move(2)
def padding(g):
    x, axis = pick_axis(g, is_number)
    size, pads = x.shape[axis], [g.random.randint(0, 3) for _ in range(2)]
    is_fixed = isinstance(size, int)
    mode = (
        g.random.choice(["constant", "edge", "reflect", "wrap"])
        if is_fixed and size > 3
        else "constant"
    )
    size = size + sum(pads) if is_fixed else g.unknown_size(greatest(size) + sum(pads))
    operands = [
        x,
        g.constant(pads),
        g.constant(g.random.choice([0, 1]), x.dtype),
        g.constant([axis]),
    ]
    return g.add("Pad", operands, x, {"mode": mode}, shape=with_size(x.shape, axis, size))


@move(2)
def gathering(g):
    x, axis = pick_axis(g)
    size = x.shape[axis]
    require(isinstance(size, int) and size > 0)
    source = g.pick(lambda value: value.rank <= 2 and is_number(value))
    whole = cast(g, g.small(source) if g.is_tame else g.exact(source), INT64)
    indices = g.add("Mod", [whole, g.constant(size)], whole, {"fmod": 1})
    return g.add(
        "Gather",
        [x, indices],
        x,
        {"axis": axis},
        shape=x.shape[:axis] + indices.shape + x.shape[axis + 1 :],
    )


@move(1)
def scattering(g):
    x = g.small(g.pick(lambda value: value.rank > 0 and is_number(value)))
    require(isinstance(x.shape[0], int) and x.shape[0] > 0)
    rows = g.constant([[g.random.randrange(x.shape[0])] for _ in range(x.shape[0])])
    reduction = g.random.choice(["add", "max", "min"])
    return g.add("ScatterND", [x, rows, x], x, {"reduction": reduction}, grade=g.computed(x.dtype))


@move(2)
def sizes_as_data(g):
    x, axis = pick_axis(g)
    size = g.add("Gather", [shape_of(g, x), g.constant(axis)], g.constant(0), grade=Grade.EXACT)
    if g.random.random() < 0.6:
        size = g.add("Range", [g.constant(0), size, g.constant(1)], size, shape=(x.shape[axis],))
    return cast(g, size, g.random.choice([x.dtype, INT64]))


@move(1)
def compression(g):
    x, axis = pick_axis(g)
    require(not g.is_tame)
    shape = with_size(x.shape, axis, g.unknown_size(greatest(x.shape[axis])))
    return g.add(
        "Compress", [x, g.new_input(BOOL, [x.shape[axis]])], x, {"axis": axis}, shape=shape
    )


@move(4)
def product(g):
    x = g.small(g.pick(lambda value: value.rank > 1))
    if isinstance(x.shape[-1], int) and g.random.random() < 0.7:
        y = g.weight((x.shape[-1], g.random.choice([1, 3, 8, 20, 70])), x.dtype)
    else:
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        y = g.add("Transpose", [x], x, {"perm": order}, shape=tuple(x.shape[a] for a in order))
    return g.add("MatMul", [x, y], x, shape=(*x.shape[:-1], y.shape[-1]), grade=g.computed(x.dtype))


def quantizer(g, dtype, shape=()):
    """A scale that is a power of two, which keeps everything exact, and a zero point."""
    rng = np.random.default_rng(g.random.getrandbits(32))
    return g.constant(2.0 ** rng.integers(-1, 2, shape), FLOAT32), g.weight(shape, dtype)


def pick_floats(g, least_rank):
    return g.small(g.pick(lambda value: value.dtype == FLOAT32 and value.rank >= least_rank))


@move(2)
def requantization(g):
    x, dtype = pick_floats(g, 1), g.random.choice(BYTES)
    axis = g.random.randrange(x.rank)
    by_channel = isinstance(x.shape[axis], int) and x.shape[axis] > 1 and g.random.random() < 0.5
    parameters = quantizer(g, dtype, (x.shape[axis],) if by_channel else ())
    codes = g.add("QuantizeLinear", [x, *parameters], x, {"axis": axis}, dtype=dtype)
    return g.add("DequantizeLinear", [codes, *parameters], x, {"axis": axis}, grade=Grade.EXACT)


@move(3)
def quantized_product(g):
    x, dtype = pick_floats(g, 2), g.random.choice(BYTES)
    depth, columns = x.shape[-1], g.random.choice([1, 3, 20, 70, 300])
    require(isinstance(depth, int) and depth > 0)
    shape, spelling = (
        (*x.shape[:-1], columns),
        g.random.choice(["QDQ", "integer", "linear", "bits"]),
    )
    if spelling == "bits":
        blocks = -(-depth // 16)
        nibbles = np.random.default_rng(depth).integers(0, 256, (columns, blocks, 8))
        operands = [x, g.constant(nibbles, BYTES[0]), quantizer(g, dtype, columns * blocks)[0]]
        attributes = {"K": depth, "N": columns, "bits": 4, "block_size": 16}
        return g.add(
            "com.microsoft.MatMulNBits", operands, x, attributes, shape=shape, grade=Grade.EXACT
        )
    w = g.weight((depth, columns), dtype)
    w_scale, w_zero = quantizer(g, dtype, g.random.choice([(), (columns,)]))
    if spelling == "QDQ":
        real = g.add("DequantizeLinear", [w, w_scale, w_zero], w, dtype=FLOAT32)
        return g.add("MatMul", [x, real], x, shape=shape, grade=Grade.EXACT)
    scale, zero = quantizer(g, BYTES[0])
    codes = g.add("QuantizeLinear", [x, scale, zero], x, dtype=zero.dtype, grade=Grade.EXACT)
    if spelling == "integer":
        return g.add(
            "MatMulInteger", [codes, w, zero, w_zero], codes, shape=shape, dtype=np.dtype("int32")
        )
    result = quantizer(g, zero.dtype)
    operands = [codes, scale, zero, w, w_scale, w_zero, *result]
    product = g.add("QLinearMatMul", operands, codes, shape=shape)
    return g.add("DequantizeLinear", [product, *result], product, dtype=FLOAT32)


@move(1)
def attention(g):
    x = g.small(g.pick(lambda value: value.rank > 1 and is_real(value)))
    require(greatest(x.shape[-1]) <= 16)
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    keys = g.add("Transpose", [x], x, {"perm": order}, shape=tuple(x.shape[a] for a in order))
    scores = g.add("MatMul", [x, keys], x, shape=(*x.shape[:-1], x.shape[-2]))
    scores = g.add("Mul", [scores, g.constant(0.125, x.dtype)], scores)
    if g.random.random() < 0.6:
        mask = g.new_input(BOOL, [g.random.choice([size, 1]) for size in scores.shape])
        scores = g.add("Where", [mask, scores, g.constant(-9, x.dtype)], scores)
    if x.dtype.itemsize == 2:
        # A tiny weight is 0 only once it is rounded, which decides whether infinity makes it NaN.
        x = g.add("Clip", [x, g.constant(-4, x.dtype), g.constant(4, x.dtype)], x)
    return g.add("MatMul", [g.add("Softmax", [scores], scores), x], x, grade=Grade.CLOSE)


@move(3)
def windows(g):
    x = g.pick(lambda value: 3 <= value.rank <= 5 and is_real(value))
    require(all(isinstance(size, int) and size > 0 for size in x.shape[1:]))
    window = [g.random.randint(1, min(size, 3)) for size in x.shape[2:]]
    strides = [g.random.choice([1, 1, 2]) for _ in window]
    pads = [g.random.randrange(side) for side in window * 2]
    sizes = [
        (n + pads[i] + pads[i + len(window)] - window[i]) // strides[i] + 1
        for i, n in enumerate(x.shape[2:])
    ]
    attributes = {"kernel_shape": window, "strides": strides, "pads": pads}
    if g.random.random() < 0.3:
        return g.add("MaxPool", [x], x, attributes, shape=(*x.shape[:2], *sizes))
    groups = g.random.choice([1, 1, x.shape[1]])
    filters = groups * g.random.choice([1, 1, 2, 8])
    operands = [g.small(x), g.weight((filters, x.shape[1] // groups, *window), x.dtype)]
    shape = (x.shape[0], filters, *sizes)
    return g.add(
        "Conv", operands, x, attributes | {"group": groups}, shape=shape, grade=g.computed(x.dtype)
    )


def subgraph(g, inputs, grow):
    """A graph of the nodes that `grow` adds. It gives the outputs."""
    outer, g.nodes = g.nodes, []
    try:
        outputs = grow()
        types = [helper.np_dtype_to_tensor_dtype(value.dtype) for value in inputs]
        ports = [
            helper.make_tensor_value_info(v.name, t, None)
            for v, t in zip(inputs, types, strict=True)
        ]
        return helper.make_graph(
            g.nodes, "body", ports, [ValueInfoProto(name=v.name) for v in outputs]
        )
    finally:
        g.nodes = outer


@move(1)
def branching(g):
    x, flags = g.exact(g.pick(is_number)), g.pick(lambda value: value.dtype == BOOL)
    counts = cast(g, flags, INT64)
    count = g.add(g.random.choice(["Size", "ReduceSum"]), [counts], counts, shape=())
    odd = cast(g, g.add("Mod", [count, g.constant(2)], count), BOOL)
    branches = {
        name: subgraph(g, [], lambda op=op: [g.add(op, [x], x)])
        for name, op in [("then_branch", "Abs"), ("else_branch", "Sign")]
    }
    return g.add("If", [odd], x, branches)


@move(1)
def looping(g):
    x = g.small(g.pick(is_number))
    ports = [g.constant(0), g.constant(True, BOOL)]
    trip, goes_on, state = (type(x)(g.fresh(), v.dtype, v.shape, v.grade) for v in [*ports, x])

    def grow():
        step = g.add("Mul", [x, cast(g, trip, x.dtype)], x)
        return [
            g.add("Identity", [goes_on], goes_on),
            g.add("Add", [state, step], x),
            g.add("Abs", [state], x),
        ]

    trips, keeps_stack = g.random.randint(1, 4), g.random.random() < 0.5
    outputs = [g.fresh(), None] if keeps_stack else [None, g.fresh()]
    attributes = {"body": subgraph(g, [trip, goes_on, state], grow)}
    shape = (trips, *x.shape) if keeps_stack else x.shape
    return g.add(
        "Loop",
        [g.constant(trips), ports[1], x],
        x,
        attributes,
        outputs,
        shape=shape,
        grade=Grade.EXACT,
    )


def foreign(g):
    """Nodes that only ONNX Runtime can run."""
    x = g.small(g.pick())
    if x.dtype == FLOAT32:
        return g.add("ai.onnx.ml.Binarizer", [x], x, {"threshold": 0.5})
    return cast(g, cast(g, x, np.dtype(object)), x.dtype, Grade.SMALL)
