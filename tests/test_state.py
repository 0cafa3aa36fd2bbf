"""States, and buffers that are given as both past and present."""

import numpy as np
import onnxruntime
import pytest

import onnxfuse
from support import decoders, provider
from support.models import assert_close, graph, i64, noise, parse

APPENDING = """g (float[batch, 2, past, 4] past, float[batch, 2, new, 4] x)
               => (float[batch, 2, total, 4] present, float[batch, 2, 4] y) {{ {} }}"""
SUMMED = "present = Concat<axis = 2>(past, x)  y = ReduceSum<keepdims = 0>(present, axes)"


def appending(device, body=SUMMED, **options):
    constants = {"axes": i64(2), "first": i64(-3), "end": i64(1 << 40)}
    session = device.session(parse(APPENDING.format(body), initializers=constants))
    return session, onnxfuse.State(session, **options)


def whole_numbers(*shape, seed=0):
    return np.round(noise(shape, seed=seed) * 9)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_concatenation_is_extended_in_place_through_several_buffers(device, batch):
    session, state = appending(device)
    pieces = [whole_numbers(batch, 2, count, 4, seed=count) for count in (5, 1, 0, 300, 1, 400, 2)]
    for step, x in enumerate(pieces, 1):
        (y,) = state.run(None, {"x": x})
        assert_close(y, np.concatenate(pieces[:step], 2).sum(2), 0)
    assert state.length == 709
    assert_close(np.asarray(state.get("past")), np.concatenate(pieces, 2), 0)
    assert state.in_place_updates >= 6
    assert session.stats()["traces"] <= 3


def test_truncating_resetting_and_setting(device):
    _, state = appending(device)
    x = whole_numbers(2, 2, 6, 4)
    state.run(None, {"x": x})
    before = state.get("past")
    state.truncate(2)
    assert_close(state.run(None, {"x": -x})[0], x[:, :, :2].sum(2) - x.sum(2), 0)
    assert_close(np.asarray(before), x, 0)

    state.reset()
    assert state.length == 0
    assert_close(state.run(None, {"x": x[:1]})[0], x[:1].sum(2), 0)

    given = x.copy()
    state.set("past", given)
    given[:] = 0
    assert_close(state.run(None, {"x": x})[0], 2 * x.sum(2), 0)


def test_the_states_of_a_session_are_apart_and_outlive_it(device):
    session, first = appending(device)
    second = onnxfuse.State(session)
    del session
    x = whole_numbers(1, 2, 3, 4)
    first.run(None, {"x": x})
    assert_close(second.run(None, {"x": -x})[0], -x.sum(2), 0)
    assert_close(first.run(None, {"x": x})[0], 2 * x.sum(2), 0)


def test_a_window_that_slides_is_not_written_in_place(device):
    body = """all = Concat<axis = 2>(past, x)  present = Slice(all, first, end, axes)
              y = ReduceSum<keepdims = 0>(all, axes)"""
    _, state = appending(device, body)
    x = whole_numbers(1, 2, 12, 4)
    for start in range(0, 12, 2):
        (y,) = state.run(None, {"x": x[:, :, start : start + 2]})
        assert_close(y, x[:, :, max(start - 3, 0) : start + 2].sum(2), 0)
    assert (state.length, state.in_place_updates) == (3, 0)


def test_a_result_that_is_also_the_state_belongs_to_the_caller(device):
    text = """g (float[past] past, float[new] x) => (float[all] y, float[total] present) {
        present = Concat<axis = 0>(past, x)  y = Identity(present) }"""
    state = onnxfuse.State(device.session(parse(text)))
    (first,) = state.run(None, {"x": [1, 2, 3]})
    state.truncate(1)
    (second,) = state.run(None, {"x": [7, 8]})
    assert (first.tolist(), second.tolist(), state.in_place_updates) == ([1, 2, 3], [1, 7, 8], 2)


def test_a_state_that_is_made_before_the_host_looks_at_data(device):
    text = """g (float[past] past, float[new] x) => (int64[1, found] y, float[total] present) {
        present = Concat<axis = 0>(past, x)  y = NonZero(present) }"""
    state = onnxfuse.State(device.session(parse(text)))
    assert state.run(None, {"x": [0, 2]})[0].tolist() == [[1]]
    assert state.run(None, {"x": [0, 3]})[0].tolist() == [[1, 3]]


def test_a_recurrent_state_starts_as_zeros(device):
    text = """g (float[?, 3] x, float[2, ?, 3] h) => (float[?, 3] y, float[2, ?, 3] next) {
        sum = Add(h, x)  next = Tanh(sum)  y = ReduceMax<keepdims = 0>(h, first) }"""
    session = device.session(parse(text, initializers={"first": i64(0)}))
    state = onnxfuse.State(session, {"h": "next"})
    assert [port.name for port in state.get_inputs() + state.get_outputs()] == ["x", "y"]
    h = np.zeros((2, 5, 3), np.float32)
    for seed in range(3):
        feeds = {"x": noise((5, 3), seed=seed)}
        y, h = session.run(None, feeds | {"h": h})
        assert_close(state.run(["y"], feeds)[0], y, 0)
    assert state.length == 0


@pytest.mark.parametrize("form", ["grouped", "concatenating"])
def test_a_decoder_steps_without_copying_its_cache(device, form):
    session = device.session(decoders.files(form)["model"])
    state = onnxfuse.State(session)
    tokens = decoders.prompt_of(40)
    expected = decoders.logits(form, tokens)
    for begin, end in [(0, 30), *((at, at + 1) for at in range(30, 40))]:
        feeds = {"input_ids": [tokens[begin:end]], "attention_mask": [[1] * end]}
        feeds |= {"position_ids": [list(range(begin, end))]} if form == "concatenating" else {}
        assert_close(state.run(None, feeds)[0][0], expected[begin:end], atol=2e-3)
    assert state.in_place_updates == 11 * len(state.pairs) == 44


def test_a_refused_run_leaves_the_state_as_it_was(device):
    _, state = appending(device, capacity=8)
    x = whole_numbers(1, 2, 5, 4)
    with pytest.raises(onnxfuse.InputError, match="convert it"):
        state.run(None, {"x": np.zeros((3, 2, 1, 4))})
    state.run(None, {"x": x})
    with pytest.raises(onnxfuse.InputError, match=r"state is full.* 10 positions.* capacity of 8"):
        state.run(None, {"x": x})
    with pytest.raises(onnxfuse.InputError, match="Concat"):
        state.run(None, {"x": whole_numbers(2, 2, 1, 4)})
    assert_close(state.run(None, {"x": x[:, :, :3]})[0], x.sum(2) + x[:, :, :3].sum(2), 0)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda s, _: onnxfuse.State(s, {"absent": "present"}), 'no input "absent"'),
        (lambda s, _: onnxfuse.State(s, {"past": "absent"}), 'no output "absent"'),
        (lambda s, _: onnxfuse.State(s, {"past": "y", "x": "y"}), "paired with two inputs"),
        (lambda s, _: onnxfuse.State(s, ["past"]), "pairs must be a dict"),
        (lambda s, _: onnxfuse.State(s, capacity=0), "capacity is 0"),
        (lambda _, state: state.truncate(1), "length is 0"),
        (lambda _, state: state.get("past"), "no value until"),
        (lambda _, state: state.get("x"), "not the input of a state"),
        (lambda _, state: state.set("past", np.zeros(3, np.float32)), "give it rank 4"),
        (lambda _, state: state.run(None, {"past": [[[[0] * 4]] * 2]}), "set it instead"),
        (lambda _, state: state.run(["present"], {}), "get it instead"),
        (lambda _, state: state.run(None, {}), '"x" is missing'),
    ],
)
def test_misuse(device, action, message):
    with pytest.raises(onnxfuse.InputError, match=message):
        action(*appending(device))


def scattering(device, mode, more=""):
    feeds = {"cache": whole_numbers(2, 3, 9, 4), "new": whole_numbers(2, 3, 2, 4, seed=1)}
    feeds["at"] = i64(1, 8 if mode == "circular" else 7)
    body = f'next = TensorScatter<mode = "{mode}">(cache, new, at)  y = Neg({more or "next"})'
    session = device.session(graph(body, feeds, "next, y", opset=24))
    return session, feeds, session.run(None, feeds)


@pytest.mark.parametrize("mode", ["linear", "circular"])
@pytest.mark.parametrize("reads", ["next", "cache"])
def test_a_cache_of_fixed_size_is_overwritten_unless_it_is_still_needed(device, mode, reads):
    session, feeds, expected = scattering(device, mode, reads)
    state = onnxfuse.State(session, {"cache": "next"})
    state.set("cache", feeds.pop("cache"))
    assert_close(state.run(None, feeds)[0], expected[1], 0)
    assert_close(np.asarray(state.get("cache")), expected[0], 0)
    assert state.in_place_updates == (reads == "next")


@pytest.mark.parametrize("reads", ["next", "cache"])
def test_one_buffer_as_past_and_present(device, reads):
    session, feeds, expected = scattering(device, "linear", reads)
    if session.device != "cpu":
        feeds["cache"] = onnxfuse.Tensor(feeds["cache"])
    _, y = session.run(None, feeds, outputs={"next": feeds["cache"]})
    assert_close(np.asarray(feeds["cache"]), expected[0], 0)
    assert_close(np.asarray(y), expected[1], 0)
    with pytest.raises(onnxfuse.InputError, match='overlaps input "cache"'):
        session.run(None, feeds, outputs={"y": feeds["cache"]})


def decode_in_shared_buffers(run):
    """What lies past the filled positions is neither read nor, as a copy would, made zero."""
    buffers = [np.full((2, 2, 50, 16), np.nan, np.float32) for _ in decoders.KINDS]
    pasts, presents = (
        {
            f"{side}.{i}.{kind}": each
            for (i, kind), each in zip(decoders.KINDS, buffers, strict=True)
        }
        for side in ("past_key_values", "present")
    )
    rows = [decoders.prompt_of(9, 1), decoders.prompt_of(6, 2)]
    mask = i64(8, 5)[:, None] > np.arange(9)
    prompts = i64(rows[0][:8], [*rows[1][:5], 0, 0, 0])
    run({"input_ids": prompts, "attention_mask": mask[:, :8].astype(np.int64), **pasts}, presents)
    for buffer in buffers:
        buffer[1, :, 5:] = np.nan
    mask[[0, 1], [8, 5]] = True
    last = i64(rows[0][-1:], rows[1][-1:])
    logits = run({"input_ids": last, "attention_mask": mask.astype(np.int64), **pasts}, presents)
    for row, tokens in enumerate(rows):
        assert_close(logits[row, 0], decoders.logits("grouped", tokens)[-1], atol=2e-3)
    assert all(np.isnan(buffer[:, :, 9:]).all() for buffer in buffers)


def test_a_decoder_whose_caller_shares_its_buffers():
    session = onnxfuse.Session(decoders.grouped(), "cpu")
    decode_in_shared_buffers(lambda feeds, outputs: session.run(None, feeds, outputs=outputs)[0])


def test_shared_buffers_in_the_plugin():
    def run(feeds, outputs):
        binding = session.io_binding()
        binding.bind_output("logits")
        for bind, arrays in [(binding.bind_input, feeds), (binding.bind_output, outputs)]:
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        session.run_with_iobinding(binding, onnxruntime.RunOptions())
        return binding.get_outputs()[0].numpy()

    with provider.registered():
        session = provider.open_session(decoders.grouped())
        decode_in_shared_buffers(run)
        session = None
