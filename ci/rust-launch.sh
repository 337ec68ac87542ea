#!/usr/bin/env bash
# The GPU bundle's `test` and `bench` for Rust: unpacks the bundle, and runs the program that this script's name means.
set -euo pipefail

files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
python3 -W ignore -m tarfile --extract "$(dirname "$0")/files.tar.xz" "$files"

if [ "$(basename "$0")" = bench ]; then
  "$files/bench" "$@"
else
  echo "Not run, since they need two devices or the simulator's controls:"
  "$files/suite" --list --format terse simulated:: | sed 's/: test$//; s/^/  /'
  export CUSHARE_TEST_FOLDERS=$files/folders
  CUSHARE_DRIVER=${CUSHARE_DRIVER:-libcuda.so.1} "$files/suite" --test-threads 1 --skip simulated:: "$@"
fi
