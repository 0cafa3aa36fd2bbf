#!/usr/bin/env bash
# Installs what is missing: Debian packages for the system, and Python packages in .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ $(uname -m) != x86_64 ]] || assembler=libxbyak-dev
scripts/install_packages.sh \
  ccache cmake g++ ninja-build pkg-config python3-dev python3-venv \
  libcli11-dev libfmt-dev libgtest-dev libhwy-dev libminizip-dev libprotobuf-dev ${assembler:-} \
  libxxhash-dev nlohmann-json3-dev protobuf-compiler

python3 -m venv .venv
.venv/bin/pip install --quiet --disable-pip-version-check -r scripts/requirements.txt

# Without a CUDA 13 toolkit and cuDNN, NVIDIA's wheels have the headers and the libraries.
headers=${CUDA_PATH:-/usr/local/cuda}/include
if ! grep -qs '#define CUDA_VERSION 13' "$headers/cuda.h" || [[ ! -f $headers/cudnn.h ]]; then
  .venv/bin/pip install --quiet --disable-pip-version-check \
    'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-cccl==13.0.*' \
    'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cublas==13.1.*' 'nvidia-cudnn-cu13>=9.13,<10' \
    'nvidia-nvtx==13.0.*'
fi

# The oldest ONNX Runtime that the plugin supports, and the newest that it refuses.
for version in 1.24 1.23; do
  .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --upgrade \
    --target ".venv/hosts/onnxruntime-$version" "onnxruntime==$version.*"
done
