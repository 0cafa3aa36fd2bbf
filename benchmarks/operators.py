"""Single operators at realistic sizes, beside ONNX Runtime on the CPU.

python -m benchmarks.operators [--device cuda] [--only PATTERN]
"""

import argparse
import re
from functools import partial
from typing import Any

import numpy as np
import onnx

import onnxfuse
from benchmarks import report
from benchmarks.cpu_engines import Feeds, open_onnxruntime, seconds_in_turns
from benchmarks.operator_cases import cases


def make_model(node: str, feeds: Feeds, constants: Feeds) -> bytes:
    # ONNX Runtime lacks the newest versions of some operators.
    imports = f'["" : {23 if "Attention" in node else 21}, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: {imports}> g () => (y) {{ {node} }}"
    )
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model.SerializeToString()


def run_and_wait(session: onnxfuse.Session, feeds: Feeds) -> list[Any]:
    results = session.run(None, feeds)
    session.synchronize()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", default="", help="a pattern for the names")
    arguments = parser.parse_args()
    times: report.Times = {}
    for name, (node, feeds, constants) in cases().items():
        if not re.search(arguments.only, name):
            continue
        model = make_model(node, feeds, constants)
        placed = (
            feeds
            if arguments.device == "cpu"
            else {k: onnxfuse.Tensor(x) for k, x in feeds.items()}
        )
        calls = {
            "onnxfuse": partial(
                run_and_wait, onnxfuse.Session(model, arguments.device, arguments.threads), placed
            ),
            "ONNX Runtime": partial(open_onnxruntime(model, arguments.threads), feeds),
        }
        ours, theirs = (np.asarray(call()[0]).astype(np.float64) for call in calls.values())
        tolerance = 2e-3 * np.abs(theirs).max() if "Suppression" not in name else 0
        if "Multinomial" in node:
            # The engines draw different numbers, so only their means can agree.
            ours, theirs, tolerance = ours.mean(), theirs.mean(), 0.05 * theirs.max()
        np.testing.assert_allclose(ours, theirs, 0, tolerance, err_msg=name)
        times[name] = seconds_in_turns(calls, 0.3)
    report.print_times(times, "ms")


if __name__ == "__main__":
    main()
