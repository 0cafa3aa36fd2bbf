"""Sessions of ONNX Runtime that use onnxfuse, and cannot silently do without it."""

import contextlib

import onnxruntime as ort

import onnxfuse


@contextlib.contextmanager
def registered():
    ort.register_execution_provider_library("onnxfuse", onnxfuse.get_library_path())
    try:
        yield
    finally:
        ort.unregister_execution_provider_library("onnxfuse")


def our_devices():
    return [d for d in ort.get_ep_devices() if d.ep_name == onnxfuse.get_ep_name()]


def open_session(model, device="cpu", *, is_whole=True, log_level=4, **provider_options):
    """With `is_whole`, a node that the provider does not claim is an error."""
    options = ort.SessionOptions()
    options.log_severity_level = log_level
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    chosen = [d for d in our_devices() if d.ep_metadata["device"].startswith(device)]
    options.add_provider_for_devices(chosen[:1], provider_options)
    if is_whole:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ort.InferenceSession(model.SerializeToString(), options, enable_fallback=0)


def runs():
    return onnxfuse.get_ep_stats()["runs"]
