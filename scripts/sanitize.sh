#!/usr/bin/env bash
# With no argument, runs the C++ tests under ASan and UBSan, and those of concurrency under TSan.
# `fuzz NAME [FLAG...]` runs the libFuzzer target `model` or `npy`, until it finds something. A
# valid model may be slow, so an input that times out is saved, but is no failure.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install_packages.sh clang-19 libclang-rt-19-dev

build() {
  local folder=build/$1 sanitizers=$2 target=$3
  cmake -B "$folder" -G Ninja --log-level=NOTICE -DCMAKE_CXX_COMPILER=clang++-19 \
    -DPython_EXECUTABLE="$PWD/.venv/bin/python" -DONNXFUSE_SANITIZE="$sanitizers" \
    -DONNXFUSE_TESTS=ON -DONNXFUSE_CUDA=OFF -DONNXFUSE_ORT=OFF
  cmake --build "$folder" --target "$target" --parallel "$(nproc)"
}

memory=address,undefined,fuzzer-no-link
export UBSAN_OPTIONS=print_stacktrace=1
if [[ ${1:-} == fuzz ]]; then
  build asan $memory "fuzz_$2"
  PYTHONPATH=tests .venv/bin/python -m fuzz.corpus build/corpus
  "build/asan/package/onnxfuse/bin/fuzz_$2" "build/corpus/$2" -artifact_prefix=build/corpus/ \
    -max_len=4096 -fork=1 -ignore_ooms=0 -timeout=15 "${@:3}"
else
  build asan $memory unit_tests
  build/asan/package/onnxfuse/bin/unit_tests
  build tsan thread unit_tests
  build/tsan/package/onnxfuse/bin/unit_tests --gtest_filter='Concurrency.*'
fi
