"""The examples that download real weights."""

import wave

import numpy as np

from support.programs import ROOT, python


def test_ranking_sentences():
    text = python(ROOT / "examples/rank_sentences.py", "How do I bake bread?", "--check")
    assert "dough" in text.splitlines()[0]


def test_speaking(tmp_path):
    python(
        ROOT / "examples/speak.py", "The quick brown fox jumps over the dog.", tmp_path / "fox.wav"
    )
    with wave.open(str(tmp_path / "fox.wav")) as file:
        assert 1.5 < file.getnframes() / file.getframerate() < 5
        assert np.frombuffer(file.readframes(-1), "<i2").std() > 300


def test_generating_text(tmp_path):
    flags = ["--tokens", 32, "--check", "--file", tmp_path / "decoder.onnx"]
    text = python(ROOT / "examples/generate_text.py", "Why is the sky blue?", *flags)
    assert "the tokens match PyTorch's" in text
