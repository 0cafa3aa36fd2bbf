"""Profiles, and what becomes of a model's names in all that we write."""

import html
import json

import onnx

from support.models import graph, noise
from support.programs import command

X = {"x": noise((64, 100))}
HOSTILE = '*/"\\\n</td><script>document.title="taken"</script>{}%s\u2028é'


def hostile_model():
    model = graph("a = MatMul(x, w) y = Softmax(a)", X, w=noise((100, 30)))
    for node in model.graph.node:
        node.name = HOSTILE
    model.graph.node[1].output[0] = model.graph.output[0].name = HOSTILE
    return model


def test_a_profile_counts_each_step(device):
    profile = device.session(hostile_model()).profile(X)
    steps = {step.kind: step for step in profile.steps}
    assert steps["matmul"].operations >= 2 * 64 * 100 * 30
    assert steps["reduction"].bytes == 2 * 64 * 30 * 4
    assert all(step.calls == 1 and step.roofline_share > 0 for step in profile.steps)
    events = [event for event in json.loads(profile.trace())["traceEvents"] if event["ph"] == "X"]
    assert len(events) == len(steps)


def test_names_stay_text(device):
    session = device.session(hostile_model())
    page = session.profile(X).html()
    assert page.count("<script>") == 1
    assert "<script>document.title" in html.unescape(page)
    assert not any(
        "taken" in source for step in session.explain(X).steps for source in step.sources
    )


def test_names_survive_json_and_reach_no_path(tmp_path):
    onnx.save(hostile_model(), tmp_path / "m.onnx")
    report = json.loads(command("run", tmp_path / "m.onnx", "--json", "-o", tmp_path / "out"))
    assert report["outputs"][0]["name"] == HOSTILE
    assert [file.stem.replace("_", "").isalnum() for file in (tmp_path / "out").iterdir()] == [True]
