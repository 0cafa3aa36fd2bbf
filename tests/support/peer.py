"""ONNX Runtime, as an independent implementation to compare with."""

import onnxruntime

from support.models import assert_close, graph


def open_peer(model, optimizes=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def microsoft_node(node, arrays, stored=()):
    """The model of one node, with dynamic sizes, and its feeds. `stored` are its weights."""
    outputs, call = node.split(" = ", 1)
    names = [name.strip(' "') for name in call[call.rindex("(") + 1 : -1].split(",")]
    feeds = {name: arrays[name] for name in names if name and name not in stored}
    weights = {name: arrays[name] for name in names if name in stored}
    body = f"{outputs} = com.microsoft.{call}"
    return graph(body, feeds, outputs.replace('"", ', ""), opset=21, dynamic=True, **weights), feeds


def assert_matches_peer(device, model, feeds, atol=1e-5):
    expected = open_peer(model).run(None, feeds)
    for ours, theirs in zip(device.run(model, feeds), expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, ulps=16, atol=atol)
