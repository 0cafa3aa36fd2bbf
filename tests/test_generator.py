import concurrent.futures
import json
import threading

import numpy as np
import onnx
import pytest

import onnxfuse
from support import decoders, transformer
from support.decoders import VOCABULARY, assert_greedy, prompt_of, write
from support.devices import HAS_GPU
from support.programs import in_own_process

BATCHED = ["grouped", "concatenating", "merged", "split"]
WITH_ENCODER = ["merged with encoder", "split with encoder"]


@pytest.fixture
def open_form(tmp_path, device):
    def open_(form, configuration=None, **options):
        folder = write(tmp_path / form, form, **(configuration or {}))
        return onnxfuse.Generator(folder, device.name if HAS_GPU else "cpu", **options)

    return open_


@pytest.mark.parametrize("form", BATCHED)
@pytest.mark.parametrize("length", [1, 2, 9, 600])
def test_greedy_tokens(open_form, form, length):
    generator = open_form(form)
    prompt = prompt_of(length)
    answer = list(generator.generate(prompt, 70))
    assert len(answer) == 70
    assert all(type(token) is int for token in answer)
    assert_greedy(form, prompt, answer)
    stats = generator.stats()
    assert stats["in_place_updates"] >= 69 * 4
    assert stats["prompt_chunks"] == (length > 1) + 2 * (length == 600 and form in BATCHED[:2])


def test_the_steps_of_a_grouped_cache_share_their_bindings(open_form):
    generator = open_form("grouped")
    list(generator.generate([1, 2, 3], 200))
    assert generator.stats()["bindings"] < 12


@pytest.mark.parametrize("form", WITH_ENCODER)
def test_an_encoder_and_a_decoder(open_form, form):
    generator = open_form(form, {"decoder_start_token_id": 5})
    assert [port.name for port in generator.get_encoder_inputs()] == ["input_ids", "attention_mask"]
    sources = [prompt_of(11, 1), prompt_of(4, 2), prompt_of(7, 3)]
    streams = [
        generator.generate([3, 4, 9], 20, input_ids=np.array([sources[0]])),
        generator.generate([], 20, input_ids=sources[1]),
        generator.generate(sources[2], 20),
    ]
    answers = zip(*zip(*streams, strict=True), strict=True)
    for prompt, answer, source in zip([[3, 4, 9], [5], [5]], answers, sources, strict=True):
        assert_greedy(form, prompt, list(answer), source)
    with pytest.raises(onnxfuse.InputError, match='no input "audio"'):
        generator.generate([1], 5, audio=[0.5])


@pytest.mark.parametrize("form", BATCHED)
def test_requests_join_and_leave_a_batch(open_form, form):
    generator = open_form(form, max_batch=4)
    asked = [
        (prompt_of(length, length), count)
        for length, count in [(9, 60), (1, 7), (300, 30), (2, 41), (70, 5), (13, 20)]
    ]
    streams, answers = [], [[] for _ in asked]
    for prompt, count in asked:
        streams.append(generator.generate(prompt, count))
        answers[0].append(next(streams[0]))
    for (prompt, count), stream, answer in zip(asked, streams, answers, strict=True):
        answer += stream
        assert len(answer) == count
        assert_greedy(form, prompt, answer)
    assert generator.stats()["largest_batch"] == 4
    assert generator.stats()["steps"] < 100


def test_threads_share_their_steps_and_keep_their_draws(open_form):
    generator = open_form("grouped", kept_caches=0)
    together = threading.Barrier(8)

    def ask(seed, wait=lambda: None):
        stream = generator.generate(prompt_of(3 + seed, seed), 25, temperature=3, seed=seed)
        wait()
        return list(stream)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(8), [together.wait] * 8))
    assert generator.stats()["largest_batch"] == 8
    assert answers == [ask(seed) for seed in range(8)]


@pytest.mark.parametrize("form", BATCHED[:2])
def test_a_prompt_reuses_the_cache_of_one_that_began_alike(open_form, form):
    generator = open_form(form)
    first = prompt_of(50)
    chat = [*first, *generator.generate(first, 10), 1, 2, 3]
    for prompt, reused in [
        (chat, 59),
        ([*first[:8], 60, 60], 8),
        ([*chat[:40], 7, 7], 40),
        (first[:5], 4),
    ]:
        before = generator.stats()["reused_tokens"]
        assert_greedy(form, prompt, list(generator.generate(prompt, 12)))
        assert generator.stats()["reused_tokens"] - before == reused


def test_dropping_or_closing_an_iterator_cancels_it(open_form):
    generator = open_form("grouped", max_batch=2)
    dropped, closed = (generator.generate([seed], 500) for seed in (1, 2))
    next(dropped), next(closed)
    del dropped
    closed.close()
    before = generator.stats()["generated_tokens"]
    assert_greedy("grouped", [3, 4], list(generator.generate([3, 4], 20)))
    assert generator.stats()["generated_tokens"] == before + 20
    assert list(closed) == []


def test_an_iterator_keeps_its_generator(open_form):
    assert_greedy("grouped", [3], list(open_form("grouped").generate([3], 5)))


def test_stopping(open_form):
    free = list(open_form("grouped").generate([1, 2], 30))
    end = free[12]
    for ends in (end, [VOCABULARY + 1, end]):
        generator = open_form("grouped", {"eos_token_id": ends})
        assert list(generator.generate([1, 2], 30)) == free[: free.index(end) + 1]
    assert list(generator.generate([1, 2], 30, stop=())) == free
    assert list(generator.generate([1, 2], 30, stop={free[0]})) == free[:1]
    assert list(generator.generate([1, 2], 0)) == []


def test_suppressed_tokens(open_form):
    best = np.argsort(-decoders.logits("grouped", [1, 2])[-1]).tolist()
    generator = open_form(
        "grouped", {"suppress_tokens": best[:1], "begin_suppress_tokens": best[1:2]}
    )
    assert next(generator.generate([1, 2], 1)) == best[2]


@pytest.mark.parametrize(("top_k", "top_p"), [(None, None), (5, None), (None, 0.7), (9, 0.8)])
def test_draws_follow_their_distribution(tmp_path, top_k, top_p):
    generator = onnxfuse.Generator(write(tmp_path, "grouped"), "cpu", 1)
    draws, temperature = 3000, 4
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    tokens = [next(generator.generate([7], 1, seed=seed, **options)) for seed in range(draws)]

    logits = decoders.logits("grouped", [7])[-1].astype(np.float64)
    order = np.argsort(-logits)[:top_k]
    weights = np.exp(logits[order] / temperature)
    weights = weights[np.cumsum(weights) - weights < (top_p or 1) * weights.sum()]
    expected = np.zeros(VOCABULARY)
    expected[order[: len(weights)]] = draws * weights / weights.sum()
    counts = np.bincount(tokens, minlength=VOCABULARY)
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected) + 1).all()


def test_without_a_seed_draws_differ(open_form):
    generator = open_form("grouped")
    assert len({tuple(generator.generate([1], 20, temperature=9)) for _ in range(3)}) == 3


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "prompt is empty"),
        ([1] * 700, {}, "too long: it has 700 tokens"),
        ([1, VOCABULARY], {}, "token 1 of the prompt is 61.* vocabulary of 61"),
        ([-1], {}, "token 0 of the prompt is -1"),
        ([2**70], {}, "does not fit"),
        ([1.5], {}, "give an integer"),
        ("text", {}, "give a sequence of token ids"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens is -1"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"top_k": 0}, "top_k is 0"),
        ([1], {"top_p": 1.5}, "top_p is 1.5"),
        ([1], {"stop": 3}, "stop is a int"),
        ([1], {"temprature": 1}, '"temprature" is neither an option'),
    ],
)
def test_a_bad_request_is_refused_at_once(open_form, prompt, options, message):
    with pytest.raises(onnxfuse.InputError, match=message):
        open_form("grouped").generate(prompt, **({"max_new_tokens": 5} | options))


@pytest.mark.parametrize(
    ("form", "configuration", "message", "given"),
    [
        ("grouped", {}, "cache is full", 10),
        ("concatenating", {"n_positions": 700}, "cache is full", 10),
        ("concatenating", {}, "index 700 is out of range", 11),
    ],
)
def test_a_full_cache_fails_alone(open_form, form, configuration, message, given):
    generator = open_form(form, configuration)
    long, other = generator.generate(prompt_of(690), 50), generator.generate([1, 2], 50)
    assert_greedy(form, [1, 2], list(other))
    assert generator.stats()["largest_batch"] == 2
    assert_greedy(form, prompt_of(690), [next(long) for _ in range(given)])
    with pytest.raises(onnxfuse.InputError, match=message):
        next(long)


def test_what_is_not_a_decoder(tmp_path):
    def refused(path, message, kind=onnxfuse.ModelError):
        with pytest.raises(kind, match=message):
            onnxfuse.Generator(path, "cpu")

    refused(tmp_path, "has no .onnx file")
    refused(tmp_path / "absent", "absent")
    onnx.save(transformer.model(), tmp_path / "a.onnx")
    refused(tmp_path, 'not a decoder .* no input "input_ids"')
    onnx.save(decoders.concatenating("first"), tmp_path / "b.onnx")
    refused(tmp_path / "b.onnx", "it has no cache")
    refused(tmp_path, 'several models.* "a.onnx", "b.onnx"')
    (write(tmp_path / "pair", "merged with encoder") / "encoder_model.onnx").unlink()
    refused(tmp_path / "pair", "needs an encoder")
    refused(write(tmp_path / "bad", "grouped", eos_token_id="end"), "eos_token_id must be")
    (tmp_path / "bad/config.json").write_text("{", encoding="utf-8")
    refused(tmp_path / "bad", r"config\.json.* cannot be read as JSON")


def test_the_layouts_of_the_hub_and_of_genai(tmp_path):
    write(tmp_path / "hub/onnx", "grouped")
    values = {"eos_token_id": 4, "name": "café", "time_step_limit": [-np.inf, np.inf, np.nan]}
    settings = "\ufeff" + json.dumps(values, indent=1)
    (tmp_path / "hub/config.json").write_text(settings, encoding="utf-8", newline="\r\n")
    for path in ("hub", "hub/onnx", "hub/onnx/model.onnx"):
        assert onnxfuse.Generator(tmp_path / path, "cpu").end_tokens == [4]

    model = decoders.grouped()
    for past in model.graph.input[2:]:
        past.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(model, tmp_path / "weights.onnx")
    decoder = {"filename": "weights.onnx", "head_size": 16}
    settings = {"model": {"decoder": decoder, "eos_token_id": [8, 9], "context_length": 99}}
    (tmp_path / "genai_config.json").write_text(json.dumps(settings), encoding="utf-8")
    generator = onnxfuse.Generator(str(tmp_path), "cpu")
    assert (generator.end_tokens, generator.max_length) == ([8, 9], 99)
    assert_greedy("grouped", [1, 2], list(generator.generate([1, 2], 9, stop=())))


@in_own_process
def serve_many_requests(folder):
    def resident_pages():
        with open("/proc/self/statm", encoding="ascii") as file:
            return int(file.read().split()[1])

    generator = onnxfuse.Generator(folder, "cpu", 1)
    for request in range(10_000):
        if request == 2000:
            warm = resident_pages()
        stream = generator.generate(prompt_of(1 + request % 23, request), 2)
        if request % 3:
            next(stream)
    assert resident_pages() - warm < 512


def test_memory_is_level(tmp_path):
    serve_many_requests(folder=str(write(tmp_path, "grouped")))


def test_a_draw_is_the_same_beside_requests_of_other_kinds(open_form):
    generator = open_form("grouped", kept_caches=0)
    kinds = [
        {},
        {"temperature": 3},
        {"temperature": 3, "top_k": 4},
        {"temperature": 2, "top_p": 0.9},
    ]
    alone = [list(generator.generate([1, 2], 30, seed=5, **kind)) for kind in kinds]
    streams = [generator.generate([1, 2], 30, seed=5, **kind) for kind in kinds]
    assert [list(stream) for stream in streams] == alone
    assert generator.stats()["largest_batch"] == 4
    assert list(generator.generate([1, 2], 30, temperature=9, top_k=1)) == alone[0]


def test_on_a_gpu_a_step_is_a_graph_that_is_queued_ahead(cuda, tmp_path):
    generator = onnxfuse.Generator(write(tmp_path, "grouped"), "cuda")
    stream = generator.generate([1, 2, 3], 200)
    answer = [next(stream) for _ in range(50)]
    assert generator.stats()["in_place_updates"] == (1 + 50 + 1) * 4
    assert_greedy("grouped", [1, 2, 3], answer + list(stream))
    assert generator.stats()["graph_replays"] >= 198
