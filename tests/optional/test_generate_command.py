"""`onnxfuse generate`, which needs Hugging Face's tokenizers."""

import json
import os
import subprocess
import sys

import pytest
import tokenizers
import transformers

from support import decoders
from support.programs import OPTIMUM


@pytest.fixture
def folder(tmp_path):
    words = {f"w{token}": token for token in range(decoders.VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = "{% for message in messages %}w1 {{ message.content }} {% endfor %}w2"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=template
    ).save_pretrained(tmp_path)
    return decoders.write(tmp_path, "grouped")


def generate(folder, *flags):
    command = [sys.executable, "-m", "onnxfuse", "generate", folder, "-n", "9", *flags]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.parametrize(
    ("flags", "prompt"),
    [([], [1, 7, 8, 2]), (["--raw"], [7, 8]), (["--system", "w5"], [1, 5, 1, 7, 8, 2])],
)
def test_the_answer_is_streamed(folder, flags, prompt):
    result = generate(folder, "--prompt", "w7 w8", *flags)
    assert f"9 tokens after a prompt of {len(prompt)}" in result.stderr
    decoders.assert_greedy("grouped", prompt, [int(word[1:]) for word in result.stdout.split()])


def test_the_older_transformers_that_optimum_needs(folder, monkeypatch):
    tokens = generate(folder, "--prompt", "w7 w8").stdout
    # Each version names the class of such a tokenizer in its own way.
    settings = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")
    assert (OPTIMUM / "transformers").is_dir()
    monkeypatch.setenv("PYTHONPATH", str(OPTIMUM), prepend=os.pathsep)
    assert generate(folder, "--prompt", "w7 w8").stdout == tokens != ""


def test_a_report_and_a_refusal_as_json(folder):
    report = json.loads(generate(folder, "--prompt", "w7", "--json").stdout)
    assert (report["prompt_tokens"], report["new_tokens"]) == (3, 9)
    refusal = generate(folder, "--prompt", "", "--json")
    assert refusal.returncode == json.loads(refusal.stdout)["exit_code"] == 5
