"""Libraries that make their own sessions give the same answers with onnxfuse, and do use it."""

import sys

import numpy as np
import pytest

import onnxfuse
from benchmarks import libraries
from support.programs import in_own_process, use_optimum


@pytest.mark.parametrize("name", libraries.LIBRARIES)
@in_own_process
def test_under_preferred(name):
    if name in ("optimum", "sentence-transformers"):
        use_optimum()
    _, runs = libraries.checked_pair(libraries.LIBRARIES[name], "auto")
    assert runs >= 3 if name == "rapidocr" else runs == 1


@pytest.mark.parametrize("name", ["fastembed", "rapidocr", "optimum", "piper"])
@in_own_process
def test_with_our_session_in_place_of_theirs(name):
    import onnxruntime

    if name == "optimum":
        use_optimum()
    sessions = []

    class Substitute(onnxfuse.Session):
        def __init__(self, path, *_, **__):
            super().__init__(path)
            sessions.append(self)

    original, onnxruntime.InferenceSession = onnxruntime.InferenceSession, Substitute
    ours = libraries.LIBRARIES[name]()()
    assert sessions
    assert all(session.stats()["runs"] > 0 for session in sessions)

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("InferenceSession") is Substitute:
            module.InferenceSession = original
    theirs = libraries.LIBRARIES[name]()()
    if name == "rapidocr":
        assert ours == theirs
    else:
        assert np.linalg.norm(ours - theirs) <= 1e-3 * np.linalg.norm(theirs)
