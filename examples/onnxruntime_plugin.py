"""Runs a model in ONNX Runtime, with onnxfuse as its execution provider.

python examples/onnxruntime_plugin.py examples/demo/model.onnx
"""

import sys

import numpy as np
import onnxruntime as ort

import onnxfuse

ort.register_execution_provider_library("onnxfuse", onnxfuse.get_library_path())
devices = [d for d in ort.get_ep_devices() if d.ep_name == onnxfuse.get_ep_name()]
options = ort.SessionOptions()
options.add_provider_for_devices(devices[:1], {})  # The first GPU if there is one, else the CPU.
session = ort.InferenceSession(sys.argv[1], options)

feeds = {}
for port in session.get_inputs():
    shape = [size if isinstance(size, int) else 2 for size in port.shape]
    feeds[port.name] = np.ones(shape, np.int64 if "int64" in port.type else np.float32)
print(session.run(None, feeds)[0])

stats = onnxfuse.get_ep_stats()
if stats["runs"] == 0:
    sys.exit("the provider claimed nothing")
print(f"onnxfuse ran {stats['nodes_held']} nodes on {devices[0].ep_metadata['device']}")
