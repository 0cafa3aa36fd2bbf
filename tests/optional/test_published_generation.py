"""Greedy tokens from Optimum's exports of published weights are PyTorch's, alone and batched."""

import tempfile

import numpy as np
import pytest

import onnxfuse
from support.programs import in_own_process, use_optimum

TOKENS = 24
TEXTS = [
    "The sky is blue because",
    "translate English to German: The old bridge was closed for repairs last winter.",
    "Here is a list of three rivers, with the seas that they flow into:",
]


def exported(name, task):
    """PyTorch's model, and a generator on its export."""
    use_optimum()
    from optimum.exporters.onnx import main_export
    from optimum.exporters.tasks import TasksManager

    model = TasksManager.get_model_from_task(task, name, framework="pt").float().eval()
    with tempfile.TemporaryDirectory() as folder:
        main_export(name, folder, task=f"{task}-with-past", do_validation=False)
        return model, onnxfuse.Generator(folder)


def tokenized(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)(TEXTS).input_ids


def greedy(model, prompt, source):
    import torch

    feeds = {name: torch.tensor(value) for name, value in source.items()}
    prompt_name = "decoder_input_ids" if source else "input_ids"
    configuration, answer = model.generation_config, []
    for _ in range(TOKENS):
        with torch.no_grad():
            logits = model(**feeds, **{prompt_name: torch.tensor([prompt + answer])}).logits[0, -1]
        logits[configuration.suppress_tokens or []] = -np.inf
        if not answer:
            logits[configuration.begin_suppress_tokens or []] = -np.inf
        answer.append(int(logits.argmax()))
    return answer


def assert_same_tokens(model, generator, requests):
    def start(prompt, source):
        return generator.generate(prompt, TOKENS, stop=(), **source)

    expected = [greedy(model, *request) for request in requests]
    together = [start(*request) for request in requests]
    assert [list(answer) for answer in together] == expected
    assert [list(start(*request)) for request in requests] == expected


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
@in_own_process
def test_a_decoder(name):
    model, generator = exported(name, "text-generation")
    assert_same_tokens(model, generator, [(prompt, {}) for prompt in tokenized(name)])
    assert generator.stats()["largest_batch"] > 1


@in_own_process
def test_t5():
    name = "google-t5/t5-small"
    model, generator = exported(name, "text2text-generation")
    prompt = [model.config.decoder_start_token_id]
    requests = [(prompt, {"input_ids": np.array([ids])}) for ids in tokenized(name)]
    assert_same_tokens(model, generator, requests)


@in_own_process
def test_whisper():
    model, generator = exported("openai/whisper-tiny", "automatic-speech-recognition")
    prompt = [model.config.decoder_start_token_id]
    spectra = np.random.default_rng(0).standard_normal((2, 1, 80, 3000), np.float32)
    assert_same_tokens(model, generator, [(prompt, {"input_features": x}) for x in spectra])
