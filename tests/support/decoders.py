"""Tiny language models in each form that exporters write, and their tokens without any cache."""

import functools
import json

import numpy as np
import onnx

from support.models import i64, noise, parse
from support.peer import open_peer

VOCABULARY, POSITIONS, LAYERS = 61, 700, 2
WEIGHTS = {
    name: noise(shape, seed=seed) * scale
    for seed, (name, shape, scale) in enumerate(
        [("words", (VOCABULARY, 32), 1), ("places", (POSITIONS, 32), 1)]
        + [("head", (32, VOCABULARY), 1), ("cos", (POSITIONS, 8), 1), ("sin", (POSITIONS, 8), 1)]
        + [(f"w{part}{layer}", (32, 32), 0.3) for part in "qkvo" for layer in range(LAYERS)]
    )
}
CONSTANTS = {"zero": np.int64(0), "one": np.int64(1), "second": i64(1), "middle": i64(1, 2)}
CONSTANTS |= {"split": i64(0, 0, 2, 16), "joined": i64(0, 0, 32), "low": np.float32(-1e38)}
KINDS = [(layer, kind) for layer in range(LAYERS) for kind in ("key", "value")]

TOKENS = "int64[batch, new] input_ids"
MASK = "int64[batch, total] attention_mask"
PLACES = "int64[batch, new] position_ids"
LOGITS = f"float[batch, new, {VOCABULARY}] logits"


def caches(prefix, size, side=""):
    return [f'float[batch, 2, {size}, 16] "{prefix}.{i}.{side}{kind}"' for i, kind in KINDS]


def model_of(inputs, outputs, body):
    text = f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
    return parse(text, 21, WEIGHTS | CONSTANTS)


def heads(name, source, weight):
    return f"""{name}_rows = MatMul({source}, {weight})  {name}_split = Reshape({name}_rows, split)
               {name} = Transpose<perm = [0, 2, 1, 3]>({name}_split)"""


def attention(name, x, keys, values, weights, visible=None):
    """`x` plus its attention to the keys, as `name`."""
    scores = f"Where({visible}, {name}_products, low)" if visible else f"Identity({name}_products)"
    return f"""{heads(f"{name}_q", x, f"wq{weights}")}
        {name}_k = Transpose<perm = [0, 1, 3, 2]>({keys})
        {name}_products = MatMul({name}_q, {name}_k)  {name}_scores = {scores}
        {name}_weights = Softmax({name}_scores)  {name}_mixed = MatMul({name}_weights, {values})
        {name}_heads = Transpose<perm = [0, 2, 1, 3]>({name}_mixed)
        {name}_rows = Reshape({name}_heads, joined)  {name}_out = MatMul({name}_rows, wo{weights})
        {name}_sum = Add({x}, {name}_out)  {name} = Sin({name}_sum)"""


def concatenating_body(has_past, has_encoder, tag=""):
    """With an encoder there is neither a mask nor positions, as in Optimum's exports."""
    side = "decoder." * has_encoder
    past = f'Shape("past_key_values.0.{side}key")'
    lines = [
        "shape = Shape(input_ids)  new = Gather(shape, one)  two = Add(one, one)",
        f"cached = {past}  old = Gather(cached, two)" if has_past else "old = Identity(zero)",
        """total = Add(old, new)  keys = Range(zero, total, one)  own = Range(old, total, one)
           queries = Unsqueeze(own, second)  causal = LessOrEqual(keys, queries)""",
        "visible = Identity(causal)  at = Gather(places, own)"
        if has_encoder
        else """lifted = Unsqueeze(attention_mask, middle)  real = Cast<to = 9>(lifted)
                visible = And(causal, real)  at = Gather(places, position_ids)""",
        "embedded = Gather(words, input_ids)  x0 = Add(embedded, at)",
    ]
    for i, kind in KINDS:
        name, present = f"{kind}{i}", f'"{tag}present.{i}.{side}{kind}"'
        source = f'Concat<axis = 2>("past_key_values.{i}.{side}{kind}", {name})'
        lines += [heads(name, f"x{i}", f"w{kind[0]}{i}")]
        lines += [f"{present} = {source if has_past else f'Identity({name})'}"]
        if has_encoder:
            lines += [heads(f"own_{name}", "encoder_hidden_states", f"w{kind[0]}{i}")] * (
                not has_past
            )
            source = f'"past_key_values.{i}.encoder.{kind}"' if has_past else f"own_{name}"
            lines += [f'"{tag}present.{i}.encoder.{kind}" = Identity({source})']
        if kind == "value":
            own = [f'"{tag}present.{i}.{side}{each}"' for each in ("key", "value")]
            cross = [f'"{tag}present.{i}.encoder.{each}"' for each in ("key", "value")]
            lines += [attention(f"y{i}", f"x{i}", *own, i, "visible")]
            lines += [
                attention(f"x{i + 1}", f"y{i}", *cross, i)
                if has_encoder
                else f"x{i + 1} = Identity(y{i})"
            ]
    return "\n".join([*lines, f"{tag}logits = MatMul(x{LAYERS}, head)"])


def concatenating(form, has_encoder=False):
    """`form` is "first", "continuing", or "merged" for both as the branches of an If."""

    def all_caches(prefix, size):
        if not has_encoder:
            return caches(prefix, size)
        return caches(prefix, size, "decoder.") + caches(prefix, "source", "encoder.")

    inputs = [TOKENS] if has_encoder else [TOKENS, MASK, PLACES]
    inputs += ["float[batch, source, 32] encoder_hidden_states"] * (
        has_encoder and form != "continuing"
    )
    inputs += all_caches("past_key_values", "past") * (form != "first")
    outputs = [LOGITS, *all_caches("present", "total")]
    if form != "merged":
        return model_of(inputs, outputs, concatenating_body(form == "continuing", has_encoder))

    def branch(tag, has_past):
        results = [LOGITS.replace("logits", f"{tag}logits"), *all_caches(f"{tag}present", "total")]
        body = concatenating_body(has_past, has_encoder, tag)
        return f"{tag}branch = {tag} () => ({', '.join(results)}) {{ {body} }}"

    names = ", ".join(output.split()[-1] for output in outputs)
    body = f"{names} = If<{branch('then_', True)}, {branch('else_', False)}>(use_cache_branch)"
    return model_of([*inputs, "bool[1] use_cache_branch"], outputs, body)


def grouped():
    """As onnxruntime-genai's builder writes it."""
    lines = [
        """filled = ReduceSum<keepdims = 0>(attention_mask, second)  last = Sub(filled, one)
           lasts = Cast<to = 6>(last)  shape = Shape(attention_mask)  longest = Gather(shape, one)
           total = Cast<to = 6>(longest)  x0 = Gather(words, input_ids)"""
    ]
    for i in range(LAYERS):
        lines += [f"{part}{i} = MatMul(x{i}, w{part}{i})" for part in "qkv"]
        lines += [
            f"""mixed{i}, "present.{i}.key", "present.{i}.value" = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 2, do_rotary = 1>(q{i}, k{i}, v{i},
                "past_key_values.{i}.key", "past_key_values.{i}.value", lasts, total, cos, sin)
                out{i} = MatMul(mixed{i}, wo{i})  sum{i} = Add(x{i}, out{i})
                x{i + 1} = Sin(sum{i})"""
        ]
    inputs = [TOKENS, MASK, *caches("past_key_values", "past")]
    body = "\n".join([*lines, f"logits = MatMul(x{LAYERS}, head)"])
    return model_of(inputs, [LOGITS, *caches("present", "total")], body)


def encoder():
    body = "embedded = Gather(words, input_ids)  last_hidden_state = Tanh(embedded)"
    return model_of([TOKENS, MASK], ["float[batch, new, 32] last_hidden_state"], body)


def files(form):
    has_encoder = form.endswith("with encoder")
    if form == "grouped":
        return {"model": grouped()}
    if form == "concatenating":
        return {"model": concatenating("continuing")}
    models = {"encoder_model": encoder()} if has_encoder else {}
    if form.startswith("merged"):
        return models | {"decoder_model_merged": concatenating("merged", has_encoder)}
    return models | {
        "decoder_model": concatenating("first", has_encoder),
        "decoder_with_past_model": concatenating("continuing", has_encoder),
    }


def write(folder, form, **configuration):
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in files(form).items():
        onnx.save(model, folder / f"{name}.onnx")
    if configuration:
        (folder / "config.json").write_text(json.dumps(configuration), encoding="utf-8")
    return folder


@functools.cache
def peer(is_grouped, has_encoder):
    return open_peer(grouped() if is_grouped else concatenating("first", has_encoder))


def logits(form, tokens, source=None):
    """For each position, from ONNX Runtime."""
    session = peer(form == "grouped", source is not None)
    feeds = {
        f"past_key_values.{i}.{kind}": np.zeros((1, 2, 0, 16), np.float32) for i, kind in KINDS
    }
    feeds |= {"input_ids": i64(*tokens)[None], "position_ids": np.arange(len(tokens))[None]}
    feeds |= {"attention_mask": np.ones((1, len(tokens)), np.int64)}
    feeds |= {"encoder_hidden_states": np.tanh(WEIGHTS["words"][source or [0]])[None]}
    return session.run(["logits"], {i.name: feeds[i.name] for i in session.get_inputs()})[0][0]


def assert_greedy(form, prompt, answer, source=None):
    """Each token is the likeliest after those before it, or as good as."""
    scores = logits(form, [*prompt, *answer[:-1]], source)[len(prompt) - 1 :]
    np.testing.assert_allclose(scores[range(len(answer)), answer], scores.max(1), atol=2e-3)


def prompt_of(length, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, length).tolist()
