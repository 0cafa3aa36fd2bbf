"""Attention is found in every export of these architectures, and stores nothing quadratic."""

import itertools

import pytest
import torch
import transformers

from benchmarks import zoo
from benchmarks.models import check
from support.devices import HAS_GPU, Device

SIZES = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "vocab_size": 100,
    "pad_token_id": 0,
}
ENCODER = SIZES | {"max_position_embeddings": 8200}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 16, "use_cache": False}

TEXT = {
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": 70},
    "gemma2": DECODER | {"sliding_window": 70, "attn_logit_softcapping": 2.0},
    "bert": ENCODER,
    "mpnet": ENCODER,
    "deberta-v2": ENCODER
    | {"relative_attention": True, "position_buckets": 32, "pos_att_type": ["p2c", "c2p"]}
    | {"max_relative_positions": 512},
    "modernbert": ENCODER | {"local_attention": 64, "global_attn_every_n_layers": 2},
    "gpt2": ENCODER | {"use_cache": False},
    "bloom": SIZES | {"use_cache": False},
}
SIGNALS = {
    "vit": (SIZES | {"image_size": 96, "patch_size": 8}, lambda length: (3, 96, 96)),
    "wav2vec2": (
        SIZES | {"conv_dim": (16, 16), "conv_stride": (4, 2), "conv_kernel": (8, 2)},
        lambda length: (8 * length + 4,),
    ),
}


def workload_of(name, options):
    def construct():
        config = transformers.AutoConfig.for_model(name, **options)
        # The default leaves out Gemma's soft cap.
        chosen = {"attn_implementation": "eager"} if name == "gemma2" else {}
        return transformers.AutoModel.from_config(config, **chosen)

    if name not in SIGNALS:
        return zoo.text_workload(construct, SIZES["vocab_size"])
    shape_of = SIGNALS[name][1]
    return zoo.signal_workload(construct, shape_of, has_length=name == "wav2vec2")


# The older exporter writes invalid float16 files of these.
INVALID = {(name, False, True) for name in ("bert", "modernbert", "gpt2")}
EXPORTS = sorted(set(itertools.product([*TEXT, *SIGNALS], [True, False], [True, False])) - INVALID)


@pytest.mark.parametrize(("name", "dynamo", "half"), EXPORTS)
@torch.no_grad()
def test_an_export_is_matched(tmp_path, name, dynamo, half):
    workload = workload_of(name, TEXT.get(name) or SIGNALS[name][0])
    zoo.write(workload, tmp_path / "model.onnx", dynamo, half)
    exact = workload.module.float()
    for device in ["cpu", "cuda"]:
        session = Device(device).session(tmp_path / "model.onnx")

        def feeds_of(inputs, session=session):
            return {p.name: inputs[p.name].numpy().astype(p.dtype) for p in session.get_inputs()}

        if device == "cpu" or HAS_GPU:
            inputs = workload.inputs(3, 203)
            check("onnxfuse", session.run(None, feeds_of(inputs)), exact(*inputs.values()), half)
        short, long = (session.explain(feeds_of(workload.inputs(2, n))) for n in (1024, 8192))
        assert [step.kind for step in long.steps].count("attention") == 2, str(long)
        arenas = [sum(stage.arena_bytes for stage in each.stages) for each in (short, long)]
        assert arenas[1] <= 8.5 * arenas[0]
