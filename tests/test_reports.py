"""Profiles, and what becomes of a model's names in all that we write."""

import html
import json

import onnx
import pytest

from support.models import graph, i64, noise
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


@pytest.mark.parametrize(
    ("body", "elements"),
    [
        ("y = Gather(x, i)", 2 * 5 * 100 + 2 * 5),
        ("y = Pad(x, pads)", 64 * 100 + 1064 * 100),
        ("a, b = Split<num_outputs=2>(x)  y = Add(a, b)", 64 * 100 + 32 * 100),
        ("a = Slice(x, one, ten)  b = Slice(x, zero, nine)  y = Add(a, b)", 10 * 100 + 9 * 100),
    ],
)
def test_each_element_that_a_kernel_touches_counts_once(device, body, elements):
    feeds = X | {"i": i64(3, 1, 4, 15, 9)}
    bounds = {"zero": i64(0), "one": i64(1), "nine": i64(9), "ten": i64(10)}
    model = graph(body, feeds, pads=i64(1000, 0, 0, 0), **bounds)
    (step,) = device.session(model).explain(feeds).steps
    assert step.bytes == 4 * elements


def test_no_step_is_above_its_roofline(device):
    """Data this small stays in a cache, which is several times as fast as memory."""
    feeds = {"x": noise((128, 1024))}
    profile = device.session(graph("a = Neg(x) y = ReduceSum(x)", feeds, "a, y")).profile(feeds)
    assert all(0 < step.roofline_share <= 1 for step in profile.steps)
