"""`onnxfuse generate`, which is in Python because Hugging Face's tokenizers are."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from onnxfuse.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from onnxfuse.generator import Generator

# Those of the other commands, the most particular first.
EXIT_CODES = {UnsupportedError: 4, ModelError: 3, InputError: 5, DeviceError: 6, Error: 7}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "onnxfuse generate",
        description="Continue a prompt with a language model, as text",
        epilog='Example: onnxfuse generate smollm2 --prompt "Why is the sky blue?"',
    )
    add = parser.add_argument
    add("model", metavar="FOLDER", type=Path, help="an export with its tokenizer, or its decoder")
    add("-p", "--prompt", required=True, metavar="TEXT")
    add("--system", metavar="TEXT", help="instructions, for a model with a chat template")
    add("--raw", action="store_true", help="continue the text itself, without the chat template")
    add("-n", "--max-new-tokens", type=int, default=256, help="by default 256")
    add("--temperature", type=float, default=0, help="by default 0, for the likeliest tokens")
    add("--top-k", type=int)
    add("--top-p", type=float)
    add("--seed", type=int)
    add("-d", "--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("-t", "--threads", type=int, help="CPU threads; by default all that may be used")
    add("--precision", choices=["float16", "bfloat16"], help="run float32 products in this type")
    add("--weights", choices=["int8", "int4"], help="quantise large matrices to this type")
    add("--json", action="store_true", help="print JSON at the end, instead of streaming")
    return parser.parse_args(arguments)


def load_tokenizer(model: Path) -> Any:
    folder = model if model.is_dir() else model.absolute().parent
    if folder.name == "onnx" and not (folder / "tokenizer_config.json").exists():
        folder = folder.parent
    if not any(folder.glob("tokenizer*")):
        raise ModelError(f"{folder} has no tokenizer; copy tokenizer.json there from the model")
    # Otherwise it warns that PyTorch is missing, which tokenizers do not need.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        transformers = importlib.import_module("transformers")
    except ImportError as error:
        raise Error(f"{error}; install the tokenizers with pip install 'onnxfuse[text]'") from error
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise ModelError(f"the tokenizer in {folder} cannot be loaded: {error}") from error


def encode(tokenizer: Any, flags: argparse.Namespace) -> list[int]:
    if not flags.prompt:
        raise InputError("the prompt is empty; give some text")
    if flags.raw or not tokenizer.chat_template:
        if flags.system is not None:
            raise InputError("--system needs a chat template; put the text in the prompt instead")
        return list(tokenizer.encode(flags.prompt))
    chat = [] if flags.system is None else [{"role": "system", "content": flags.system}]
    chat.append({"role": "user", "content": flags.prompt})
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return list(tokenizer.encode(text, add_special_tokens=False))


def decode(tokenizer: Any, tokens: Iterable[int]) -> Iterator[str]:
    """A piece of text for each token. It is empty while a character is only begun."""
    stream = importlib.import_module("tokenizers.decoders").DecodeStream(skip_special_tokens=True)
    return (stream.step(tokenizer.backend_tokenizer, token) or "" for token in tokens)


def generate(flags: argparse.Namespace) -> None:
    generator = Generator(
        flags.model, flags.device, flags.threads, precision=flags.precision, weights=flags.weights
    )
    tokenizer = load_tokenizer(flags.model)
    prompt = encode(tokenizer, flags)
    sampling = {name: getattr(flags, name) for name in ("temperature", "top_k", "top_p", "seed")}

    start = time.perf_counter()
    pieces, times = [], []
    for piece in decode(tokenizer, generator.generate(prompt, flags.max_new_tokens, **sampling)):
        pieces.append(piece)
        times.append(time.perf_counter() - start)
        if not flags.json:
            print(piece, end="", flush=True)

    rate = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None
    if flags.json:
        report = {
            "text": "".join(pieces),
            "device": generator.device,
            "prompt_tokens": len(prompt),
            "new_tokens": len(times),
            "first_token_seconds": times[0] if times else None,
            "tokens_per_second": rate,
        }
        print(json.dumps(report, indent=2))
        return
    print(flush=True)
    summary = f"{len(times)} tokens after a prompt of {len(prompt)}, on {generator.device}"
    if rate is not None:
        summary += f": the first in {times[0]:.2f} s, then {rate:.1f} tokens a second"
    print(summary, file=sys.stderr)


def main(arguments: list[str]) -> int:
    flags = parse(arguments)
    # As the other commands do, end quietly at Ctrl-C and at a closed pipe.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        generate(flags)
    except Error as error:
        code = next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind))
        if flags.json:
            print(json.dumps({"error": str(error), "exit_code": code}))
        print(f"onnxfuse: {error}", file=sys.stderr)
        return code
    return 0
