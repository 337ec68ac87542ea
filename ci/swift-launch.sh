#!/usr/bin/env bash
# The GPU bundle's `test` and `bench`: unpacks the bundle, and runs the program that has this script's name.
set -euo pipefail

files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
python3 -W ignore -m tarfile --extract "$(dirname "$0")/files.tar.xz" "$files"

# NVRTC is too large to carry. Where NVIDIA's wheel is installed, as it is with PyTorch, use that.
if [ -z "${CUSHARE_NVRTC:-}" ]; then
  nvrtc=$(python3 -c 'import pathlib, sys
print(next((file for folder in sys.path for file in pathlib.Path(folder).glob("nvidia/*/lib/libnvrtc.so.*")), ""))')
  [ -z "$nvrtc" ] || export CUSHARE_NVRTC=$nvrtc
fi

export ORT_DISABLE_TELEMETRY=1
export CUSHARE_TEST_FILES=$files CUSHARE_TEST_FOLDERS=$files/folders
export LD_LIBRARY_PATH=$files/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
program=$files/bin/$(basename "$0")
[ "$(basename "$0")" != bench ] || set -- --workload "$files/benches/ragged" "$@"

loader=()
if LD_TRACE_LOADED_OBJECTS=1 "$program" 2>&1 | grep 'not found' >/dev/null; then
  loader=(env CUSHARE_TEST_PROGRAM="$program" LD_LIBRARY_PATH="$files/system:$LD_LIBRARY_PATH" "$files"/system/ld-linux*)
fi
"${loader[@]}" "$program" "$@"
