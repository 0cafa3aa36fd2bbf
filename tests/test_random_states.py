"""Random models with caches, and random histories of them, against a session that is fed by hand.

A cache that is written in place while something still reads its past gives another result.
"""

import random

import numpy as np
import pytest

import onnxfuse
from support.devices import Device
from support.models import assert_close, i64, parse

SIZES = [2, 3, 4]  # But for the axis that grows.
CONSTANTS = {"zero": i64(0), "back": i64(-1), "recent": i64(-3), "end": i64(1 << 40)}

# How a model makes the next value of a cache.
UPDATES = [
    "{present} = {join}({past}, x)",
    "{present} = {join}({past}, x)",
    "{present} = {join}({past}, x, x)",
    "{present} = {join}(x, {past})",
    "{own} = Neg(x) {present} = {join}({past}, {own})",
    "{own} = Neg({past}) {present} = {join}({own}, x)",
    "{own} = {join}({past}, x) {present} = Abs({own})",
    "{own} = {join}({past}, x) {present} = Slice({own}, recent, end, axis)",
    "{own} = Slice({past}, zero, back, axis) {present} = {join}({own}, x)",
    "{own}s = ReduceSum({other}, axis) {own}t = Sign({own}s) {own} = Add(x, {own}t) "
    "{present} = {join}({past}, {own})",
]

# What it gives besides, from a past or a present.
READINGS = [
    "{y} = Identity({value})",
    "{y} = ReduceSum({value}, axis)",
    "{y} = Slice({value}, recent, end, axis)",
    "{y} = Transpose({value})",
    "{y} = NonZero({value})",
    "{y}n = Neg(x) {y} = {join}({value}, {y}n)",
    "{y} = CumSum({value}, axis)",
]


def declared(name, axis, length):
    sizes = [length if i == axis else str(size) for i, size in enumerate(SIZES)]
    return f"float[{','.join(sizes)}] {name}"


def random_model(rng, axis):
    caches, join = range(rng.randint(1, 3)), f"Concat<axis={axis}>"
    values, nodes, outputs = [f"past{i}" for i in caches], [], []
    for i in caches:
        names = {"past": f"past{i}", "present": f"present{i}", "own": f"own{i}"}
        nodes.append(rng.choice(UPDATES).format(join=join, other=rng.choice(values), **names))
        values.append(f"present{i}")
        outputs.append(f"y{i}")
        reading = rng.choice(READINGS).format(join=join, y=f"y{i}", value=rng.choice(values))
        nodes.insert(len(nodes) - (f"present{i}" not in reading and rng.random() < 0.5), reading)
    inputs = [declared("x", axis, "new"), *(declared(f"past{i}", axis, f"p{i}") for i in caches)]
    outputs += [declared(f"present{i}", axis, f"t{i}") for i in caches]
    text = f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    return parse(text, initializers=CONSTANTS | {"axis": i64(axis)}), len(caches)


def check(device, seed):
    """Gives the number of updates that were made in place."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    axis = rng.randrange(len(SIZES))
    model, caches = random_model(rng, axis)
    state, by_hand = onnxfuse.State(device.session(model)), onnxfuse.Session(model, "reference")

    def positions(count):
        return numbers.integers(-3, 4, [*SIZES[:axis], count, *SIZES[axis + 1 :]]).astype("float32")

    pasts, results = {f"past{i}": positions(0) for i in range(caches)}, []
    for _ in range(10):
        x = positions(rng.choice([0, 1, 1, 1, 2, 7, 150]))
        expected = by_hand.run(None, pasts | {"x": x})
        results += zip(state.run(None, {"x": x}), expected[:caches], strict=True)
        pasts = dict(zip(pasts, expected[caches:], strict=True))
        name, shortest = rng.choice(list(pasts)), min(past.shape[axis] for past in pasts.values())
        match rng.randrange(8):
            case 0:
                state.truncate(kept := rng.randint(0, shortest))
                pasts = {name: past.take(range(kept), axis) for name, past in pasts.items()}
            case 1:
                pasts[name] = positions(rng.randrange(9))
                state.set(name, pasts[name])
            case 2:
                results.append((state.get(name), pasts[name]))
            case 3:
                state.reset()
                pasts = {name: positions(0) for name in pasts}
    # Only now, for no later step may change what an earlier one gave.
    for result, wanted in results:
        assert_close(result.numpy() if isinstance(result, onnxfuse.Tensor) else result, wanted, 0)
    return state.in_place_updates


def test_many_on_the_cpu():
    assert sum(check(Device("cpu"), seed) > 0 for seed in range(150)) >= 40


@pytest.mark.parametrize("seed", range(1000, 1020))
def test_some_on_a_gpu(cuda, seed):
    check(cuda, seed)
