"""Seeded random workloads, of the shapes that nobody tunes for."""

import math
import random
import re
from dataclasses import replace

from benchmarks.workloads import Shape, Workload, reduce

AWKWARD_SIZES = [
    2,
    3,
    3,
    5,
    7,
    7,
    13,
    31,
    32,
    33,
    49,
    64,
    97,
    127,
    129,
    255,
    257,
    512,
    1009,
    4095,
    4097,
]
ELEMENT_BYTES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float64": 8,
    "int32": 4,
    "int64": 8,
    "uint8": 1,
}
TYPES = (
    ["float32"] * 3 + ["float16"] * 3 + ["bfloat16"] * 2 + ["float64", "int32", "int64", "uint8"]
)
LAYOUTS = ["dense"] * 5 + ["unaligned", "stepped", "transposed"]


def _shape(rng: random.Random, elements: int) -> Shape:
    """Awkward sizes, and one axis that makes up the rest."""
    while True:
        sizes = [rng.choice(AWKWARD_SIZES) for _ in range(rng.randrange(5))]
        if 2 * math.prod(sizes) <= elements:
            sizes.insert(rng.randrange(len(sizes) + 1), -(-elements // math.prod(sizes)))
            return tuple(sizes)


def _in_float32(workload: Workload) -> Workload:
    """Mixes types: the inputs keep theirs, and are cast first."""
    casts = "".join(f"wide_{name} = Cast<to=1>({name}) " for name in workload.shapes)
    return replace(
        workload,
        body=casts + re.sub(rf"\b({'|'.join(workload.shapes)})\b", r"wide_\1", workload.body),
        expression=lambda xp, *inputs: workload.expression(
            xp, *(xp.asarray(x, dtype=xp.float32) for x in inputs)
        ),
    )


def _workload(rng: random.Random, size: int) -> tuple[str, Workload]:
    dtype, layout = rng.choice(TYPES), rng.choice(LAYOUTS)
    shape = _shape(rng, size // ELEMENT_BYTES[dtype])
    axes = tuple(sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape)))))
    shapes = {"x": shape}
    kind = rng.choice(["sum", "sum", "max", "argmax", "pointwise"])
    if kind == "sum":
        body, expression = reduce("ReduceSum", list(axes)), lambda xp, x: x.sum(axes)
    elif kind == "max":
        body, expression = reduce("ReduceMax", list(axes)), lambda xp, x: xp.amax(x, axes)
    elif kind == "argmax":
        axes = (rng.choice(axes),)
        body, expression = (
            f"y = ArgMax<axis={axes[0]}, keepdims=0>(x)",
            lambda xp, x: x.argmax(axes[0]),
        )
    else:
        shapes["b"] = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
        body, expression = "m = Max(x, b) y = Add(m, x)", lambda xp, x, b: xp.maximum(x, b) + x
    name = f"{kind}{list(axes)} {dtype}{list(shape)} {layout}".replace(", ", ",")
    workload = Workload(dtype, shapes, body, expression, layout)
    if kind in ("max", "pointwise") and dtype != "float32" and sum(shape) % 3 == 0:
        return f"{name} in float32", _in_float32(workload)
    return name, workload


def sweep(count: int, large_bytes: int, seed: int = 0) -> dict[str, Workload]:
    """Three in four have from `large_bytes` to twice that; the rest are down to a thousandth."""
    rng = random.Random(seed)
    exponents = [rng.uniform(-10, 0) if i % 4 == 3 else rng.random() for i in range(count)]
    return dict(_workload(rng, int(large_bytes * 2**exponent)) for exponent in exponents)
