"""What a model costs a fresh process."""

import os
import pickle
import subprocess
import sys

import onnx

GROWTH = """
import pathlib, pickle, re, sys, onnxfuse
def bytes_of(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
folder = pathlib.Path(sys.argv[1])
feeds, options = pickle.loads((folder / "arguments").read_bytes())
before = bytes_of("VmRSS")
session = onnxfuse.Session(folder / "model.onnx", "cpu", threads=2, **options)
session.run(None, feeds)
print(bytes_of("VmRSS") - before, bytes_of("VmHWM") - before)
"""


def growth_of_a_process(folder, model, feeds, **options):
    """The memory that is held after one run, and the peak, as shares of the model's size."""
    onnx.save(model, folder / "model.onnx")
    (folder / "arguments").write_bytes(pickle.dumps((feeds, options)))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    text = subprocess.check_output([sys.executable, "-c", GROWTH, folder], env=environment)
    return [int(word) / model.ByteSize() for word in text.split()]
