#!/usr/bin/env bash
# On a machine with a GPU: the CUDA tests, and then as much of the speed table as fits in ten minutes.
# It needs the `dev` extra, the peers of docs/speed.md, CIFAKE and `progan-mini`.
set -euo pipefail
cd "$(dirname "$0")/.."
device=${1:-cuda}  # `cpu` rehearses it

python -c "from aigibench import devices; print(devices.describe(devices.choose('$device')))"
timeout 180 python -m pytest --quiet --numprocesses 0 tests/test_cuda.py
rows='^(smoothcnn.* worst_case|npr.cifake worst_case 1000|ferretnet.* worst_case|smoothcnn epoch)'
timeout $((590 - SECONDS)) python benchmark/speed/run.py --scale 8 --only "$rows"
