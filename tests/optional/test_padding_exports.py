"""Padding is skipped in every export of these architectures, with the results of a plain run."""

import itertools

import numpy as np
import pytest
import transformers
from huggingface_hub import hf_hub_download

import onnxfuse
from benchmarks import zoo
from examples import rank_sentences
from support.devices import Device
from support.models import assert_close
from support.padding import (
    MASKS,
    assert_only_real_tokens_are_multiplied,
    obstacles,
    packed_attentions,
)

MASK = "attention_mask"
SIZES = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "vocab_size": 100,
    "pad_token_id": 0,
}
ARCHITECTURES = {
    "bert": SIZES,
    "distilbert": SIZES | {"hidden_dim": 96},
    "roberta": SIZES,
    "mpnet": SIZES,
    "albert": SIZES | {"embedding_size": 32},
    "modernbert": SIZES | {"local_attention": 64, "global_attn_every_n_layers": 2},
    "t5": SIZES | {"d_kv": 16, "d_ff": 96, "use_cache": False},
    "llama": SIZES | {"num_key_value_heads": 2, "head_dim": 16, "use_cache": False},
}


def check(path, attentions, atol):
    plain = onnxfuse.Session(path, "cpu")
    for device in map(Device, ["cpu", "cuda"]):
        session = device.session(path, skip_padding=MASK)
        for mask in MASKS.values():
            words = np.random.default_rng(0).integers(2, 100, mask.shape)
            known = {"input_ids": words * mask, MASK: mask.astype(np.int64)}
            feeds = {p.name: known.get(p.name, np.zeros_like(words)) for p in plain.get_inputs()}
            (actual,), (expected,) = session.run(None, feeds), plain.run(None, feeds)
            assert_close(actual, np.where(mask[..., None], expected, 0), atol=atol)
            steps = session.explain(feeds).steps
            assert (packed_attentions(steps), obstacles(steps)) == (attentions, [])
            assert_only_real_tokens_are_multiplied(session, device.session(path), feeds, mask)


@pytest.mark.parametrize(("name", "dynamo"), list(itertools.product(ARCHITECTURES, [True, False])))
def test_an_export_is_packed(tmp_path, name, dynamo):
    def construct():
        config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name])
        if name == "t5":
            return transformers.T5EncoderModel(config)
        return transformers.AutoModel.from_config(config)

    workload = zoo.text_workload(construct, SIZES["vocab_size"])
    zoo.write(workload, tmp_path / "model.onnx", dynamo, half=False)
    check(tmp_path / "model.onnx", SIZES["num_hidden_layers"], atol=1e-4)


def test_the_published_minilm_is_packed():
    check(hf_hub_download(rank_sentences.REPOSITORY, "onnx/model.onnx"), 6, atol=1e-4)
