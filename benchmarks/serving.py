"""An encoder in a service: ragged batches, a corpus, single requests, and several sessions.

python -m benchmarks.serving --device cpu
python -m benchmarks.serving --device cuda --half
python -m benchmarks.serving encoder.onnx --parts ragged corpus
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import onnxfuse
from benchmarks import batcher_load, report
from benchmarks.cpu_engines import Feeds, Run, open_onnxruntime, seconds_in_turns
from benchmarks.memory import megabytes
from benchmarks.texts import MASK, SPREADS, padded

ROOT = Path(__file__).resolve().parent.parent
RAGGED_ROWS, RAGGED_BATCHES = 64, 3
CORPUS_ROWS, CORPUS_BATCHES = 32, 6
REQUESTS = 4096


class Encoder:
    """The model, and how the command line wants it run."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.path, self.device = model_of(arguments), arguments.device
        self.threads, self.seconds = arguments.threads, arguments.seconds
        self.tolerance = 3e-2 if arguments.half else 1e-4
        self.names = [port.name for port in onnxfuse.Session(self.path, "cpu").get_inputs()]

    def open(self, skip_padding: str | None) -> onnxfuse.Session:
        return onnxfuse.Session(self.path, self.device, self.threads, skip_padding=skip_padding)

    def check(self, results: list[np.ndarray], expected: list[np.ndarray], feeds: Feeds) -> None:
        """At real positions, relative to the largest value."""
        for result, wanted in zip(results, expected, strict=True):
            real = feeds[MASK] != 0 if wanted.ndim == 3 else slice(None)
            error = np.abs(result[real] - wanted[real]).max() / np.abs(wanted[real]).max()
            if not error <= self.tolerance:
                raise ValueError(f"a result is off by {error:.2g}")


def model_of(arguments: argparse.Namespace) -> str:
    if arguments.model.endswith(".onnx"):
        return arguments.model
    path = arguments.output / f"{arguments.model}{'-half' * arguments.half}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Apart, for collecting PyTorch's many objects would stall the requests.
        export = [sys.executable, "-m", "benchmarks.zoo", arguments.model, path]
        subprocess.run(export + ["--half"] * arguments.half, check=True, stdout=sys.stderr)
    return str(path)


def run_all(run: Run, batches: list[Feeds]) -> None:
    for feeds in batches:
        run(feeds)


def share_of_real(batches: list[Feeds]) -> str:
    return f"{np.concatenate([feeds[MASK].ravel() for feeds in batches]).mean():.0%}"


def ragged(encoder: Encoder) -> None:
    plain, packed = (partial(encoder.open(mask).run, None) for mask in (None, MASK))
    rows = []
    for name, spread in SPREADS.items():
        lengths = spread.draw(RAGGED_BATCHES * RAGGED_ROWS).reshape(-1, RAGGED_ROWS)
        batches = [padded(encoder.names, each) for each in lengths]
        # Rounded down, so that the even rows never have more tokens.
        even = [padded(encoder.names, [each.sum() // len(each)] * len(each)) for each in lengths]
        encoder.check(packed(batches[0]), plain(batches[0]), batches[0])
        calls = {
            "padded": partial(run_all, plain, batches),
            "skipped": partial(run_all, packed, batches),
            "even": partial(run_all, plain, even),
        }
        times = seconds_in_turns(calls, 1)
        cells = [f"{seconds / RAGGED_BATCHES * 1e3:.3f}" for seconds in times.values()]
        ratio = f"{times['skipped'] / times['even']:.2f}"
        rows.append([name, f"{lengths.mean():.1f}", share_of_real(batches), *cells, ratio])
    columns = ["mean length", "real", "padded", "skip_padding", "even rows", "skip_padding ÷ even"]
    report.print_table([f"ms for {RAGGED_ROWS} texts", *columns], rows)


def corpus(encoder: Encoder) -> None:
    if encoder.device != "cpu":
        return
    ours = partial(encoder.open(MASK).run, None)
    peer = open_onnxruntime(encoder.path, encoder.threads)
    rows = []
    for name, spread in SPREADS.items():
        lengths = spread.draw(CORPUS_BATCHES * CORPUS_ROWS, seed=1).reshape(-1, CORPUS_ROWS)
        batches = [padded(encoder.names, each) for each in lengths]
        encoder.check(ours(batches[0]), peer(batches[0]), batches[0])
        calls = {"ours": partial(run_all, ours, batches), "peer": partial(run_all, peer, batches)}
        times = seconds_in_turns(calls, 0.3)
        cells = [f"{lengths.size / seconds:.1f}" for seconds in times.values()]
        rows.append([name, share_of_real(batches), *cells, f"{times['peer'] / times['ours']:.2f}"])
    header = [f"Texts a second, by {CORPUS_ROWS}", "real", "onnxfuse", "ONNX Runtime", "ratio"]
    report.print_table(header, rows)


def load_from_cpp(
    encoder: Encoder, mask: str | None, lengths: np.ndarray, in_flight: int
) -> dict[str, float]:
    program = Path(onnxfuse.__file__).parent / "bin" / "batcher_load"
    if not program.exists():
        raise SystemExit(f"{program} is missing; use the package that `make build` makes")
    with tempfile.NamedTemporaryFile(suffix=".npz") as texts:
        np.savez(texts.name, lengths=lengths, **padded(encoder.names, lengths))
        command = [program, encoder.path, encoder.device, encoder.threads, texts.name]
        command += [in_flight, encoder.seconds, *([mask] if mask else [])]
        return json.loads(subprocess.check_output(list(map(str, command))))


def batcher(encoder: Encoder) -> None:
    lengths = SPREADS["sentences"].draw(REQUESTS)
    requests = [padded(encoder.names, [length]) for length in lengths]
    # Enough to fill every batch that can be under way, and the next.
    in_flight = 64 if encoder.device == "cpu" else 1024
    rows = []
    for mask in (MASK, None):
        session = encoder.open(mask)
        with onnxfuse.Batcher(session, dict.fromkeys(encoder.names, 0)) as checked:
            futures = [checked.submit(None, feeds) for feeds in requests[:32]]
        for feeds, future in zip(requests, futures, strict=False):
            encoder.check(future.result(), session.run(None, feeds), feeds)
        for language, figures in {
            "Python": batcher_load.measure(session, requests, in_flight, encoder.seconds),
            "C++": load_from_cpp(encoder, mask, lengths, in_flight),
        }.items():
            times = [f"{figures[key] * 1e3:.3f}" for key in ("median", "p99", "lone_extra")]
            name = f"{language}, {'skip_padding' if mask else 'padded'}"
            rows.append([name, f"{figures['rate']:,.0f}", *times, str(figures["bindings"])])
    columns = ["median ms at half load", "99th percentile", "extra ms alone", "new bindings"]
    report.print_table(["Single sentences", "a second", *columns], rows)


def memory_of_sessions(encoder: Encoder) -> list[float]:
    """The MiB by which the process, or the GPU's use, has grown after each session's first run."""
    if encoder.device == "cpu":
        used = partial(megabytes, "VmRSS")
    else:
        import torch

        def used() -> float:
            return -torch.cuda.mem_get_info()[0] / 2**20

    # What the libraries take is no session's.
    demo = onnxfuse.Session(ROOT / "examples/demo/model.onnx", encoder.device, encoder.threads)
    demo.run(None, {"tokens": np.ones((8, 8), np.int64)})
    start, sessions, growth = used(), [], []
    for _ in range(4):
        sessions.append(encoder.open(MASK))
        sessions[-1].run(None, padded(encoder.names, [8, 4]))
        sessions[-1].release_memory()
        growth.append(used() - start)
    return growth


def sessions(encoder: Encoder) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        one, *_, four = child.submit(memory_of_sessions, encoder).result()
    row = [encoder.device, f"{one:.1f}", f"{four:.1f}", f"{four / one:.2f}"]
    report.print_table(["MiB", "one session", "four", "ratio"], [row])


PARTS = {part.__name__: part for part in (ragged, corpus, batcher, sessions)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "model", nargs="?", default="minilm", help=f"of the zoo, or a file that takes {MASK}"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--half", action="store_true", help="the model is in float16")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=float, default=3, help="for each load on the batcher")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    encoder = Encoder(arguments)
    for part in arguments.parts:
        PARTS[part](encoder)
        print(flush=True)


if __name__ == "__main__":
    main()
