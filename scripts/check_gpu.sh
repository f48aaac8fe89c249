#!/usr/bin/env bash
# Runs the tests that need a GPU, then the speed benchmark at full size, with the Python on PATH.
# Where there is no network, first put the wheels that it lacks in .whl/.
set -euo pipefail
cd "$(dirname "$0")/.."
site=$(mktemp -d)
if compgen -G '.whl/*.whl' >/dev/null; then
    python3 -m pip install --quiet --no-index --no-deps --target "$site" .whl/*.whl
fi
export PYTHONPATH="src:$site" PYTHONUNBUFFERED=1
status=0
mapfile -t marked < <(grep -l mark.gpu tests/test_*.py) # the other files import packages that these do not need
python3 -m pytest --quiet -m gpu "${marked[@]}" || status=1
python3 -m orthoneg check --model demo --device cuda --dtype bfloat16 || status=1
python3 -m orthoneg speed --form default --form fused --form exact --form cfg
python3 -m orthoneg speed --size 512x512 --text-length 256
python3 -m orthoneg speed --compile
python3 -m orthoneg speed --family flux2 --form default --form fused
python3 -m orthoneg speed --family z-image --form default --form fused
exit $status
