"""Writes the files from which libFuzzer starts: python -m fuzz.corpus FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx

from support import standard

MOST_BYTES = 4096


def with_small_inputs_stored(case):
    """Axes, shapes and scales then belong to the model, where the fuzzer can change them."""
    model = case.model()
    stored = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in stored]
    values, _ = next(case.data_sets())
    for port, value in list(zip(ports, values, strict=True))[1:]:
        if port.type.HasField("tensor_type") and value.size <= 8:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
            model.graph.input.remove(port)
    return model


def main(folder):
    for name in ("model", "npy"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for case in standard.cases():
        content = with_small_inputs_stored(case).SerializeToString()
        if len(content) <= MOST_BYTES:
            (folder / "model" / case.name.replace("/", "-")).write_bytes(content)
    for version, code in [(1, "<f4"), (2, ">i8"), (3, "|b1")]:
        with (folder / "npy" / str(version)).open("wb") as file:
            np.lib.format.write_array(file, np.ones((2, 3), code, "CF"[version % 2]), (version, 0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
