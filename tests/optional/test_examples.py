"""The examples that download real weights."""

from support.programs import ROOT, python


def test_ranking_sentences():
    text = python(ROOT / "examples/rank_sentences.py", "How do I bake bread?", "--check")
    assert "dough" in text.splitlines()[0]


def test_generating_text(tmp_path):
    flags = ["--tokens", 32, "--check", "--file", tmp_path / "decoder.onnx"]
    text = python(ROOT / "examples/generate_text.py", "Why is the sky blue?", *flags)
    assert "the tokens match PyTorch's" in text
