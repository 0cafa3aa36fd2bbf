"""Makes a failing trial as small as it can be while it still fails."""

import contextlib
from dataclasses import replace

import onnx
from onnx import helper

import onnxfuse


def _names_read(node):
    inner = [n for attribute in node.attribute for n in attribute.g.node]
    return {*node.input, *(name for n in inner for name in _names_read(n))}


def _cut(trial, outputs, fed=None):
    """Just what `outputs` need, with the value named `fed` as an input."""
    graph, feeds, inputs = trial.model.graph, trial.feeds, list(trial.model.graph.input)
    if fed:
        session = onnxfuse.Session(trial.model, "reference")
        feeds = [each | {fed: session.run([fed], each)[0]} for each in feeds]
        arrays = [each[fed] for each in feeds]
        shape = [
            sizes[0] if len(set(sizes)) == 1 else None
            for sizes in zip(*(x.shape for x in arrays), strict=True)
        ]
        inputs.append(
            helper.make_tensor_value_info(
                fed, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), shape
            )
        )
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed & set(node.output) and fed not in node.output:
            nodes.insert(0, node)
            needed |= _names_read(node)
    inputs, weights = (
        [item for item in items if item.name in needed] for items in (inputs, graph.initializer)
    )
    ports = [onnx.ValueInfoProto(name=name) for name in outputs]
    model = helper.make_model(
        helper.make_graph(nodes, "g", inputs, ports, weights),
        opset_imports=trial.model.opset_import,
        ir_version=10,
    )
    return replace(
        trial,
        model=model,
        feeds=[{port.name: each[port.name] for port in inputs} for each in feeds],
    )


def _smaller_ones(trial):
    outputs = [port.name for port in trial.model.graph.output]
    values = [name for node in trial.model.graph.node for name in node.output]
    for name in values:
        if name in trial.tolerances and [name] != outputs:
            yield lambda name=name: _cut(trial, [name])
    for index in range(len(outputs) * (len(outputs) > 1)):
        yield lambda index=index: _cut(trial, outputs[:index] + outputs[index + 1 :])
    for name in reversed(values):
        if name not in outputs:
            yield lambda name=name: _cut(trial, outputs, name)
    for index in range(len(trial.feeds) * (len(trial.feeds) > 1)):
        yield lambda index=index: replace(
            trial, feeds=trial.feeds[:index] + trial.feeds[index + 1 :]
        )


def shrink(trial, fails):
    for make in _smaller_ones(trial):
        with contextlib.suppress(onnxfuse.Error):
            if fails(smaller := make()):
                return shrink(smaller, fails)
    return trial


def describe(trial):
    """As ONNX text, with the shapes and strides of each run."""
    runs = [{name: (x.shape, x.strides) for name, x in feeds.items()} for feeds in trial.feeds]
    return "\n".join([onnx.printer.to_text(trial.model), *map(str, runs)])
