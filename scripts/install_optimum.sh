#!/usr/bin/env bash
# Optimum needs transformers 4, and the rest 5. Put .venv/hosts/optimum first on PYTHONPATH to use it.
set -euo pipefail
cd "$(dirname "$0")/.."

.venv/bin/pip install --quiet --disable-pip-version-check --no-deps --upgrade \
  --target .venv/hosts/optimum 'optimum==2.1.*' 'optimum-onnx==0.1.*' 'transformers==4.57.*' \
  'tokenizers==0.22.*' 'huggingface-hub==0.36.*' 'sentence-transformers==5.*'
