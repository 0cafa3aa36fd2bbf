"""Llama-like decoders with random weights, in a folder as onnxruntime-genai's builder writes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

POSITIONS = 8192
BLOCK = 32
KINDS = ("key", "value")


@dataclass(frozen=True)
class Architecture:
    width: int
    inner_width: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def head_size(self) -> int:
        return self.width // self.heads


ARCHITECTURES = {
    "smollm-135m": Architecture(576, 1536, 30, 9, 3, 49152),
    "qwen-0.5b": Architecture(896, 4864, 24, 14, 2, 151936),
    "llama-1b": Architecture(2048, 8192, 16, 32, 8, 128256),
    "llama-8b": Architecture(4096, 14336, 32, 32, 8, 128256),
}


class Graph:
    def __init__(self, data: Any, dtype: np.dtype[Any], is_int4: bool) -> None:
        self.data, self.dtype, self.is_int4 = data, dtype, is_int4
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.rng = np.random.default_rng(0)

    def constant(self, values: Any) -> str:
        name = f"constant{len(self.weights)}"
        if values.size < BLOCK:
            self.weights.append(onnx.numpy_helper.from_array(values, name))
            return name
        code = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = onnx.TensorProto(name=name, dims=values.shape, data_type=code, raw_data=b"")
        start = self.data.seek(-self.data.tell() % 4096, 1)
        onnx.external_data_helper.set_external_data(tensor, "model.onnx.data", start, values.nbytes)
        tensor.ClearField("raw_data")
        self.data.write(values.tobytes())
        self.weights.append(tensor)
        return name

    def random(self, shape: tuple[int, ...], spread: float) -> str:
        # Speed does not depend on the values, so a short run of them repeats.
        run = self.rng.normal(0, spread, 65537).astype(self.dtype)
        return self.constant(np.resize(run, shape))

    def add(self, op: str, *inputs: str, more: tuple[str, ...] = (), **attributes: Any) -> str:
        domain, _, op = op.rpartition(".")
        name = attributes.pop("output", f"value{len(self.nodes)}")
        self.nodes.append(helper.make_node(op, inputs, [name, *more], domain=domain, **attributes))
        return str(name)

    def project(self, x: str, depth: int, columns: int, **naming: str) -> str:
        if not self.is_int4:
            return self.add("MatMul", x, self.random((depth, columns), depth**-0.5), **naming)
        run = self.rng.integers(0, 256, 65537, np.uint8)
        codes = self.constant(np.resize(run, (columns, depth // BLOCK, BLOCK // 2)))
        scales = self.random((columns * depth // BLOCK,), depth**-0.5 / 4.6)
        sizes = {"K": depth, "N": columns, "block_size": BLOCK, "accuracy_level": 4}
        return self.add("com.microsoft.MatMulNBits", x, codes, scales, **sizes, **naming)


def build(graph: Graph, model: Architecture) -> None:
    one = graph.constant(np.array([1]))
    filled = graph.add("ReduceSum", "attention_mask", one, keepdims=0)
    total = graph.add("Gather", graph.add("Shape", "attention_mask"), graph.constant(np.array(1)))
    lengths = [graph.add("Cast", x, to=6) for x in (graph.add("Sub", filled, one), total)]
    angles = np.arange(POSITIONS)[:, None] * 1e5 ** -np.arange(0, 1, 2 / model.head_size)
    tables = [graph.constant(turn(angles).astype(graph.dtype)) for turn in (np.cos, np.sin)]
    gain = graph.constant(np.ones(model.width, graph.dtype))

    def add_and_normalize(stream: str, branch: str) -> tuple[str, str]:
        op, more = "com.microsoft.SkipSimplifiedLayerNormalization", ("", "", f"{branch}_sum")
        return more[2], graph.add(op, branch, stream, gain, more=more)

    stream = graph.add("Gather", graph.random((model.vocabulary, model.width), 1), "input_ids")
    x = graph.add("SimplifiedLayerNormalization", stream, gain)
    for layer in range(model.layers):
        x = graph.project(x, model.width, model.width + 2 * model.key_heads * model.head_size)
        pasts = [f"past_key_values.{layer}.{kind}" for kind in KINDS]
        x = graph.add(
            "com.microsoft.GroupQueryAttention",
            *(x, "", "", *pasts, *lengths, *tables),
            more=tuple(f"present.{layer}.{kind}" for kind in KINDS),
            num_heads=model.heads,
            kv_num_heads=model.key_heads,
            do_rotary=1,
        )
        stream, x = add_and_normalize(stream, graph.project(x, model.width, model.width))
        gate, up = (graph.project(x, model.width, model.inner_width) for _ in range(2))
        x = graph.add("Mul", graph.add("Mul", gate, graph.add("Sigmoid", gate)), up)
        stream, x = add_and_normalize(stream, graph.project(x, model.inner_width, model.width))
    graph.project(x, model.width, model.vocabulary, output="logits")


def write(model: Architecture, folder: Path, dtype: str, is_int4: bool, threads: int) -> None:
    """The weights are kept if they are there already."""
    folder.mkdir(parents=True, exist_ok=True)
    decoder = {
        "filename": "model.onnx",
        "session_options": {"intra_op_num_threads": threads, "provider_options": []},
        "hidden_size": model.width,
        "head_size": model.head_size,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.key_heads,
    }
    settings = {"type": "llama", "decoder": decoder, "context_length": POSITIONS}
    settings |= {"vocab_size": model.vocabulary, "eos_token_id": 0, "pad_token_id": 0}
    configuration = {"model": settings, "search": {"past_present_share_buffer": True}}
    (folder / "genai_config.json").write_text(json.dumps(configuration), encoding="utf-8")
    if (folder / "model.onnx").exists():
        return

    with (folder / "model.onnx.data").open("wb") as data:
        graph = Graph(data, np.dtype(dtype), is_int4)
        build(graph, model)
    real, declare = helper.np_dtype_to_tensor_dtype(graph.dtype), helper.make_tensor_value_info

    def caches(side: str, size: str) -> list[onnx.ValueInfoProto]:
        shape = ["batch", model.key_heads, size, model.head_size]
        return [
            declare(f"{side}.{i}.{kind}", real, shape)
            for i in range(model.layers)
            for kind in KINDS
        ]

    inputs = [
        declare("input_ids", 7, ["batch", "new"]),
        declare("attention_mask", 7, ["batch", "total"]),
    ]
    inputs += caches("past_key_values", "past")
    outputs = [
        declare("logits", real, ["batch", "new", model.vocabulary]),
        *caches("present", "total"),
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    proto = helper.make_graph(graph.nodes, "decoder", inputs, outputs, graph.weights)
    onnx.save(helper.make_model(proto, opset_imports=opsets, ir_version=10), folder / "model.onnx")
