import argparse
import faulthandler
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import fuzz
import onnxfuse
from fuzz.shrink import describe, shrink
from fuzz.trial import find_fault, make_trial


def check(arguments, seed):
    device = arguments.device
    if arguments.verbose:
        print(f"seed {seed}", flush=True)
    fails = partial(find_fault, open_session=lambda model: onnxfuse.Session(model, device, 2))
    trial, tally = make_trial(seed), Counter()
    try:
        if not fails(trial, tally=tally):
            return tally + Counter(passed=1)
        trial = shrink(trial, fails)
        print(f"seed {seed}: {fails(trial)[:600]}\n{describe(trial)}\n", flush=True)
    except onnxfuse.Error as error:
        print(f"seed {seed}: the reference evaluator refuses it: {error}\n", flush=True)
    return tally


def main():
    parser = argparse.ArgumentParser(
        description=fuzz.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, help="by default, one for each core")
    parser.add_argument("--verbose", action="store_true", help="print each seed, to find a crash")
    arguments = parser.parse_args()
    faulthandler.enable()
    os.environ["ONNXFUSE_VERIFY"] = "1"
    seeds = range(arguments.first, arguments.first + arguments.count)
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        tally = sum(pool.map(partial(check, arguments), seeds, chunksize=10), Counter())
    passed, compared = tally.pop("passed", 0), tally.pop("compared", 0)
    print(f"{passed} of {len(seeds)} graphs agree")
    print(f"ONNX Runtime ran {compared}, and failed on {tally.total()}: {dict(tally)}")
    return passed < len(seeds)


if __name__ == "__main__":
    sys.exit(main())
