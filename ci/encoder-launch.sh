#!/usr/bin/env bash
# The commands of the GPU bundle's encoder part: unpacks it, and does what this script's name means.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
minilm=$here/minilm-float16
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
tar --extract --file "$here/files.tar.xz" --directory "$files"
cd "$files"
export PYTHONPATH=$files/site${PYTHONPATH:+:$PYTHONPATH} CUSHARE_DRIVER=${CUSHARE_DRIVER:-libcuda.so.1}
export HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1

case $(basename "$0") in
  test)
    # The tiny folders are written here, since they would not fit in the bundle.
    mkdir models
    ln -s "$minilm" models/
    OMP_NUM_THREADS=1 python3 tests/models/make_folders.py models/folders >/dev/null &
    ./cushare encoder::gpu
    wait $!
    CUSHARE_TEST_MODELS=$files/models OMP_NUM_THREADS=1 python3 -m pytest -q -p no:cacheprovider --numprocesses 8 \
      tests/python/test_encoder*.py "$@"
    ;;
  bench) python3 benches/python/encoder.py --tokenizer "$minilm/tokenizer.json" --bundle "$here/.." "$@" ;;
  bench-families) python3 benches/python/encoder_families.py --tokenizer "$minilm/tokenizer.json" "$@" ;;
  soak) python3 tests/python/soak_encoder.py "$minilm" "$@" ;;
  sanitize)
    # With several tests at a time, memcheck reports spoilt captures. With no limit, racecheck takes over 100 GB.
    for tool in memcheck "racecheck --force-synchronization-limit 1" synccheck initcheck; do
      read -ra flags <<<"$tool"
      compute-sanitizer --error-exitcode 1 --tool "${flags[@]}" ./cushare encoder::gpu --skip large_packs \
        --test-threads 1 "$@" >"${flags[0]}.log" 2>&1 || echo "$tool" >>failed &
    done
    wait
    tail -n 20 ./*.log
    [ ! -e failed ]
    ;;
esac
