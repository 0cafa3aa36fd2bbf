"""What a mixture of experts costs as it gains experts that no token chooses.

python -m benchmarks.experts --device cuda --half
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

import onnxfuse
from benchmarks import cpu_engines, report

OPERATORS = ["GroupedMatMul", "MoE", "QMoE"]
COUNTS = [8, 64]
CHOSEN, BLOCK = 2, 32


def layer(operator: str, experts: int, width: int, inner: int, dtype: str) -> bytes:
    rng = np.random.default_rng(0)

    def same_for_each(*shape: int) -> Any:
        one = (
            rng.integers(0, 256, shape, "uint8")
            if operator == "QMoE"
            else rng.standard_normal(shape).astype(dtype) / 64
        )
        return np.broadcast_to(one, (experts, *shape))

    gated = {
        "k": CHOSEN,
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "normalize_routing_weights": 1,
        "domain": "com.microsoft",
    }
    if operator == "GroupedMatMul":
        weights = {"w": same_for_each(2 * inner, width), "k": np.int64([CHOSEN])}
        nodes = [
            helper.make_node("TopK", ["router", "k"], ["best", "chosen"]),
            helper.make_node(operator, ["x", "w", "chosen"], ["y"], transB=1),
        ]
    elif operator == "MoE":
        weights = {"up": same_for_each(2 * inner, width), "down": same_for_each(width, inner)}
        nodes = [helper.make_node(operator, ["x", "router", "up", "", "down"], ["y"], **gated)]
    else:
        weights = {
            "up": same_for_each(2 * inner, width // 2),
            "down": same_for_each(width, inner // 2),
        }
        for name, (_, rows, size) in [(name, array.shape) for name, array in weights.items()]:
            weights[f"{name}_scales"] = np.full((experts, rows, 2 * size // BLOCK), 1 / 256, dtype)
        inputs = ["x", "router", "up", "up_scales", "", "down", "down_scales"]
        nodes = [helper.make_node(operator, inputs, ["y"], block_size=BLOCK, **gated)]
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    shapes = {"x": ["tokens", width], "router": ["tokens", experts], "y": None}
    *ports, result = (
        helper.make_tensor_value_info(name, code, shape) for name, shape in shapes.items()
    )
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [
        helper.make_opsetid("", 29 if operator == "GroupedMatMul" else 21),
        helper.make_opsetid("com.microsoft", 1),
    ]
    return helper.make_model(
        helper.make_graph(nodes, "layer", ports, [result], stored),
        opset_imports=opsets,
        ir_version=10,
    ).SerializeToString()


def seconds_on_cpu(session: onnxfuse.Session, feeds: dict[str, Any]) -> tuple[Any, float]:
    call = partial(session.run, None, feeds)
    return call()[0], cpu_engines.seconds_per_call(call, 1)


def seconds_on_gpu(session: onnxfuse.Session, feeds: dict[str, Any]) -> tuple[Any, float]:
    import torch

    from benchmarks.gpu_timing import device_seconds

    tensors = {name: torch.from_numpy(array).cuda() for name, array in feeds.items()}
    seconds = device_seconds(
        lambda: session.run(None, tensors, stream=torch.cuda.current_stream()), 20
    )
    return session.run(None, feeds)[0], seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--half", action="store_true")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--inner", type=int, default=1024)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 512])
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    dtype, rng = "float16" if arguments.half else "float32", np.random.default_rng(0)
    measure = seconds_on_gpu if arguments.device == "cuda" else seconds_on_cpu
    times: report.Times = {}
    for operator in OPERATORS:
        models = {n: layer(operator, n, arguments.width, arguments.inner, dtype) for n in COUNTS}
        sessions = {
            n: onnxfuse.Session(model, arguments.device, arguments.threads)
            for n, model in models.items()
        }
        for tokens in arguments.tokens:
            x = rng.standard_normal((tokens, arguments.width)).astype(dtype)
            results, row = [], times.setdefault(f"{operator}, {tokens} tokens", {})
            for experts, session in sessions.items():
                router = rng.standard_normal((tokens, experts)).astype(dtype)
                result, row[f"{CHOSEN} of {experts}"] = measure(session, {"x": x, "router": router})
                results.append(result.astype("float32"))
            # The experts are alike, so the choice among them changes nothing.
            np.testing.assert_allclose(*results, rtol=0.01, atol=0.01 * np.abs(results[0]).max())
    report.print_times(times, "µs")


if __name__ == "__main__":
    main()
